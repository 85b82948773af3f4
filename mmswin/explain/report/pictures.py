"""Drawing an image beside its labels."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmswin.inference.drawing import Canvas
from mmswin.inference.fonts import with_font
from mmswin.inference.grid import Size, Window
from mmswin.inference.thumbnail import picture_size, thumbnail

_SIDE = 400  # a smaller image is enlarged, and a much larger one shrunk
_TITLE, _GAP, _LEAST_WIDTH = 24, 6, 300


def size_for(size: Sequence[int], side: int = _SIDE) -> Size:
    return picture_size((size[0], size[1]), side, side * 8 // 5)


def canvas(pixels: np.ndarray, classes: Sequence[str], colours: np.ndarray) -> Canvas:
    return Canvas(small(pixels), pixels.shape[:2], classes, colours)


def marked(pixels: np.ndarray, where: np.ndarray) -> Image.Image:
    """The image in grey, and red where the map of ``size_for`` says."""
    picture = np.array(Image.fromarray(small(pixels)).convert("L").convert("RGB"))
    picture[where] = picture[where] // 3 + np.array([170, 0, 20], np.uint8)
    return Image.fromarray(picture)


def side_by_side(panels: Mapping[str, Image.Image]) -> Image.Image:
    """Pictures of one size, each below its title."""
    width, height = next(iter(panels.values())).size
    step = max(width, _LEAST_WIDTH) + _GAP
    sheet = Image.new("RGB", (step * len(panels) - _GAP, _TITLE + height), "white")
    for place, (title, panel) in enumerate(panels.items()):
        text, font = with_font(title)
        ImageDraw.Draw(sheet).text(
            (place * step + 2, 4), text, "black", ImageFont.truetype(font, 14)
        )
        sheet.paste(panel, (place * step, _TITLE))
    return sheet


def small(pixels: np.ndarray, side: int = _SIDE) -> np.ndarray:
    """In RGB and at the ``size_for`` them, from what a pipeline's first step gives."""
    whole = Window(0, 0, pixels.shape[1], pixels.shape[0])
    return thumbnail(lambda window: pixels[window.slices], whole, size_for(pixels.shape, side))
