"""Counting a model's FLOPs as the Swin paper does: one for each multiply-add.

Convolutions (deformable ones too), linear layers and both products of attention count. Norms,
activations, pooling and interpolation do not. What counts is what inference runs: no auxiliary
head, and a two-stage detector's heads on as many proposals and objects as ``test_cfg`` allows.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from mmswin.compare.forward import Size, inference
from mmswin.compare.shapes import ShapeMode


def count_flops(model: nn.Module, size: tuple[int, int], channels: int = 3) -> int:
    """The multiply-adds for one image of ``size``, which is (width, height).

    ``model`` is a detector, segmentor, classifier or backbone on any device, ``meta`` included.
    Nothing large is computed or allocated, and the model is left as it was.
    """
    size, counter = Size(*size), FlopCounterMode(display=False, custom_mapping=_missing_formulas())
    with inference(model, size) as infer:

        def counted(image: Tensor) -> None:
            with counter:
                infer(image)

        ShapeMode().run(model, counted, (1, channels, size.height, size.width))
    return counter.get_total_flops() // 2  # torch counts a multiply-add as two


def count_parameters(model: nn.Module) -> int:
    """All of them, as in the paper: frozen ones and an auxiliary head's too."""
    return sum(parameter.numel() for parameter in model.parameters())


def _matrix_by_vector(*shapes: Any, **_: Any) -> int:
    return 2 * math.prod(shapes[-2])


def _added_product(_: Any, left: Any, right: Any, **__: Any) -> int:
    return 2 * math.prod(left) * right[-1]


def _attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _deformable_convolution(_: Any, weight: Any, offsets: Any, *__: Any, **___: Any) -> int:
    return 2 * offsets[0] * math.prod(offsets[2:]) * math.prod(weight)


def _missing_formulas() -> dict[Any, Callable[..., int]]:
    """For the operators that torch's counter skips. Like its own, they take shapes."""
    aten = torch.ops.aten
    formulas: dict[Any, Callable[..., int]] = {
        **dict.fromkeys((aten.mv, aten.addmv), _matrix_by_vector),
        # Compiled mmcv's deformable convolution arrives as addmm_.
        **dict.fromkeys((aten.addmm_, aten.baddbmm_), _added_product),
    }
    if hasattr(aten, "_scaled_dot_product_flash_attention_for_cpu"):  # since torch 2.3
        formulas[aten._scaled_dot_product_flash_attention_for_cpu] = _attention
    if hasattr(torch.ops.torchvision, "deform_conv2d"):  # once torchvision is imported
        formulas[torch.ops.torchvision.deform_conv2d] = _deformable_convolution
    return formulas
