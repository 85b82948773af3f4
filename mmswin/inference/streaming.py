"""From inputs to their results, in order and in bounded memory."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mmswin.errors import DataError
from mmswin.inference.drawing import canvas_pixels
from mmswin.inference.gaps import blank_output, outside_gaps
from mmswin.inference.grid import Window
from mmswin.inference.merging import find_objects
from mmswin.inference.options import PredictOptions
from mmswin.inference.predictor import Predictor, Prepared
from mmswin.inference.raster import Raster, open_raster
from mmswin.inference.regions import LabelMap
from mmswin.inference.result import Classification, Detections, Result, Segmentation, Subject
from mmswin.inference.sources import Input, frames_of
from mmswin.inference.tiling import Tiler
from mmswin.inference.video import Video
from mmswin.runs.progress import Meter
from mmswin.runs.trained import DETECTION, SEGMENTATION
from mmswin.wording import for_caller

Outcome = Result | DataError


class _Waiting(NamedTuple):
    """A tile, or an image in one tile, which may share a batch."""

    raster: Raster
    tile: Window
    prepared: Prepared | None  # None if it has no data at all
    gaps: np.ndarray | None


class Stream:
    """``score_thr`` replaces the options'."""

    def __init__(
        self,
        predictor: Predictor,
        options: PredictOptions,
        score_thr: float | None = None,
    ) -> None:
        self._predictor, self._top_k = predictor, options.top_k
        self._score_thr = options.score_thr if score_thr is None else score_thr
        self._tiler = Tiler(predictor, options)

    def outcomes(self, inputs: Iterable[Input]) -> Iterator[Outcome]:
        """A bad image gives its error, and the rest go on. A video gives each frame's outcome."""
        opened = (item for one in inputs for item in self._opened(one))
        for batch in self._predictor.batches(opened, lambda item: getattr(item, "prepared", None)):
            waiting = [item for item in batch if isinstance(item, _Waiting)]
            yield from self._run(waiting) if waiting else batch  # type: ignore[misc]

    def _opened(self, one: Input) -> Iterator[Outcome | _Waiting]:
        try:
            if one.is_video and one.origin.path:
                yield from self._frames(Video(one.origin.path), one.origin.name)
            else:
                yield self._open(one)
        except DataError as error:
            yield error

    def _frames(self, video: Video, name: str) -> Iterator[Result | _Waiting]:
        meter = Meter()
        meter.start("Frames", video.frame_count)
        try:
            for done, frame in enumerate(frames_of(video, name), start=1):
                yield self._open(frame)
                meter.update(done)
        finally:
            meter.stop()

    def _open(self, image: Input) -> Result | _Waiting:
        with open_raster(image, self._predictor.pipeline, self._tiler) as raster:
            if raster.grid.tile_count > 1:
                return self._tiled(raster)
            (tile,) = raster.grid.tiles()
            return self._waiting(raster, tile, self._score_thr)

    def _waiting(self, raster: Raster, tile: Window, score_thr: float = -math.inf) -> _Waiting:
        pixels, gaps = raster.read_with_gaps(tile)
        if gaps is not None and gaps.all():
            return _Waiting(raster, tile, None, gaps)
        given = pixels, tile, raster.origin, raster.grid.scale, score_thr
        return _Waiting(raster, tile, self._predictor.prepare(*given), gaps)

    def _outputs(self, batch: list[_Waiting]) -> list[Any]:
        predictor, prepared = self._predictor, [one.prepared for one in batch if one.prepared]
        if not prepared:
            return [blank_output(predictor, one.tile) for one in batch]
        pairs = zip(predictor.run(prepared), batch, strict=True)
        return [outside_gaps(output, predictor.task, one.tile, one.gaps) for output, one in pairs]

    def _run(self, batch: list[_Waiting]) -> list[Outcome]:
        try:
            outputs = self._outputs(batch)
        except DataError as error:
            return [error] if len(batch) == 1 else [self._run([one])[0] for one in batch]
        return [
            self._result(one.raster, lambda _, output=output: [output])  # type: ignore[misc]
            for one, output in zip(batch, outputs, strict=True)
        ]

    def _tiled(self, raster: Raster) -> Result:
        predictor, meter, tiles, done = self._predictor, Meter(), raster.grid.tile_count, 0

        def outputs(windows: Sequence[Window]) -> Iterator[Any]:
            nonlocal done
            waiting = (self._waiting(raster, tile) for tile in windows)
            batches = predictor.batches(waiting, lambda one: one.prepared)
            for output in itertools.chain.from_iterable(map(self._outputs, batches)):
                done += 1
                meter.update(min(done, tiles), f"and {done - tiles} on seams" * (done > tiles))
                yield output

        if raster.origin.frame is None:  # a video has a bar of its own
            meter.start("Tiles", tiles)
        try:
            return self._result(raster, outputs)
        finally:
            meter.stop()

    def _result(
        self, raster: Raster, outputs: Callable[[Sequence[Window]], Iterable[Any]]
    ) -> Result:
        """``outputs`` gives the model's for some windows of the image."""
        predictor, grid = self._predictor, raster.grid
        pixels = _canvas_of(raster) if raster.pixels is None else raster.pixels
        trained, notes = predictor.trained, tuple(map(for_caller, raster.notes))
        palette = trained.metainfo.get("palette")
        is_drawable = raster.pixels is None
        about = trained.classes, palette, notes, raster.place
        subject = Subject(raster.origin, grid, pixels, is_drawable, *about)
        if predictor.task == DETECTION:
            found = [one for one in find_objects(outputs, grid) if one.score > self._score_thr]
            return Detections(subject, found, predictor.draws_masks)
        if predictor.task == SEGMENTATION:
            return Segmentation(subject, LabelMap(outputs(list(grid.tiles())), grid))
        (scores,) = outputs([])
        labels = np.argsort(-scores, kind="stable")[: self._top_k]
        return Classification(subject, labels, scores[labels])


def _canvas_of(raster: Raster) -> np.ndarray:
    """Our reader's floats run from 0 to 255 too, and would take four times the memory."""

    def read(window: Window) -> np.ndarray:
        pixels = raster.read(window)
        return pixels if pixels.dtype == np.uint8 else pixels.clip(0, 255).astype(np.uint8)

    return canvas_pixels(read, raster.grid.size)
