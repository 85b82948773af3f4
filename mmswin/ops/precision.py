"""Keeping arithmetic that overflows in half precision out of it."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def at_least_float32(tensor: Tensor) -> Tensor:
    """Widen half precision; leave float32 and float64 alone."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def autocast_off(like: Tensor) -> AbstractContextManager[object]:
    """Suspend autocast on the device of ``like``."""
    if like.device.type == "meta":
        return nullcontext()
    if like.device.type == "mps" and not hasattr(torch.amp, "is_autocast_available"):
        return nullcontext()  # older torch has no autocast there, and raises if asked
    return torch.autocast(like.device.type, enabled=False)
