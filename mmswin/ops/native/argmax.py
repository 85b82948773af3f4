"""Each pixel's best class. Having no gradient, it is called directly, not as an operator."""

import torch
from torch import Tensor

from mmswin.ops.native.kernels import active_library, dense, sizes
from mmswin.ops.tracing import is_tracing


def argmax(logits: Tensor) -> Tensor:
    """``logits.argmax(0)`` for a contiguous ``[classes, H, W]``."""
    if is_tracing():
        return logits.argmax(0)
    classes, height, width = sizes("logits", logits, 3)
    labels = logits.new_empty((height, width), dtype=torch.int64)
    address = dense("logits", logits, logits.shape)
    active_library().run("argmax", classes, height * width, address, labels.data_ptr())
    return labels
