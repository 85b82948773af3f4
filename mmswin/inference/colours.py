"""The colours in which results are drawn."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mmswin.data.colours import distinct_colour
from mmswin.data.names import is_background

_DARKEST_VISIBLE = 32
_CANDIDATES = np.array([distinct_colour(index) for index in range(60)])


def class_colours(classes: Sequence[str], palette: Any) -> np.ndarray:
    """``[classes, 3]``: the data's palette if it has one. Black is for a background alone."""
    if palette is None or isinstance(palette, str) or len(palette) < len(classes):
        palette = [distinct_colour(label) for label in range(len(classes))]
    colours = np.array(palette, int)[: len(classes), :3]
    for label in np.flatnonzero(colours.max(axis=1) < _DARKEST_VISIBLE).tolist():
        if not is_background(classes[label]):
            distances = np.linalg.norm(_CANDIDATES[:, None] - colours, axis=2)
            colours[label] = _CANDIDATES[distances.min(axis=1).argmax()]
    return colours.astype(np.uint8)
