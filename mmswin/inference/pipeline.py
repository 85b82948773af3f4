"""A config's test pipeline, taken apart: reading a file, resizing, and the rest."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import mmcv
import numpy as np
from mmengine.dataset import Compose
from mmengine.registry import init_default_scope

from mmswin.data.images import Header, UnreadableError
from mmswin.data.transforms import LoadImage
from mmswin.errors import ConfigError, DataError, MMSwinError
from mmswin.inference.grid import Size

_STOCK_READER = "LoadImageFromFile"
# The steps that change an image's size and nothing else.
_RESIZES = ("Resize", "ResizeEdge", "ResizeShortestEdge", "ResizeToMultiple", "FixScaleResize")


class Placement(NamedTuple):
    """Where an image lies in the model's input: ``scale * position - offset``, each as (y, x)."""

    scale: np.ndarray
    offset: np.ndarray


class Pipeline:
    def __init__(self, steps: list[dict[str, Any]], scope: str) -> None:
        steps = [step for step in steps if "Annotations" not in str(step["type"])]
        self._scope = scope
        init_default_scope(scope)
        self._read, *self._steps = Compose(steps).transforms
        self._reader = type(self._read).__name__
        # Data sets such as CIFAR hold their pixels, in an order of channels that only they know.
        if not any(word in self._reader for word in ("Load", "Read")):
            raise ConfigError(
                f"The test pipeline begins with {self._reader}, and reads no file. Put "
                "LoadImageFromFile, which gives blue first, before it."
            )

    @property
    def reads_pixelwise(self) -> bool:
        """Whether a pixel's value is known not to depend on the rest of its file."""
        return self._reader in (_STOCK_READER, LoadImage.__name__)

    def losses(self, header: Header) -> list[str]:
        """What the reader silently takes from such a file."""
        if self._reader != _STOCK_READER or self._read.color_type == "unchanged":
            return []
        lost = ["the bands after the third"] * (header.bands > 3)
        lost += ["all but the 8 highest bits"] * header.is_deep
        return [f"the config's {_STOCK_READER} drops {' and '.join(lost)}"] if lost else []

    def read(self, image: Path) -> np.ndarray:
        """The pixels, as the config's own reader gives them."""
        init_default_scope(self._scope)
        try:
            return self._read({"img_path": str(image), "img_id": 0})["img"]
        except MMSwinError:
            raise
        except MemoryError as error:
            raise UnreadableError(image, "it does not fit in memory") from error
        except Exception as error:  # OpenCV and mmcv raise several kinds for a bad file
            reason = getattr(error, "strerror", None) or f"{self._reader} fails on it"
            raise UnreadableError(image, reason) from error

    def scale_for(self, size: Size) -> float:
        """The factor by which the pipeline resizes an image of this size."""
        results = _loaded(np.zeros(size, np.uint8), Path())
        try:
            for step in filter(_is_resize, self._steps):
                results = step(results)
        except cv2.error:  # a strip that shrinks to no rows, which ``prepare`` reports
            return 0.0
        return math.sqrt(math.prod(results["img"].shape[:2]) / math.prod(size))

    def prepare(self, pixels: np.ndarray, image: Path, scale: float | None) -> dict[str, Any]:
        """The model's input and data sample. A ``scale`` replaces the pipeline's own resizing."""
        return self._run(pixels, image, scale)[0]

    def place(self, pixels: np.ndarray, image: Path, scale: float | None) -> Placement:
        """Where ``prepare`` puts these pixels."""
        factor, offset = np.ones(2), np.zeros(2)
        for name, before, after, is_flipped in self._run(pixels, image, scale)[1]:
            if name in (*_RESIZES, _Rescale.__name__):
                factor, offset = factor * after / before, offset * after / before
            elif name == "CenterCrop":
                offset = offset + np.round((before - after) / 2).clip(min=0)
            elif is_flipped or (name != "Pad" and (before != after).any()):
                raise ConfigError(
                    f"Cannot follow a pixel through {name} in the test pipeline. Use Resize, "
                    "ResizeEdge, CenterCrop and Pad there."
                )
        return Placement(factor, offset)

    def _run(
        self, pixels: np.ndarray, image: Path, scale: float | None
    ) -> tuple[dict[str, Any], list[tuple[str, np.ndarray, np.ndarray, bool]]]:
        """The result, and each step's name, the sizes before and after it, and any flip."""
        init_default_scope(self._scope)
        steps = self._steps
        if scale is not None:
            steps = [_Rescale(scale), *(step for step in steps if not _is_resize(step))]
        results, trace = _loaded(pixels, image), []
        try:
            for step in steps:
                before = np.array(results["img"].shape[:2])
                results = step(results)
                if "img" in results:
                    after = np.array(results["img"].shape[:2])
                    trace.append((type(step).__name__, before, after, bool(results.get("flip"))))
        except Exception as error:  # such as a strip that resizing shrinks to no rows
            cause = (str(error).strip() or repr(error)).splitlines()[0]
            raise DataError(
                f"The config's test pipeline cannot take {image}, of {pixels.shape[1]}x"
                f"{pixels.shape[0]} pixels: {cause}"
            ) from error
        return results, trace


class _Rescale(NamedTuple):
    """Resizing by a factor, as mmcv's does it, but never to less than a pixel."""

    factor: float

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        size = tuple(max(round(side * self.factor), 1) for side in results["img"].shape[1::-1])
        pixels, *factors = mmcv.imresize(results["img"], size, return_scale=True)
        return {**results, "img": pixels, "img_shape": size[::-1], "scale_factor": tuple(factors)}


def _is_resize(step: object) -> bool:
    return "Resize" in type(step).__name__


def _loaded(pixels: np.ndarray, image: Path) -> dict[str, Any]:
    sizes = {"img_shape": pixels.shape[:2], "ori_shape": pixels.shape[:2]}
    return {"img": pixels, "img_path": str(image), "img_id": 0, "scale_factor": (1.0, 1.0), **sizes}
