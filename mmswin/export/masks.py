"""From an exported detector's small masks to masks of the image."""

import numpy as np


def paste_masks(
    masks: np.ndarray, boxes: np.ndarray, size: tuple[int, int], threshold: float = 0.5
) -> np.ndarray:
    """Stretch ``[N, h, w]`` probabilities over ``[N, 4]`` boxes, as mmdet does.

    The boxes are in the pixels of an image of ``size``, (height, width). Returns ``[N, *size]``
    booleans, which are all false for a box without area.
    """
    pasted = np.zeros((len(masks), *size), bool)
    for out, mask, (left, top, right, bottom) in zip(pasted, masks, boxes, strict=True):
        if right > left and bottom > top:
            rows = _bilinear(size[0], top, bottom, mask.shape[0])
            columns = _bilinear(size[1], left, right, mask.shape[1])
            out[:] = rows @ mask @ columns.T >= threshold
    return pasted


def _bilinear(pixels: int, start: float, end: float, cells: int) -> np.ndarray:
    """``[pixels, cells]``: each cell's weight, where the cells span from start to end."""
    centres = (np.arange(pixels) + 0.5 - start) / (end - start) * cells - 0.5
    return (1 - np.abs(centres[:, None] - np.arange(cells))).clip(min=0)
