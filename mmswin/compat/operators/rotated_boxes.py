"""Overlaps and suppression of rotated boxes: (x, y, width, height, clockwise radians).

torchvision's rotated IoU is only in its newest versions, and has no form for aligned pairs.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from mmswin.ops.precision import at_least_float32

_OVER_FIRST = 1  # mmcv's mode "iof"
_LEAST_AREA = 1e-14  # in mmcv, a smaller box overlaps nothing
# These bound the memory: pairs that are screened together, and pairs that are measured together.
_SCREENED, _MEASURED = 2**21, 2**14
_CONTENDERS = 128  # boxes whose suppression is settled together


def box_iou_rotated(
    first: Tensor, second: Tensor, output: Tensor, *, mode_flag: int, aligned: bool
) -> None:
    if not len(first) or not len(second):
        return
    first, second = at_least_float32(first.detach()), at_least_float32(second.detach())
    over_first = mode_flag == _OVER_FIRST
    if aligned:
        for rows in torch.arange(len(first), device=first.device).split(_MEASURED):
            output[rows] = _overlap(first[rows], second[rows], over_first).to(output.dtype)
        return
    table = output.view(len(first), len(second))
    for rows, columns in _nearby_pairs(first, second):
        table[rows, columns] = _overlap(first[rows], second[columns], over_first).to(output.dtype)


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    order: Tensor,
    sorted_boxes: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    """The kept boxes' indices, best first.

    mmcv's CPU and CUDA kernels ignore ``labels`` too: it is ``batched_nms`` that parts classes.
    """
    boxes = at_least_float32(boxes.detach())

    def suppressions(better: Tensor, worse: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        first, second = boxes[better], boxes[worse]
        for rows, columns in _nearby_pairs(first, second):
            is_close = _overlap(first[rows], second[columns]) > iou_threshold
            yield rows[is_close], columns[is_close]

    kept = [order[:0]]
    while len(order):
        # Only the contenders that survive one another are compared with all other boxes.
        contenders, order = order[:_CONTENDERS], order[_CONTENDERS:]
        beaten: set[int] = set()
        for rows, columns in suppressions(contenders, contenders):
            for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
                if row < column and row not in beaten:
                    beaten.add(column)
        kept.append(contenders[[each for each in range(len(contenders)) if each not in beaten]])
        remains = torch.ones_like(order, dtype=torch.bool)
        for _, columns in suppressions(kept[-1], order):
            remains[columns] = False
        order = order[remains]
    return torch.cat(kept)


def _nearby_pairs(first: Tensor, second: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of the rows and columns of boxes whose upright hulls meet, row by row."""
    hulls, (left, top, right, bottom) = _hulls(first)[..., None], _hulls(second)
    step = max(1, _SCREENED // max(1, len(second)))
    for start in range(0, len(first), step):
        x0, y0, x1, y1 = hulls[:, start : start + step]
        meet = (x0 <= right) & (x1 >= left) & (y0 <= bottom) & (y1 >= top)
        for pairs in meet.nonzero().split(_MEASURED):
            yield pairs[:, 0] + start, pairs[:, 1]


def _hulls(boxes: Tensor) -> Tensor:
    x, y, width, height, angle = boxes.T[:5]
    across, down = _reach(width.abs() / 2, height.abs() / 2, angle.cos(), angle.sin())
    return torch.stack([x - across, y - down, x + across, y + down])


def _reach(half_width: Tensor, half_height: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """How far a turned box extends from its centre, along x and along y."""
    cos, sin = cos.abs(), sin.abs()
    return torch.stack([half_width * cos + half_height * sin, half_width * sin + half_height * cos])


def _overlap(first: Tensor, second: Tensor, over_first: bool = False) -> Tensor:
    """For each pair of rows, the shared area over their union, or over the first box."""
    areas = first[:, 2] * first[:, 3], second[:, 2] * second[:, 3]
    smaller = torch.minimum(*areas)
    shared = torch.minimum(_shared_area(first, second).clamp(min=0), smaller)
    whole = areas[0] if over_first else areas[0] + areas[1] - shared
    return torch.where(smaller < _LEAST_AREA, 0, shared / whole)


def _shared_area(first: Tensor, second: Tensor) -> Tensor:
    """Clamp the first box's outline into the second, and integrate y dx around what results.

    No vertices are sorted or compared, so edges that coincide are no special case.
    """
    first, second = first.T.contiguous(), second.T.contiguous()
    half, other_half = first[2:4].abs() / 2, second[2:4].abs() / 2
    # The origin is the first box's centre, which keeps precision. The axes are the second box's.
    offset, turn = second[:2] - first[:2], first[4] - second[4]
    centre = _turned(offset[0], offset[1], second[4].cos(), -second[4].sin())
    low, high = centre - other_half, centre + other_half
    cos, sin = turn.cos(), turn.sin()
    signs = first.new_tensor([[-1, 1, 1, -1], [1, 1, -1, -1]])[..., None]
    x, y = _turned(signs[0] * half[0], signs[1] * half[1], cos, sin)

    # The part of each edge that lies between the second box's left and right sides.
    next_x, next_y = x.roll(-1, 0), y.roll(-1, 0)
    x0, x1 = x.clamp(low[0], high[0]), next_x.clamp(low[0], high[0])
    y0, y1 = (y.lerp(next_y, _fraction(end, x, next_x)) for end in (x0, x1))
    # Along it, the clamped y is level, then linear, then level again.
    start, end = y0.clamp(low[1], high[1]), y1.clamp(low[1], high[1])
    middle_of_slope = (_fraction(start, y0, y1) + _fraction(end, y0, y1)) / 2
    area = ((x1 - x0) * end.lerp(start, middle_of_slope)).sum(0)

    # Boxes that an axis of either one separates share exactly nothing, whatever the rounding.
    along_first = _turned(centre[0], centre[1], cos, -sin)
    is_apart = centre.abs() >= other_half + _reach(half[0], half[1], cos, sin)
    is_apart |= along_first.abs() >= half + _reach(other_half[0], other_half[1], cos, sin)
    return area.masked_fill(is_apart[0] | is_apart[1], 0)


def _turned(x: Tensor, y: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return torch.stack([x * cos - y * sin, x * sin + y * cos])


def _fraction(value: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """How far ``value`` is on the way from ``start`` to ``end``, from 0 to 1."""
    return ((value - start) / (end - start)).nan_to_num().clamp(0, 1)
