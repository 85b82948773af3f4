"""What a model would ask of a GPU, counted on meta tensors: operators, bytes and waits.

An operator other than a view or an allocation is about one kernel launch.
"""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

from mmswin.equivariant.swin import centred, frames
from mmswin.ops.backends import sdpa

# The host needs the device's values for these.
WAITING = (
    *("_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select"),
    *("_unique2", "unique_dim", "bincount", "nms"),
)
_NO_KERNEL = (
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"),
    *("detach", "_unsafe_view", "unsafe_split", "lift_fresh", "scalar_tensor", "promote_types"),
)
# Of the tensor that they index, these touch only the part named.
_GATHERS = ("index", "index_select", "gather")
_SCATTERS = ("index_put_", "index_fill_", "index_copy_", "scatter_")


@contextmanager
def unnoticed():
    """Under a mode, such as those here, mmswin caches no constant and takes no short cut."""
    with (
        mock.patch("mmswin.ops.tracing._may_share", return_value=True),
        mock.patch("mmswin.ops.overrides.has_function_mode", return_value=False),
    ):
        yield


def forget_sizes():
    for per_size in (sdpa._plan, frames._permutation, centred._slots):
        per_size.cache_clear()


@dataclass
class Work:
    operators: Counter = field(default_factory=Counter)
    bytes: int = 0  # read and written

    @property
    def launches(self):
        return self.operators.total()


def tensors_in(value):
    return [leaf for leaf in tree_flatten(value)[0] if isinstance(leaf, torch.Tensor)]


def _bytes(value):
    def stored(tensor):  # what is broadcast is read once
        sizes = [size for size, step in zip(tensor.shape, tensor.stride(), strict=True) if step]
        return torch.Size(sizes).numel() * tensor.element_size()

    return sum(map(stored, tensors_in(value)))


class _Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.work = Work()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result, name = operator(*args, **(kwargs or {})), operator.overloadpacket.__name__
        if not operator.is_view and name not in _NO_KERNEL:
            self.work.operators[name] += 1
            if name in _GATHERS:
                self.work.bytes += _bytes([args[1:], result, result])
            elif name in _SCATTERS:
                self.work.bytes += 2 * _bytes(args[1:])
            else:
                self.work.bytes += _bytes([() if name.startswith("new_") else args, result])
        return result


class _AsOnCuda(TorchFunctionMode):
    """Tensors say that they are on a GPU, and get CUDA's autocast for what a Swin calls."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name == "__get__" and getattr(function.__self__, "__name__", "") == "is_cuda":
            return True
        if name in ("linear", "conv2d", "matmul", "__matmul__"):
            args = tree_map_only(torch.Tensor, torch.Tensor.half, args)
        elif name in ("layer_norm", "softmax", "addcmul"):
            args = tree_map_only(torch.Tensor, torch.Tensor.float, args)
        return function(*args, **(kwargs or {}))


def _fused_attention(query, key, value, mask, dropout_p, scale):
    kernel = torch.ops.aten._scaled_dot_product_efficient_attention
    mask = mask.expand(len(query), -1, -1, -1)
    return kernel(query, key, value, mask, query.requires_grad, dropout_p, scale=scale)[0]


def work_at_new_size(model, shape, training):
    """For one pass in half precision, after one on another image."""
    model.to("meta").train(training)
    with (
        unnoticed(),
        mock.patch.object(F, "scaled_dot_product_attention", _fused_attention),
        torch.set_grad_enabled(training),
    ):
        with _AsOnCuda():
            model(torch.empty(1, 3, 300, 300, device="meta"))
        forget_sizes()
        model.zero_grad()
        with _Counting() as counting:
            with _AsOnCuda():
                maps = model(torch.empty(shape, device="meta"))
            if training:
                torch.autograd.backward(maps, [each.detach() for each in maps])
    return counting.work
