"""A colour for each class."""

import colorsys

from mmswin.data.dataset import Dataset
from mmswin.data.masks import code_of

Colour = tuple[int, int, int]
_GOLDEN_TURN = 0.618034  # steps of it keep any number of hues apart


def palette(dataset: Dataset) -> list[Colour]:
    """The masks' own colours if they have any. Otherwise black for their 0, and distinct hues."""
    values = dataset.coding.values if dataset.coding else [None] * len(dataset.classes)
    colours = []
    for label, value in enumerate(values):
        if isinstance(value, str) or value == 0:
            red, green, blue = code_of(value).to_bytes(3, "big")
        else:
            shade = (1.0, 0.75, 0.9)[label // 5 % 3]
            channels = colorsys.hsv_to_rgb(label * _GOLDEN_TURN % 1, 0.85, shade)
            red, green, blue = (round(255 * channel) for channel in channels)
        colours.append((red, green, blue))
    return colours
