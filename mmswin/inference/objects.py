"""A detector's objects in one tile, in the whole image's coordinates."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from mmswin.inference.grid import Box, Window
from mmswin.inference.masks import Mask


class Detection(NamedTuple):
    label: int
    score: float
    box: Box
    mask: Mask | None = None


def detections_in(sample: Any, tile: Window, score_thr: float) -> list[Detection]:
    """Those above the threshold, best first. The sample may span a reduced size."""
    instances = sample.pred_instances
    zoom = np.divide(tile.size, sample.ori_shape[:2])[::-1]
    boxes = instances.bboxes.numpy(force=True) * np.tile(zoom, 2) + np.tile(tile[:2], 2)
    scores, labels = instances.scores.tolist(), instances.labels.tolist()
    is_box = (boxes[:, :2] <= boxes[:, 2:]).all(axis=1)  # RepPoints v2's corners may cross
    order = np.argsort(np.negative(scores), kind="stable").tolist()
    kept = [index for index in order if scores[index] > score_thr and is_box[index]]
    found = [Detection(labels[index], scores[index], boxes[index].tolist()) for index in kept]
    if "masks" in instances:
        for at, (extent, bitmap) in enumerate(_cropped([instances.masks[i] for i in kept])):
            mask, placed = _placed(bitmap, extent, zoom, tile)
            box = found[at].box  # SOLO's are all zeros
            found[at] = found[at]._replace(mask=mask, box=box if box[:2] != box[2:] else placed)
    return found


def _cropped(masks: list[Tensor]) -> list[tuple[Window, np.ndarray]]:
    """Each mask's extent and the pixels in it. Nothing else leaves the device."""
    if not masks:
        return []
    masks = [mask.bool().view(torch.uint8) for mask in masks]
    columns, rows = (torch.stack([mask.amax(dim) for mask in masks]).cpu() for dim in (0, 1))
    spans = zip(map(_span, columns.numpy()), map(_span, rows.numpy()), strict=True)
    extents = [Window(left, top, right, bottom) for (left, right), (top, bottom) in spans]
    parts = [mask[extent.slices] for mask, extent in zip(masks, extents, strict=True)]
    flat = torch.cat([part.flatten() for part in parts]).cpu().split([p.numel() for p in parts])
    return [(e, part.numpy().reshape(e.size)) for e, part in zip(extents, flat, strict=True)]


def _span(line: np.ndarray) -> tuple[int, int]:
    places = np.flatnonzero(line)
    return (int(places[0]), int(places[-1]) + 1) if len(places) else (0, 0)


def _placed(
    bitmap: np.ndarray, extent: Window, zoom: np.ndarray, tile: Window
) -> tuple[Mask, list[int]]:
    """A cropped mask at the tile's size and place, and its extent there."""
    left, top = math.floor(extent.left * zoom[0]), math.floor(extent.top * zoom[1])
    right = min(math.ceil(extent.right * zoom[0]), tile.size[1])
    bottom = min(math.ceil(extent.bottom * zoom[1]), tile.size[0])
    if bitmap.size and (zoom != 1).any():
        corner = (np.array([left, top]) + 0.5) / zoom - 0.5 - extent[:2]
        to_source, size = np.column_stack([np.diag(1 / zoom), corner]), (right - left, bottom - top)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        bitmap = cv2.warpAffine(bitmap * 255, to_source, size, flags=flags) > 127
    placed = [left + tile.left, top + tile.top, right + tile.left, bottom + tile.top]
    return Mask.from_bitmap(bitmap.astype(bool), *placed[:2]), placed
