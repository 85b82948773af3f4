"""InstaBoost (Fang et al. 2019, arXiv 1908.07801), in its form without a heat map.

mmdet's transform of this name wraps instaboostfast, which fails on today's numpy and leaves a stuff
map where it was.
"""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

import cv2
import numpy as np
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks
from scipy.sparse.csgraph import connected_components

from mmswin.backbones import arguments
from mmswin.errors import ArgumentError, ConfigError
from mmswin.registry import TRANSFORMS

_FRINGE = np.ones((5, 5), np.uint8)  # an object's colours reach a little beyond its outline
_BORDER = 10  # pixels; an object that ends nearer to the image's edge is taken as cut by it
_INPAINT_RADIUS = 3
_PER_OBJECT = ("gt_bboxes", "gt_bboxes_labels", "gt_masks", "gt_ignore_flags")


@TRANSFORMS.register_module()
class InstaBoost:
    """Cuts objects out, paints the background in, and pastes them back a little changed.

    Objects whose boxes overlap move together, and crowds stay. It comes after ``LoadAnnotations``,
    and updates boxes, masks and any stuff map, in which the painted pixels are ignored. The
    defaults are those of mmdet's InstaBoost recipes.

    Args:
        prob: The share of images that it changes.
        scale: The least and the greatest factor on an object's size.
        shift: The greatest move along each axis, as a share of the object's extent on it.
        degrees: The greatest turn, either way.
    """

    def __init__(
        self,
        prob: float = 0.5,
        scale: tuple[float, float] = (0.8, 1.2),
        shift: float = 1 / 15,
        degrees: float = 1.0,
    ) -> None:
        if np.shape(scale) != (2,) or not 0 < scale[0] <= scale[1]:
            raise ArgumentError(f"scale must be (least, greatest), both above 0; got {scale!r}.")
        if not isinstance(degrees, Real) or not 0 <= degrees <= 180:
            raise ArgumentError(f"degrees must be a number from 0 to 180; got {degrees!r}.")
        self.prob: float = arguments.rate("prob", prob)
        self.shift: float = arguments.rate("shift", shift)
        self.scale: tuple[float, float] = scale
        self.degrees: float = degrees

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        has_boxes = isinstance(results.get("gt_bboxes"), HorizontalBoxes)
        if not has_boxes or not isinstance(results.get("gt_masks"), BitmapMasks):
            raise ConfigError(
                "InstaBoost needs boxes and bitmap masks. Put it after LoadAnnotations with "
                "with_bbox=True, with_mask=True and poly2mask=True, or leave it out."
            )
        if np.random.random() >= self.prob:
            return results
        masks = results["gt_masks"].masks.astype(bool)
        moves = masks.any(axis=(1, 2)) & ~results["gt_ignore_flags"]
        if not moves.any():
            return results

        scene = _Scene(results, masks, moves)
        boxes = _boxes_of(masks[moves])
        for group in _overlapping(boxes):
            near, far = boxes[group, :2].min(axis=0), boxes[group, 2:].max(axis=0)
            motion = self._draw_motion(near, far, np.array(masks.shape[:0:-1]))
            scene.paste(np.flatnonzero(moves)[group], motion, near, far)
        return scene.as_results()

    def _draw_motion(self, near: np.ndarray, far: np.ndarray, size: np.ndarray) -> np.ndarray:
        """A 2x3 matrix on (x, y). It never shows an edge along which the image cuts an object."""
        cut_near, cut_far = near < _BORDER, far > size - _BORDER
        is_cut = cut_near | cut_far
        scale = np.random.uniform(*self.scale)
        scale = max(scale, 1) if (cut_near & cut_far).any() else scale
        degrees = 0 if is_cut.any() else np.random.uniform(-self.degrees, self.degrees)
        shift = np.random.uniform(-self.shift, self.shift, 2) * (far - near) * ~is_cut
        pivot = np.where(cut_near == cut_far, (near + far) / 2, np.where(cut_near, near, far))
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        linear = scale * np.array([[cos, -sin], [sin, cos]])
        return np.column_stack([linear, pivot + shift - linear @ pivot])


class _Scene:
    """An image and its labels without the objects that move, until those are pasted back."""

    def __init__(self, results: dict[str, Any], masks: np.ndarray, moves: np.ndarray) -> None:
        self._before, self._masks_before, self._moves = results, masks, moves
        self._pixels_before = np.atleast_3d(results["img"]).astype(np.float32)
        hole = cv2.dilate(masks[moves].any(axis=0).view(np.uint8), _FRINGE)
        self._pixels = np.atleast_3d(_inpainted(results["img"], hole)).astype(np.float32)
        self._masks = masks & ~moves[:, None, None]
        self._stuff = results.get("gt_seg_map")
        if self._stuff is not None:
            self._stuff = self._stuff.copy()
            self._stuff[hole > 0] = results.get("ignore_index", 255)

    def paste(
        self, members: np.ndarray, motion: np.ndarray, near: np.ndarray, far: np.ndarray
    ) -> None:
        """Move these objects, which lie between the corners ``near`` and ``far``."""
        linear, offset = motion[:, :2], motion[:, 2]
        centre, reach = linear @ (near + far) / 2 + offset, abs(linear) @ (far - near + 2) / 2
        start = np.floor(centre - reach).clip(min=0).astype(int)
        stop = np.minimum(np.ceil(centre + reach), self._masks.shape[:0:-1]).astype(int)
        if (stop <= start).any():
            return
        window = np.s_[start[1] : stop[1], start[0] : stop[0]]
        # OpenCV's coordinates are pixels' centres, and a box's are their corners.
        matrix = np.column_stack([linear, offset + linear.sum(axis=1) / 2 - 0.5 - start])

        def moved(image: np.ndarray, flags: int = cv2.INTER_LINEAR) -> np.ndarray:
            size, border = tuple((stop - start).tolist()), cv2.BORDER_REPLICATE
            return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=border)

        masks = self._masks_before[members]
        alpha = moved(masks.any(axis=0).astype(np.float32))
        pixels = np.atleast_3d(moved(self._pixels_before))
        self._pixels[window] += alpha[..., None] * (pixels - self._pixels[window])
        covered = alpha >= 0.5
        self._masks[:, window[0], window[1]] &= ~covered
        for member, mask in zip(members, masks, strict=True):
            self._masks[member][window] = moved(mask.astype(np.float32)) >= 0.5
        if self._stuff is not None:
            stuff = moved(self._before["gt_seg_map"], cv2.INTER_NEAREST)
            self._stuff[window][covered] = stuff[covered]

    def as_results(self) -> dict[str, Any]:
        image, results = self._before["img"], dict(self._before)
        pixels = self._pixels if image.dtype.kind == "f" else self._pixels.round()
        results["img"] = pixels.astype(image.dtype).reshape(image.shape)
        if self._stuff is not None:
            results["gt_seg_map"] = self._stuff
        results["gt_masks"] = BitmapMasks(self._masks.view(np.uint8), *image.shape[:2])
        results["gt_bboxes"] = results["gt_bboxes"].clone()
        corners = results["gt_bboxes"].tensor.numpy()
        corners[self._moves] = _boxes_of(self._masks[self._moves])
        kept = np.flatnonzero(~self._moves | self._masks.any(axis=(1, 2)))  # others are hidden
        return results | {key: results[key][kept] for key in _PER_OBJECT if key in results}


def _boxes_of(masks: np.ndarray) -> np.ndarray:
    rectangles = np.array([cv2.boundingRect(mask.astype(np.uint8)) for mask in masks])
    return np.hstack([rectangles[:, :2], rectangles[:, :2] + rectangles[:, 2:]])


def _overlapping(boxes: np.ndarray) -> Iterator[np.ndarray]:
    """The indices of each set of boxes that hang together."""
    starts_before_end = (boxes[:, None, :2] <= boxes[None, :, 2:]).all(axis=2)
    count, groups = connected_components(starts_before_end & starts_before_end.T, directed=False)
    return (np.flatnonzero(groups == group) for group in range(count))


def _inpainted(image: np.ndarray, hole: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8 and image.shape[2:] == (3,):
        return cv2.inpaint(image, hole, _INPAINT_RADIUS, cv2.INPAINT_NS)
    # Of other kinds of image, OpenCV takes one band at a time.
    bands = np.ascontiguousarray(np.atleast_3d(image).transpose(2, 0, 1), np.float32)
    return np.dstack([cv2.inpaint(band, hole, _INPAINT_RADIUS, cv2.INPAINT_NS) for band in bands])
