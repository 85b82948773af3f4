"""Joining the processes of a run, and wrapping its model for them."""

import atexit
import os
import re
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import torch.distributed
from mmengine import dist
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.model import MMDistributedDataParallel, convert_sync_batchnorm, revert_sync_batchnorm
from mmengine.registry import MODEL_WRAPPERS
from mmengine.utils.dl_utils import set_multi_processing
from torch import nn

from mmswin import launchers
from mmswin.config.text import ReadableConfig
from mmswin.errors import ArgumentError, CheckpointError, as_config_error
from mmswin.runs.processes.sharding import ShardedModel, require_fsdp
from mmswin.settings import kind
from mmswin.wording import warn

_LONGEST_PREPARATION = timedelta(days=1)
_FSDP = "fsdp"  # the key in a config
_MISSED_BY_DDP = re.compile(r"indices which did not receive grad for rank \d+:((?: \d+)+)")


def join(cfg: Config, asked: str) -> None:
    """Meet the other processes, if ``--launcher`` or the environment says that there are any."""
    cfg.launcher = launchers.choose(asked)
    if cfg.launcher == "none":
        if launchers.detect() != "none":
            warn(f"With --launcher none, each process makes a run of its own in {cfg.work_dir}.")
        return
    if get_device() == "mps":
        raise ArgumentError("torch cannot run several processes on Apple's GPU. Start only one.")
    if not dist.is_distributed():
        _require_gpu_for_each()
        env = cfg.get("env_cfg") or {}
        set_multi_processing(**env.get("mp_cfg", {}))  # first, as in the runner
        launchers.tell_mmengine(cfg.launcher)
        with as_config_error(f"Cannot join the other processes of --launcher {cfg.launcher}"):
            dist.init_dist(cfg.launcher, **env.get("dist_cfg", {}))
        if get_device() == "cpu":
            leave_at_exit()
        # mmengine would set these too, but with a warning.
        os.environ.setdefault("MKL_NUM_THREADS", os.environ.setdefault("OMP_NUM_THREADS", "1"))
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")


def _require_gpu_for_each() -> None:
    """Or the first ranks would wait for others that have failed with "invalid device ordinal"."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # torchrun's count on this node
    if get_device() == "cuda" and processes > (gpus := torch.cuda.device_count()):
        raise ArgumentError(
            f"{processes} processes need a GPU each, and this machine shows {gpus}. Start {gpus}, "
            "or set CUDA_VISIBLE_DEVICES= to run them on the CPU."
        )


def leave_at_exit() -> None:
    """On GPUs, only after success: NCCL waits for the other ranks, which may wait for this one."""
    if dist.is_distributed():
        atexit.unregister(torch.distributed.destroy_process_group)
        atexit.register(torch.distributed.destroy_process_group)


def is_shared(folder: str) -> bool:
    """Whether every rank sees the main process's ``folder``. Every rank must call it."""
    with NamedTemporaryFile(dir=folder) if dist.is_main_process() else nullcontext() as marker:
        names = [marker and Path(marker.name).name]
        dist.broadcast_object_list(names)
        return all(dist.all_gather_object(Path(folder, str(names[0])).exists()))


def require_same_start(checkpoint: str | None) -> None:
    """Each rank looks for the checkpoint to resume, and nothing would notice a difference."""
    names = dist.all_gather_object(Path(checkpoint).name if checkpoint else "none")
    for rank, name in enumerate(names):
        if name != names[0]:
            raise CheckpointError(
                f"To resume from, rank 0 finds {names[0]}, but rank {rank} finds {name}. Put the "
                "work folder on a disk that all nodes share, or copy it from node 0 to each."
            )


class SameStatisticsHook(Hook):
    """Validate the model that is saved: without SyncBN, each rank has statistics of its own."""

    def before_val(self, runner: Any) -> None:
        for name, buffer in runner.model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                dist.broadcast(buffer)


def change_once(cfg: ReadableConfig, change: Callable[[], None]) -> None:
    """Let the main process alone change ``cfg``, and give the others the result."""
    if dist.get_world_size() == 1:
        change()
        return
    # Reading a large data set can outlast the run's own timeout. Not on NCCL, which connects at the
    # first exchange, and waits for that only as long as the run's store does.
    backend = "gloo" if torch.distributed.is_gloo_available() else None
    waiting_group = torch.distributed.new_group(timeout=_LONGEST_PREPARATION, backend=backend)
    if dist.is_main_process():
        change()
    settings = [cfg.to_dict()]
    dist.broadcast_object_list(settings, group=waiting_group)
    torch.distributed.destroy_process_group(waiting_group)
    if not dist.is_main_process():
        for key in list(cfg):
            cfg.pop(key)
        cfg.update(settings[0])


def shares_batch_norm(cfg: Config) -> bool:
    """Whether SyncBN really spans several processes. torch has it for GPUs only."""
    is_one_of_several = cfg.get("launcher", "none") != "none" and launchers.detect() != "none"
    return is_one_of_several and get_device() != "cpu"


def use_sharding(cfg: Config, asked: bool) -> None:
    """Like the launcher, it is this start's choice: checkpoints are the same either way."""
    cfg.pop(_FSDP, None)
    if not asked:
        return
    if cfg.launcher == "none":
        raise ArgumentError(
            "--fsdp spreads a model over several processes, and this is the only one. Start them "
            "with tools/dist_train.sh, or leave the flag out."
        )
    own = [key for key in ("runner_type", "model_wrapper_cfg") if cfg.get(key)]
    own += [kind(hook) for hook in cfg.get("custom_hooks") or () if "EMA" in kind(hook)]
    if own:
        raise ArgumentError(f"--fsdp cannot be combined with the config's {own[0]}. Remove either.")
    require_fsdp(cfg.get("find_unused_parameters", False))
    cfg[_FSDP] = True


def needs_own_wrapper(cfg: Config) -> bool:
    return bool(cfg.get(_FSDP)) or get_device() == "cpu"


def wrap(cfg: Config, model: nn.Module) -> nn.Module:
    """FSDP, or mmengine's DDP without the device and the SyncBN that a CPU lacks."""
    if get_device() == "cpu":
        model = revert_sync_batchnorm(model)
    elif cfg.get("sync_bn"):
        model = convert_sync_batchnorm(model, cfg.sync_bn)
    has_unused = cfg.get("find_unused_parameters", False)
    if cfg.get(_FSDP):
        return ShardedModel(model.to(get_device()), has_unused)
    usual = {"broadcast_buffers": False, "find_unused_parameters": has_unused}
    settings = {"type": MMDistributedDataParallel, **(cfg.get("model_wrapper_cfg") or usual)}
    return MODEL_WRAPPERS.build(settings, default_args={"module": model})


def explain(error: BaseException, model: nn.Module) -> str | None:
    """What to tell the user of a failure that only a run of several processes has."""
    if _is_lost_peer(error):
        return (
            "Another process of this run has stopped. If it gave no message, it was killed, "
            "perhaps for lack of memory."
        )
    if not (missed := _MISSED_BY_DDP.search(str(error))):
        return None
    trained = [name for name, each in model.named_parameters() if each.requires_grad]
    first, *others = (trained[int(n)].removeprefix("module.") for n in missed[1].split())
    return (
        f"{first}{' and others' if others else ''} got no gradient, for which the processes wait. "
        "Remove the unused part, such as a map in model.backbone.out_indices that the neck skips, "
        "or pass --cfg-options find_unused_parameters=True."
    )


def _is_lost_peer(error: BaseException) -> bool:
    """Whether gloo or NCCL reports that another process has gone."""
    signs = ("Connection closed by peer", "Connection reset by peer", "remote process exited")
    return dist.get_world_size() > 1 and any(sign in str(error) for sign in signs)
