"""Taking back what a model says of pixels that have no data."""

from typing import Any

import numpy as np

from mmswin.data.no_data import lies_in_gaps
from mmswin.inference.grid import Window
from mmswin.inference.masks import Mask
from mmswin.inference.objects import Detection
from mmswin.inference.predictor import Predictor
from mmswin.inference.regions import label_type, no_label
from mmswin.runs.trained import DETECTION, SEGMENTATION


def blank_output(predictor: Predictor, tile: Window) -> Any:
    """What stands for the model's output on a tile without any data."""
    if predictor.task == SEGMENTATION:
        dtype = label_type(predictor.module.out_channels)
        return np.full(tile.size, no_label(dtype), dtype)
    return [] if predictor.task == DETECTION else np.zeros(0, np.float32)


def outside_gaps(output: Any, task: str, tile: Window, gaps: np.ndarray | None) -> Any:
    """A classifier's scores stay as they are."""
    if gaps is not None and task == SEGMENTATION:
        output[gaps] = no_label(output.dtype)
    elif gaps is not None and task == DETECTION:
        corner = np.tile(tile[:2], 2)
        seen = (one for one in output if not lies_in_gaps(one.box - corner, gaps))
        return [trimmed for one in seen if (trimmed := _trimmed(one, tile, gaps))]
    return output


def _trimmed(found: Detection, tile: Window, gaps: np.ndarray) -> Detection | None:
    if found.mask is None:
        return found
    rows, columns = np.arange(tile.top, tile.bottom), np.arange(tile.left, tile.right)
    (down, across), bitmap = found.mask.cropped(rows, columns)
    if not bitmap.any():
        return found
    mask = Mask.from_bitmap(bitmap & ~gaps[down, across], columns[across.start], rows[down.start])
    return found._replace(mask=mask) if mask.area else None
