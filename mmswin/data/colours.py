"""A colour for each class."""

import colorsys
from collections import Counter

from mmswin.data.dataset import Dataset
from mmswin.data.masks import code_of
from mmswin.data.names import is_background

Colour = tuple[int, int, int]
_GOLDEN_TURN = 0.618034  # steps of it keep any number of hues apart


def palette(dataset: Dataset) -> list[Colour]:
    """The masks' own colours if they have any, or distinct hues. Only a background is black."""
    values = dataset.coding.values if dataset.coding else [None] * len(dataset.classes)
    colours = []
    for label, value in enumerate(values):
        if isinstance(value, str) and code_of(value):
            red, green, blue = code_of(value).to_bytes(3, "big")
        elif dataset.coding and _is_background(dataset, label):
            red = green = blue = 0
        else:
            red, green, blue = distinct_colour(label)
        colours.append((red, green, blue))
    return colours


def distinct_colour(index: int) -> Colour:
    """A bright colour, far in hue from those of the indices near it."""
    shade = (1.0, 0.75, 0.9)[index // 5 % 3]
    channels = colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.85, shade)
    red, green, blue = (round(255 * channel) for channel in channels)
    return red, green, blue


def _is_background(dataset: Dataset, label: int) -> bool:
    """By its name. Without one, as the value 0 that covers most pixels."""
    name = dataset.classes[label]
    if name not in ("0", "#000000"):
        return is_background(name)
    pixels: Counter[str] = Counter()
    for sample in dataset.samples:
        pixels.update(sample.mask_pixels)
    return 2 * pixels[name] > pixels.total()
