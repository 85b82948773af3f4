"""A config's test pipeline, taken apart: reading an image, resizing, and the rest."""

import math
import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import tifffile
from mmengine.dataset import Compose
from PIL import Image

from mmswin.data.bands import Channels
from mmswin.data.images import Header, UnreadableError, pixels_of, read_header
from mmswin.data.transforms import LoadImage
from mmswin.errors import ArgumentError, ConfigError, DataError, MMSwinError
from mmswin.inference.grid import Size
from mmswin.inference.sources import Input, Origin
from mmswin.settings import Settings, kind
from mmswin.wording import counted, first_line

# The steps that change an image's size and nothing else.
_RESIZES = ("Resize", "ResizeEdge", "ResizeShortestEdge", "ResizeToMultiple", "FixScaleResize")


class Placement(NamedTuple):
    """Where an image lies in the model's input: ``scale * position - offset``, each as (y, x)."""

    scale: np.ndarray
    offset: np.ndarray


class Pipeline:
    """Built in the current scope. ``reader_arguments`` replace those of ``mmswin.LoadImage``."""

    def __init__(self, steps: Sequence[Settings], reader_arguments: Settings | None = None) -> None:
        first, *rest = steps
        if reader_arguments and kind(first) != LoadImage.__name__:
            raise ArgumentError(
                f"This model reads images with {kind(first)}, which takes neither --bands nor "
                "--value-range."
            )
        (self._reader,) = Compose([{**first, **(reader_arguments or {})}]).transforms
        self.own_reader = self._reader if isinstance(self._reader, LoadImage) else None
        self._views = [Compose(view).transforms for view in _views(rest)]
        self.scale_for = lru_cache(maxsize=64)(self._scale_for)

    def read(self, image: Input) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...]]:
        """The pixels, as the pipeline's first step gives them, any gaps, and notes on the scale."""
        if self.own_reader is None:
            return self._read_with_other(image), None, ()
        pixels, gaps = self.read_unscaled(image)
        scale, notes = self.scaling([pixels] if pixels.dtype != np.uint8 else None, image.origin)
        return scale(pixels), gaps, notes

    def scaling(
        self, deep_parts: Iterable[np.ndarray] | None, origin: Origin
    ) -> tuple[Callable[[np.ndarray], np.ndarray], tuple[str, ...]]:
        """One range for all the parts of an image, so that a dark tile stays dark."""
        reader = self.own_reader
        assert reader is not None
        fitted = reader if deep_parts is None else reader.fitted_to(deep_parts, origin)
        notes: tuple[str, ...] = ()
        if fitted is not reader and (white := float(fitted.high[0])) not in (1, 255, 65535):
            notes = (f"its values are taken to run from 0 to {white:g} (--value-range)",)
        return lambda pixels: reader.for_pipeline(fitted.scale(pixels)), notes

    def read_unscaled(self, image: Input) -> Channels:
        """``BandReader.read_unscaled``, for an image in any form."""
        reader, path = self.own_reader, image.origin.path
        assert reader is not None
        if image.pixels is None and path is not None:
            header = read_header(path)
            self.require_bands(header, image.origin)
            return reader.read_unscaled(path, header)
        pixels, header = pixels_of(image.pixels)  # type: ignore[arg-type]
        has_named_bands = reader.bands and isinstance(image.pixels, np.ndarray)
        # An array does not say that a band is alpha, and a fourth one is often infrared.
        if pixels.shape[2] == reader.channels or has_named_bands:
            marks = header.marks._replace(ends_in_alpha=False)
            header = header._replace(bands=pixels.shape[2], has_alpha=False, marks=marks)
        self.require_bands(header, image.origin)
        masked = np.ma.getmask(image.pixels)  # type: ignore[arg-type]
        return reader.select(pixels, header, np.atleast_3d(masked).min(2) if masked.ndim else None)

    def require_bands(self, header: Header, origin: Origin) -> None:
        if self.own_reader and (reason := self.own_reader.misfit(header)):
            remedy = f"Name {counted(self.own_reader.channels, 'band')} with --bands."
            if header.format == "array":
                remedy += " An array has the shape [height, width, bands]."
            raise DataError(f"Cannot use {origin}: {reason}. {remedy}")

    def _read_with_other(self, image: Input) -> np.ndarray:
        """Another reader takes only files."""
        if image.pixels is None:
            return self._read_file(image.origin.path, image.origin)
        pixels, header = pixels_of(image.pixels)
        with tempfile.TemporaryDirectory() as folder:
            if header.is_deep or pixels.shape[2] > 4:
                file, is_rgb = Path(folder, "image.tif"), pixels.shape[2] == 3
                colours = "rgb" if is_rgb else "minisblack"
                tifffile.imwrite(file, pixels, photometric=colours, planarconfig="contig")
            else:
                file = Path(folder, "image.png")
                plain = pixels[..., 0] if pixels.shape[2] == 1 else pixels
                Image.fromarray(plain).save(file, compress_level=0)
            return self._read_file(file, image.origin)

    def _read_file(self, file: Path | None, origin: Origin) -> np.ndarray:
        try:
            return self._reader({"img_path": str(file), "img_id": 0})["img"]
        except MMSwinError:
            raise
        except MemoryError as error:
            raise UnreadableError(str(origin), "it does not fit in memory") from error
        except Exception as error:  # OpenCV and mmcv raise several kinds for a bad file
            reason = getattr(error, "strerror", None) or f"{_name(self._reader)} fails on it"
            raise UnreadableError(str(origin), reason) from error

    def _scale_for(self, size: Size, view: int = 0) -> float:
        """The factor by which a view resizes an image of this size."""
        results = _loaded(np.zeros(size, np.uint8), Origin(""))
        try:
            for step in filter(_is_resize, self._views[view]):
                results = step(results)
        except cv2.error:  # a strip that shrinks to no rows, which ``prepare`` reports
            return 0.0
        return math.sqrt(math.prod(results["img"].shape[:2]) / math.prod(size))

    @property
    def view_count(self) -> int:
        return len(self._views)

    def prepare(
        self, pixels: np.ndarray, origin: Origin, scale: float | None, view: int = 0
    ) -> dict[str, Any]:
        """The model's input and data sample. A ``scale`` replaces the pipeline's own resizing."""
        return self._run(pixels, origin, scale, view)[0]

    def place(self, pixels: np.ndarray, origin: Origin, scale: float | None) -> Placement:
        """Where ``prepare`` puts these pixels."""
        factor, offset = np.ones(2), np.zeros(2)
        for name, before, after, is_flipped in self._run(pixels, origin, scale, 0)[1]:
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
        self, pixels: np.ndarray, origin: Origin, scale: float | None, view: int
    ) -> tuple[dict[str, Any], list[tuple[str, np.ndarray, np.ndarray, bool]]]:
        """The result, and each step's name, the sizes before and after it, and any flip."""
        steps = self._views[view]
        if scale is not None:
            steps = [_Rescale(scale), *(step for step in steps if not _is_resize(step))]
        results, trace = _loaded(pixels, origin), []
        try:
            for step in steps:
                before = np.array(results["img"].shape[:2])
                results = step(results)
                if "img" in results:
                    after = np.array(results["img"].shape[:2])
                    trace.append((_name(step), before, after, bool(results.get("flip"))))
        except Exception as error:  # such as a strip that resizing shrinks to no rows
            raise DataError(
                f"The model's test pipeline cannot take {origin}, of {pixels.shape[1]}x"
                f"{pixels.shape[0]} pixels: {first_line(error)}"
            ) from error
        return results, trace


class _Rescale(NamedTuple):
    """Resizing by a factor, as mmcv's does it, but never to less than a pixel."""

    factor: float

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        before = results["img"].shape[1::-1]
        size = tuple(max(round(side * self.factor), 1) for side in before)
        resized = {"img": cv2.resize(results["img"], size), "img_shape": size[::-1]}
        return {**results, **resized, "scale_factor": tuple(np.divide(size, before).tolist())}


def _views(steps: Sequence[Settings]) -> list[list[Settings]]:
    """The steps of each view that ``TestTimeAug`` would make, or of the only one."""
    choices: list[list[Settings]] = []
    for step in steps:
        choices += step["transforms"] if kind(step) == "TestTimeAug" else [[step]]
    return [[s for s in view if "Annotations" not in kind(s)] for view in product(*choices)]


def _name(step: object) -> str:
    return type(step).__name__


def _is_resize(step: object) -> bool:
    return "Resize" in _name(step)


def _loaded(pixels: np.ndarray, origin: Origin) -> dict[str, Any]:
    sizes = {"img_shape": pixels.shape[:2], "ori_shape": pixels.shape[:2]}
    path = str(origin.path or "")
    return {"img": pixels, "img_path": path, "img_id": 0, "scale_factor": (1.0, 1.0), **sizes}
