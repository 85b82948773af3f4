"""Non-maximum suppression, hard and soft."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torchvision
from torch import Tensor

from mmswin.ops.precision import at_least_float32

_NAIVE, _LINEAR, _GAUSSIAN = range(3)
_AT_ONCE = 64  # boxes whose overlaps with all others are computed together


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = at_least_float32(boxes)
    if offset:  # the far corner counts as a pixel of the box
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.to(boxes.dtype), iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Return the kept boxes' indices, best first; write those boxes and scores to ``dets``."""
    corners = boxes.detach().float().numpy() + np.array([0, 0, offset, offset], np.float32)
    given = scores.detach().float().numpy()
    if not len(given):
        return torch.zeros(0, dtype=torch.int64)

    def decay(iou: np.ndarray) -> np.ndarray:
        if method == _GAUSSIAN:
            return np.exp(iou * iou / -sigma)
        return np.where(iou < iou_threshold, np.float32(1), (1 - iou) * (method == _LINEAR))

    # mmcv keeps the best box, whatever its score.
    candidates = np.flatnonzero((given >= min_score) | (np.arange(len(given)) == given.argmax()))
    may_split = method == _GAUSSIAN or iou_threshold > 0
    groups = _apart(corners, candidates) if may_split else [candidates]
    found = [
        each for group in groups for each in _suppress(corners, given, group, decay, min_score)
    ]
    found.sort(key=lambda each: -each[1])

    indices = torch.tensor([index for index, _ in found], dtype=torch.int64)
    dets[: len(found), :4] = boxes[indices]
    dets[: len(found), 4] = torch.tensor([score for _, score in found])
    return indices


def _apart(corners: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
    """Groups between which no boxes overlap. ``batched_nms`` moves each class into its own."""
    by_left = indices[corners[indices, 0].argsort()]
    reach = np.maximum.accumulate(corners[by_left, 2])
    gaps = np.flatnonzero(corners[by_left[1:], 0] >= reach[:-1]) + 1
    return [np.sort(group) for group in np.split(by_left, gaps)]


def _suppress(
    corners: np.ndarray,
    scores: np.ndarray,
    group: np.ndarray,
    decay: Callable[[np.ndarray], np.ndarray],
    min_score: float,
) -> Iterator[tuple[int, float]]:
    """Each kept box of one group, with its final score."""
    corners, scores = corners[group].T.copy(), scores[group]
    while len(group):
        # The steps must follow one another, but the overlaps of the likely next few need not.
        likely = np.argsort(-scores, kind="stable")[:_AT_ONCE]
        factors = dict(zip(likely.tolist(), decay(_iou(corners[:, likely], corners)), strict=True))
        best = int(likely[0])
        remains = np.ones(len(group), dtype=bool)
        while best in factors and remains[best]:
            yield int(group[best]), float(scores[best])
            scores *= factors[best]
            remains &= scores >= min_score
            remains[best] = False
            best = int(np.where(remains, scores, -np.inf).argmax())
        group, corners, scores = group[remains], corners[:, remains], scores[remains]


def _iou(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """``[4, M]`` and ``[4, N]`` corners to ``[M, N]``."""
    first, second = some[:, :, None], others[:, None]
    width, height = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0)
    shared = width * height
    union = sum((each[2] - each[0]) * (each[3] - each[1]) for each in (first, second)) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union != 0)
