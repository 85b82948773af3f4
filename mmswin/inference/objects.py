"""A detector's objects in one tile, in the whole image's coordinates."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmswin.inference.grid import Box, Window
from mmswin.inference.masks import Mask


class Detection(NamedTuple):
    label: int
    score: float
    box: Box
    mask: Mask | None = None


def detections_in(sample: Any, tile: Window) -> list[Detection]:
    instances = sample.pred_instances
    zoom = np.divide(tile.size, sample.ori_shape[:2])[::-1]
    boxes = instances.bboxes.numpy() * np.tile(zoom, 2) + np.tile(tile[:2], 2)
    found = []
    for index, box in enumerate(boxes.tolist()):
        if box[0] > box[2] or box[1] > box[3]:  # RepPoints v2's corners may cross
            continue
        mask = None
        if "masks" in instances:
            mask, extent = _placed(instances.masks[index].numpy(), zoom, tile)
            box = box if box[:2] != box[2:] else extent  # SOLO's boxes are all zeros
        label, score = int(instances.labels[index]), float(instances.scores[index])
        found.append(Detection(label, score, box, mask))
    return found


def _placed(bitmap: np.ndarray, zoom: np.ndarray, tile: Window) -> tuple[Mask, list[int]]:
    """A mask, enlarged only within its own extent, and that extent."""
    levels = bitmap.astype(np.uint8)
    x, y, width, height = cv2.boundingRect(levels)
    left, top = math.floor(x * zoom[0]), math.floor(y * zoom[1])
    right = min(math.ceil((x + width) * zoom[0]), tile.size[1])
    bottom = min(math.ceil((y + height) * zoom[1]), tile.size[0])
    part = bitmap[y : y + height, x : x + width].astype(bool)
    if part.size and (zoom != 1).any():
        to_source = np.column_stack([np.diag(1 / zoom), (np.array([left, top]) + 0.5) / zoom - 0.5])
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (right - left, bottom - top)
        border = cv2.BORDER_REPLICATE
        part = cv2.warpAffine(levels * 255, to_source, size, flags=flags, borderMode=border) > 127
    extent = [left + tile.left, top + tile.top, right + tile.left, bottom + tile.top]
    return Mask.from_bitmap(part, *extent[:2]), extent
