"""A test pipeline's resizing and cropping in operators that ONNX has.

ONNX's own Resize rounds otherwise than OpenCV and Pillow, and one grey level can change which of
two boxes survives. So their integer arithmetic is repeated here. Images are [height, width, 3].
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mmswin.errors import ExportError
from mmswin.settings import kind

Step = Callable[[Tensor], Tensor]
_Resize = Callable[[Tensor, Tensor, Tensor], Tensor]  # an image, and its new height and width


def steps_of(pipeline: Sequence[Mapping[str, Any]]) -> list[Step]:
    """For a pipeline that begins with its reader, and neither loads annotations nor packs."""
    reader, *steps = pipeline
    return [_step(step, bool(reader.get("to_float32"))) for step in steps]


def sides(image: Tensor) -> tuple[Tensor, Tensor]:
    """The height and width as float64 tensors, which a recording does not take for constants."""
    zero = torch.zeros((), dtype=torch.float64)
    return zero + image.shape[0], zero + image.shape[1]


def counting(count: Any) -> Tensor:
    """0, 1, 2 and so on, in float64, for a count that is a tensor."""
    return torch.arange(count.long()).double()


def _step(step: Mapping[str, Any], is_float: bool) -> Step:
    if kind(step) == "CenterCrop" and not step.get("auto_pad"):
        return partial(_centre_crop, size=_pair(step["crop_size"]))
    method = step.get("backend", "cv2"), step.get("interpolation", "bilinear")
    methods: dict[Any, _Resize] = {
        ("cv2", "bilinear"): _float_bilinear if is_float else _opencv_bilinear,
        ("pillow", "bilinear"): partial(_pillow, kernel=_triangle),
        ("pillow", "bicubic"): partial(_pillow, kernel=_cubic),
    }
    if kind(step) not in ("Resize", "FixScaleResize", "ResizeEdge") or method not in methods:
        raise ExportError(
            f"--end-to-end cannot repeat the test pipeline's {dict(step)}. It takes CenterCrop, "
            "and Resize and ResizeEdge with OpenCV's bilinear or Pillow's bilinear or bicubic. "
            "Export without it, and prepare images yourself."
        )
    return lambda image: methods[method](image, *_new_size(step, *sides(image)))


def _new_size(step: Mapping[str, Any], height: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
    longer, shorter = torch.maximum(height, width), torch.minimum(height, width)
    if kind(step) == "ResizeEdge":
        edges = {"short": shorter, "long": longer, "height": height, "width": width}
        edge = edges[step.get("edge", "short")]
        return (step["scale"] * height / edge).floor(), (step["scale"] * width / edge).floor()
    if step.get("scale"):
        across, down = (torch.zeros_like(width) + side for side in _pair(step["scale"]))
    else:
        factors = _pair(step["scale_factor"])
        across, down = (width * factors[0] + 0.5).floor(), (height * factors[1] + 0.5).floor()
    if not step.get("keep_ratio"):
        return down, across
    factor = torch.minimum(
        torch.maximum(across, down) / longer, torch.minimum(across, down) / shorter
    )
    return (height * factor + 0.5).floor(), (width * factor + 0.5).floor()


def _pair(value: Any) -> Sequence[Any]:
    """Width, then height, as in mmcv."""
    return value if isinstance(value, Sequence) else (value, value)


def _centre_crop(image: Tensor, size: Sequence[int]) -> Tensor:
    for axis, length, wanted in zip((0, 1), sides(image), size[::-1], strict=True):
        kept = length.clamp(max=wanted)
        start = ((length - kept) / 2).round()
        image = image.index_select(axis, (counting(kept) + start).long())
    return image


def _float_bilinear(image: Tensor, height: Tensor, width: Tensor) -> Tensor:
    planes = image.float().permute(2, 0, 1)[None]
    size: Any = height.long(), width.long()
    return F.interpolate(planes, size, mode="bilinear")[0].permute(1, 2, 0)


def _opencv_bilinear(image: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """Weights of 11 bits, and the low bits dropped where OpenCV drops them."""
    rows, columns = sides(image)
    across = _neighbours(columns, width, clamps_weights=True)
    total: Any = 2
    for row, down in _neighbours(rows, height, clamps_weights=False):
        line = image.index_select(0, row)
        near, far = (line.index_select(1, at).float() * share[:, None] for at, share in across)
        mixed = ((near + far) / 16).floor().double()
        total = total + (mixed * down.double()[:, None, None] / 65536).floor()
    return (total / 4).floor().float()


def _neighbours(old: Tensor, new: Tensor, clamps_weights: bool) -> list[tuple[Tensor, Tensor]]:
    """For each new pixel along an axis: the old one before it and after it, with their weights."""
    places = ((counting(new) + 0.5) * (1 / (new / old)) - 0.5).float()
    last = (old - 1).float()
    if clamps_weights:
        places = torch.minimum(places.clamp(min=0), last)
    before = places.floor()
    shares = (1 - (places - before), places - before)
    return [
        (torch.minimum((before + step).clamp(min=0), last).long(), (share * 2048).round())
        for step, share in enumerate(shares)
    ]


def _pillow(image: Tensor, height: Tensor, width: Tensor, kernel: Step) -> Tensor:
    """One pass across and one down, with weights of 22 bits and 8 bits between the two."""
    (rows, columns), planes = sides(image), image.permute(2, 0, 1).double()
    down, across = (
        _pillow_weights(rows, height, kernel).t(),
        _pillow_weights(columns, width, kernel),
    )
    resized = _rounded(down @ _rounded(planes @ across))
    if _pillow_may_go_down_first():
        is_down_first = rows - height > (2 * (columns - width)).clamp(min=0)
        resized = torch.where(is_down_first, _rounded(_rounded(down @ planes) @ across), resized)
    return resized.permute(1, 2, 0).float()


def _pillow_weights(old: Tensor, new: Tensor, kernel: Step) -> Tensor:
    distances = counting(old)[:, None] + 0.5 - (counting(new) + 0.5) * (old / new)
    weights = kernel((distances / (old / new).clamp(min=1)).abs())
    return (weights / weights.sum(0) * 2**22).round()


def _rounded(sums: Tensor) -> Tensor:
    return (sums / 2**22 + 0.5).floor().clamp(0, 255)


def _pillow_may_go_down_first() -> bool:
    """Recent versions do, where that is less work."""
    tall = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 4), dtype=np.uint8))
    return tall.resize((8, 8)).tobytes() != tall.resize((8, 40)).resize((8, 8)).tobytes()


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def _cubic(distance: Tensor) -> Tensor:
    x = distance.clamp(max=2)
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
