"""TensorFloat-32: float32 products on a GPU's tensor cores, with their factors rounded to 11 bits.

torch allows it for convolutions, but not for linear layers. That would leave a transformer alone
without tensor cores.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

NOTICE = (
    "Linear layers use TF32 on this GPU, as torch's convolutions do. NVIDIA_TF32_OVERRIDE=0 keeps "
    "both in full float32."
)
# torch 2.9 added fp32_precision, and allow_tf32 may raise once that has been set.
_MATMUL = torch.backends.cuda.matmul
_HAS_PRECISIONS = hasattr(torch.backends.cudnn, "conv")


def is_allowed_in_products() -> bool:
    return bool(_MATMUL.fp32_precision == "tf32" if _HAS_PRECISIONS else _MATMUL.allow_tf32)


def is_used_by_convolutions(device: str | torch.device) -> bool:
    if torch.device(device).type != "cuda" or torch.version.hip:
        return False
    cudnn: Any = torch.backends.cudnn
    is_allowed = cudnn.conv.fp32_precision == "tf32" if _HAS_PRECISIONS else cudnn.allow_tf32
    is_overridden = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"
    return is_allowed and not is_overridden and torch.cuda.get_device_capability(device)[0] >= 8


@contextmanager
def like_convolutions(device: str | torch.device) -> Iterator[bool]:
    """Inside, linear layers use TF32 if convolutions do. Yields whether that changed anything."""
    is_chosen = _MATMUL.fp32_precision != "none" if _HAS_PRECISIONS else _MATMUL.allow_tf32
    if is_chosen or not is_used_by_convolutions(device):
        yield False
        return
    _MATMUL.allow_tf32 = True  # the older name sets both, so that either can be read
    try:
        yield True
    finally:
        _MATMUL.allow_tf32 = False
        if _HAS_PRECISIONS:
            _MATMUL.fp32_precision = "none"


def forbid() -> None:
    """For the rest of a process that checks results."""
    _MATMUL.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
