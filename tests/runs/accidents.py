"""A small run with every source of randomness, and accidents that can be made to befall it."""

import os
import signal
from pathlib import Path

import torch
from mmengine.fileio import LocalBackend
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmswin.runs.config import load_config

STEPS = 9  # three epochs of three batches


def small_run(scenes, work_dir, *accidents, by_epoch=True, workers=0, **options):
    cfg = load_config("upernet_swin-micro_shapes", {"data_root": str(scenes)}, Path(work_dir))
    cfg.model.backbone.update(embed_dims=8, depths=(2, 1, 1, 1), drop_path_rate=0.3)
    cfg.model.decode_head.update(in_channels=(8, 16, 32, 64), channels=8, pool_scales=(1, 2))
    cfg.model.auxiliary_head.update(in_channels=32, channels=8)
    loader = cfg.train_dataloader
    loader.update(batch_size=3, num_workers=workers, persistent_workers=workers > 0)
    loader.dataset.pipeline.insert(2, {"type": "PhotoMetricDistortion"})
    cfg.val_dataloader.update(num_workers=workers, persistent_workers=workers > 0)
    cfg.val_dataloader.dataset.indices = 2
    cfg.param_scheduler = [{"type": "LinearLR", "by_epoch": False, "start_factor": 0.1, "end": 5}]
    if by_epoch:
        loader.sampler = {"type": "DefaultSampler", "shuffle": True}
        cfg.train_cfg = {"type": "EpochBasedTrainLoop", "max_epochs": 3}
        cfg.param_scheduler += [{"type": "MultiStepLR", "by_epoch": True, "milestones": [1, 2]}]
    else:
        cfg.train_cfg.update(max_iters=STEPS, val_interval=3)
    # mmengine's own hook, as in a user's config.
    saving = {"type": "CheckpointHook", "by_epoch": by_epoch, "interval": 1 if by_epoch else 3}
    cfg.default_hooks.checkpoint = saving
    cfg.custom_imports = {"imports": [__name__]}
    cfg.custom_hooks = [{"type": "Accident", "kind": kind, "steps": at} for kind, at in accidents]
    cfg.merge_from_dict({key.replace("__", "."): value for key, value in options.items()})
    return cfg


def weights(checkpoint):
    return torch.load(checkpoint, weights_only=False)["state_dict"]


def assert_same_weights(checkpoint, expected):
    torch.testing.assert_close(weights(checkpoint), weights(expected), rtol=0, atol=0)


def checkpoints(work_dir):
    return sorted(file.name for file in Path(work_dir).iterdir() if ".pth" in file.name)


@HOOKS.register_module(force=True)
class Accident(Hook):
    """``steps`` count from 1."""

    def __init__(self, kind, steps):
        self.kind, self.steps = kind, steps if isinstance(steps, list) else [steps]
        self.is_due = False

    def before_train(self, runner):
        model = getattr(runner.model, "module", runner.model)
        layer = model.backbone.stages[1].downsample.reduction
        if self.kind == "nan":
            layer.register_forward_hook(lambda *call: call[2] * torch.nan if self.is_due else None)
        if self.kind == "nan_gradient":
            model.decode_head.conv_seg.bias.register_hook(lambda g: g / 0 if self.is_due else g)

    def before_train_iter(self, runner, *_, **__):
        self.is_due = runner.iter + 1 in self.steps and runner.rank == runner.world_size - 1
        if self.is_due and self.kind.startswith("SIG"):
            os.kill(os.getpid(), signal.Signals[self.kind])
        if self.is_due and self.kind == "crash":
            raise MemoryError
        if self.is_due and self.kind.startswith("group_"):
            os.killpg(0, signal.Signals[self.kind.removeprefix("group_")])

    def after_train_iter(self, runner, *_, **__):
        if self.kind.startswith("nan"):
            self.is_due = False

    def before_val_iter(self, runner, *_, **__):
        if self.is_due and self.kind == "stop_in_validation":
            os.kill(os.getpid(), signal.SIGTERM)

    def before_save_checkpoint(self, runner, checkpoint):
        if self.is_due and self.kind == "kill_in_save":
            LocalBackend.put = _die_half_way


def _die_half_way(backend, content, file):
    Path(file).write_bytes(content[: len(content) // 2])
    os.kill(os.getpid(), signal.SIGKILL)
