"""Whatever the launcher, mmengine selects a GPU and NCCL before it joins the other processes."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from mmswin.compat.repairs import Repair

_MODULE = "mmengine.dist.utils"


def _is_needed() -> bool:
    from mmengine.device import get_device

    join = sys.modules[_MODULE]._init_dist_pytorch
    return get_device() == "cpu" and "set_device" in join.__code__.co_names


def _on_gloo(join: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(join)
    def join_on_gloo(backend: str, *args: Any, **kwargs: Any) -> None:
        cuda = vars(sys.modules["torch.cuda"])
        set_device, cuda["set_device"] = cuda["set_device"], lambda device: None
        try:
            join("gloo" if backend == "nccl" else backend, *args, **kwargs)
        finally:
            cuda["set_device"] = set_device

    return join_on_gloo


def _apply() -> None:
    functions = vars(sys.modules[_MODULE])
    for name in ("_init_dist_pytorch", "_init_dist_slurm", "_init_dist_mpi"):
        functions[name] = _on_gloo(functions[name])


REPAIR = Repair(
    name="cpu-process-group",
    summary="lets mmengine's launchers join processes on gloo where there is no GPU",
    module=_MODULE,
    is_needed=_is_needed,
    apply=_apply,
)
