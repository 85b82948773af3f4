"""Counting a model's FLOPs as the Swin paper does: one for each multiply-add.

Convolutions (deformable ones too), linear layers and both products of attention count. Norms,
activations, pooling and interpolation do not. What counts is what inference runs: no auxiliary
head, and a two-stage detector's heads on as many proposals and objects as ``test_cfg`` allows.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from mmswin.compare.hollow import HollowMode
from mmswin.compare.inference import Size, inference
from mmswin.ops.native.flops import formula_of


def count_flops(model: nn.Module, size: tuple[int, int], channels: int = 3) -> int:
    """The multiply-adds for one image of ``size``, which is (width, height).

    ``model`` is a detector, segmentor, classifier or backbone on any device, ``meta`` included.
    Nothing large is computed or allocated, and the model is left as it was.
    """
    size, counter = Size(*size), _Counter()
    with inference(model, size) as infer:
        counter.run(model, infer, (1, channels, size.height, size.width))
    return counter.total


def count_parameters(model: nn.Module) -> int:
    """All of them, as in the paper: frozen ones and an auxiliary head's too."""
    return sum(parameter.numel() for parameter in model.parameters())


def _convolution(arguments: Any, out: Tensor) -> int:
    features, weight, is_transposed = arguments[0], arguments[1], arguments[6]
    return (features if is_transposed else out).numel() * weight.shape[1:].numel()


def _attention(arguments: Any, _: Any) -> int:
    query, key, value = arguments[:3]
    return query.shape[:-1].numel() * key.shape[-2] * (query.shape[-1] + value.shape[-1])


_FORMULAS: dict[str, Callable[[Any, Any], int]] = {
    **dict.fromkeys(("mm", "bmm", "mv"), lambda given, out: out.numel() * given[0].shape[-1]),
    # Compiled mmcv's deformable convolution arrives as addmm_.
    **dict.fromkeys(
        ("addmm", "addmm_", "baddbmm", "baddbmm_", "addmv"),
        lambda given, out: out.numel() * given[1].shape[-1],
    ),
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    "deform_conv2d": lambda given, out: out.numel() * given[1].shape[1:].numel(),
}


def _formula(operator: Any) -> Callable[[Any, Any], int] | None:
    name = operator.overloadpacket.__name__
    if name.startswith("_scaled_dot_product_"):
        return _attention
    if native := formula_of(operator):  # these count a multiply-add as two, as torch does
        return lambda arguments, _: native(*arguments) // 2
    return _FORMULAS.get(name)


class _Counter(HollowMode):
    total = 0

    def is_costly(self, operator: Any) -> bool:
        return _formula(operator) is not None

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        out = super().__torch_dispatch__(operator, types, arguments, keywords)
        if formula := _formula(operator):
            self.total += formula(arguments, out)
        return out
