"""Joining the processes of a run, and wrapping its model for them."""

import atexit
from collections.abc import Callable
from datetime import timedelta

import torch.distributed
from mmengine import dist
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.registry import MODEL_WRAPPERS
from mmengine.utils.dl_utils import set_multi_processing
from torch import nn

from mmswin.errors import ArgumentError
from mmswin.runs import launchers
from mmswin.runs.config_text import ReadableConfig
from mmswin.runs.settings import blaming, warn

_LONGEST_PREPARATION = timedelta(days=1)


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
        env = cfg.get("env_cfg") or {}
        set_multi_processing(**env.get("mp_cfg", {}))  # first, as in the runner
        with blaming(f"Cannot join the other processes of --launcher {cfg.launcher}"):
            dist.init_dist(cfg.launcher, **env.get("dist_cfg", {}))
        atexit.register(torch.distributed.destroy_process_group)


def change_once(cfg: ReadableConfig, change: Callable[[], None]) -> None:
    """Let the main process alone change ``cfg``, and give the others the result."""
    if dist.get_world_size() == 1:
        return change()
    # Reading a large data set can outlast the run's own timeout.
    patient = torch.distributed.new_group(timeout=_LONGEST_PREPARATION)
    if dist.is_main_process():
        change()
    settings = [cfg.to_dict()]
    dist.broadcast_object_list(settings, group=patient)
    torch.distributed.destroy_process_group(patient)
    if not dist.is_main_process():
        for key in list(cfg):
            cfg.pop(key)
        cfg.update(settings[0])
    return None


def shares_batch_norm(cfg: Config) -> bool:
    """Whether SyncBN really spans several processes. torch has it for GPUs only."""
    return cfg.get("launcher", "none") != "none" and get_device() != "cpu"


def wrap_on_cpu(cfg: Config, model: nn.Module) -> nn.Module:
    """What mmengine's runner does on a GPU, without the device and SyncBN that a CPU lacks."""
    settings = cfg.get("model_wrapper_cfg") or {
        "broadcast_buffers": False,
        "find_unused_parameters": cfg.get("find_unused_parameters", False),
    }
    return MODEL_WRAPPERS.build(
        {"type": MMDistributedDataParallel, **settings},
        default_args={"module": revert_sync_batchnorm(model)},
    )
