"""Drawing predictions. The toolboxes' visualisers would need a full-size array for each mask."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmswin.data.colours import distinct_colour
from mmswin.inference.fonts import with_font
from mmswin.inference.grid import Size, Window
from mmswin.inference.objects import Detection
from mmswin.inference.regions import no_label
from mmswin.inference.thumbnail import centres, picture_size, thumbnail

_LEGIBLE_SIDE, _LONGEST_SIDE = 480, 4096
_CAPTIONED_SHARE = 0.15  # of the picture; with more captions, a legend stands in for all
_LEGEND_LINES = 20
_CAPTIONED_BOXES = 10
_NAME_LENGTH = 48
_REGION_SEARCH_SIDE = 512
_TINTED_ROWS = 64
_font = cache(ImageFont.truetype)


def canvas_pixels(read: Callable[[Window], np.ndarray], size: Size) -> np.ndarray:
    """The image that ``read`` gives windows of, in RGB and at a size to draw on."""
    drawn = picture_size(size, _LEGIBLE_SIDE, _LONGEST_SIDE)
    return thumbnail(read, Window(0, 0, size[1], size[0]), drawn)


class Canvas:
    """Draws on the ``canvas_pixels`` of an image. Its methods take the image's own coordinates."""

    def __init__(
        self, pixels: np.ndarray, image_size: Size, classes: Sequence[str], palette: np.ndarray
    ) -> None:
        self._pixels, size, (height, width) = pixels, pixels.shape[:2], image_size
        self._zoom = np.tile([size[1] / width, size[0] / height], 2)
        self._classes, self._palette = classes, palette
        self._text_size = max(13, max(size) // 96)
        self._taken: list[np.ndarray] = []  # by captions
        # The pixels of the image that the picture shows.
        self.rows, self.columns = centres(size[0], height), centres(size[1], width)

    def objects(self, found: Sequence[Detection]) -> Image.Image:
        """Masks, boxes and captions. Each object has its own colour, and the first is on top."""
        colours = [distinct_colour(index) for index in range(len(found))]
        picture = Image.fromarray(self._pixels)
        for one, colour in zip(found[::-1], colours[::-1], strict=True):
            if one.mask:
                (down, across), inside = one.mask.cropped(self.rows, self.columns)
                _tint(picture, across.start, down.start, inside, np.array(colour, np.uint8))
        draw, unnamed = ImageDraw.Draw(picture, "RGBA"), set()
        boxes = [np.sort((one.box * self._zoom).reshape(2, 2), axis=0).ravel() for one in found]
        caption_area = 8 * self._text_size**2
        is_crowded = len(found) * caption_area > _CAPTIONED_SHARE * picture.width * picture.height
        width = max(2, self._text_size // (20 if is_crowded else 10))
        for colour, box in zip(colours[::-1], boxes[::-1], strict=True):
            draw.rectangle(box.tolist(), outline=colour, width=width)
        for one, box in zip(found, boxes, strict=True):
            text = f"{self._name(one.label)} {one.score:.0%}"
            if is_crowded or not self._caption(draw, text, box[0], box[1], "ld"):
                unnamed.add(one.label)
                if len(self._classes) > 1:  # a tag in the legend's colour stands for the caption
                    tag = [*box[:2], *box[:2] + self._text_size / 2]
                    draw.rectangle(tag, self._colour(one.label), "white")
        self._legend(draw, unnamed)
        return picture

    def boxes(
        self, boxes: Sequence[tuple[np.ndarray, int, float | None, tuple[int, int, int]]]
    ) -> Image.Image:
        """Each with its label, any score, and its colour. The first is on top, and named first."""
        picture = Image.fromarray(self._pixels)
        draw = ImageDraw.Draw(picture, "RGBA")
        placed = [np.sort((each[0] * self._zoom).reshape(2, 2), axis=0).ravel() for each in boxes]
        for box, (_, _, _, colour) in zip(placed[::-1], boxes[::-1], strict=True):
            draw.rectangle(box.tolist(), outline=colour, width=2)
        for box, (_, label, score, _) in zip(placed, boxes[:_CAPTIONED_BOXES], strict=False):
            words = [self._name(label)] if len(self._classes) > 1 else []
            if text := " ".join(words if score is None else [*words, f"{score:.0%}"]):
                self._caption(draw, text, box[0], box[1], "ld")
        return picture

    def regions(self, labels: np.ndarray) -> Image.Image:
        """``labels`` are those at ``rows`` and ``columns``. A pixel without data stays as it is."""
        picture, none = Image.fromarray(self._pixels), no_label(labels.dtype)
        for top in range(0, len(labels), _TINTED_ROWS):
            part = labels[top : top + _TINTED_ROWS]
            _tint(picture, 0, top, part != none, self._palette.take(part, axis=0, mode="clip"))
        draw, unnamed = ImageDraw.Draw(picture, "RGBA"), set()
        step = -(-max(labels.shape) // _REGION_SEARCH_SIDE)
        coarse = labels[::step, ::step]
        for label in np.unique(coarse[coarse != none]).tolist():
            region = np.pad(coarse == label, 1).astype(np.uint8)
            _, depth, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(region, cv2.DIST_L2, 3))
            has_room = depth * step >= self._text_size  # a name would hide a thinner region
            place = (x - 1) * step, (y - 1) * step
            if not (has_room and self._caption(draw, self._name(label), *place, "mm")):
                unnamed.add(label)
        self._legend(draw, unnamed)
        return picture

    def classes(self, scores: Sequence[tuple[int, float]]) -> Image.Image:
        """The image above a bar for each label and its score."""
        (height, width), line = self._pixels.shape[:2], 2 * self._text_size
        scores = scores[:_LEGEND_LINES]
        picture = Image.new("RGB", (max(width, _LEGIBLE_SIDE), height + line * len(scores)))
        picture.paste(Image.fromarray(self._pixels), ((picture.width - width) // 2, 0))
        draw = ImageDraw.Draw(picture, "RGBA")
        for index, (label, score) in enumerate(scores):
            top = height + index * line
            draw.rectangle((0, top + 2, score * picture.width, top + line - 2), (40, 100, 190))
            text = f"{self._name(label)} {score:.1%}"
            self._caption(draw, text, line / 4, top + line / 2, "lm", shade=0)
        return picture

    def _legend(self, draw: ImageDraw.ImageDraw, labels: Iterable[int]) -> None:
        line = round(1.4 * self._text_size)
        for index, label in enumerate(sorted(labels)[:_LEGEND_LINES]):
            top = index * line
            self._taken.clear()  # the legend lies over everything
            draw.rectangle((0, top, line - 1, top + line - 1), self._colour(label), "white")
            self._caption(draw, self._name(label), line + 3, top + line / 2, "lm")

    def _caption(
        self,
        draw: ImageDraw.ImageDraw,
        text: str,
        x: float,
        y: float,
        anchor: str,
        shade: int = 170,
    ) -> bool:
        """White on a dark ground, inside the picture. False if another caption is in the way."""
        text, file = with_font(text)
        font = _font(file, self._text_size)
        box = np.add(draw.textbbox((x, y), text, font, anchor), (-2.0, -2.0, 2.0, 2.0))
        move = np.maximum(np.minimum(np.subtract(draw.im.size, box[2:]), 0), -box[:2])
        box += np.tile(move, 2)
        if any(
            (box[:2] < other[2:]).all() and (other[:2] < box[2:]).all() for other in self._taken
        ):
            return False
        self._taken.append(box + np.array([2, 2, -2, -2]))
        draw.rectangle(box.tolist(), (0, 0, 0, shade))
        draw.text((x + move[0], y + move[1]), text, "white", font, anchor)
        return True

    def _name(self, label: int) -> str:
        name = self._classes[label]
        return name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 3]}..."

    def _colour(self, label: int) -> tuple[int, ...]:
        return tuple(self._palette[label].tolist())


def _tint(
    picture: Image.Image, left: int, top: int, where: np.ndarray, colours: np.ndarray
) -> None:
    """In the picture itself, so that a scene's pixels need no further copy."""
    if where.size:
        box = left, top, left + where.shape[1], top + where.shape[0]
        tinted = np.asarray(picture.crop(box)) // 2 + colours // 2
        picture.paste(Image.fromarray(tinted.astype(np.uint8)), box, Image.fromarray(where))
