"""COCO's rules for which detection finds which object, and for AP.

pycocotools applies them to a whole data set at once, with every mask in memory.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

IOUS = np.linspace(0.5, 0.95, 10)
WRONG, RIGHT, UNSCORED = 0, 1, 2  # the last lies on a crowd
_RECALLS = np.linspace(0, 1, 101)


def overlaps(found: Sequence[Any], objects: Sequence[Any], is_crowd: np.ndarray) -> np.ndarray:
    """``[found, objects]``, of run-length masks or ``as_coco`` boxes. IoU, but for a crowd."""
    if not len(found) or not len(objects):
        return np.zeros((len(found), len(objects)))
    return coco_mask.iou(found, objects, is_crowd.tolist())


def as_coco(corners: np.ndarray) -> Any:
    corners = corners.astype(np.float64)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def match(
    overlap: np.ndarray, is_crowd: np.ndarray, least: np.ndarray = IOUS
) -> tuple[np.ndarray, np.ndarray]:
    """For detections with the best first: each one's outcome and object (or -1), at each IoU."""
    outcomes = np.full((len(overlap), len(least)), WRONG, np.int8)
    objects = np.full(outcomes.shape, -1)
    is_free = np.tile(~is_crowd, (len(least), 1))
    for row in np.flatnonzero(overlap.max(1, initial=0) >= least.min()):
        is_near = overlap[row] >= least[:, None]
        offered = np.where(is_near & is_free, overlap[row], 0)
        chosen = offered.shape[1] - 1 - offered[:, ::-1].argmax(1)  # the last of equals
        is_found = offered.any(1)
        outcomes[row, (is_near & is_crowd).any(1)] = UNSCORED
        outcomes[row, is_found], objects[row, is_found] = RIGHT, chosen[is_found]
        is_free[is_found, chosen[is_found]] = False
    return outcomes, objects


def average_precisions(scores: np.ndarray, outcomes: np.ndarray, total: int) -> np.ndarray:
    """At each IoU, for all the detections of a class that has ``total`` objects."""
    areas = []
    for column in outcomes[np.argsort(-scores, kind="stable")].T:
        right = np.cumsum(column[column != UNSCORED] == RIGHT)
        precision = right / np.arange(1, len(right) + 1)
        best_beyond = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
        areas.append(best_beyond[np.searchsorted(right / total, _RECALLS)].mean())
    return np.array(areas)
