"""Running a model over image files, one after another."""

import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from mmswin.errors import ArgumentError, DataError
from mmswin.files import make_folder
from mmswin.inference.coco_ids import CocoIds, ids_from_config, ids_from_file
from mmswin.inference.coco_results import RESULTS_FILE, coco_results
from mmswin.inference.job import Job
from mmswin.inference.output import writing_to
from mmswin.inference.predictor import Predictor
from mmswin.inference.raster import open_raster
from mmswin.inference.tiling import TileOptions, Tiler


class Options(NamedTuple):
    score_threshold: float = 0.3
    top_k: int = 5
    tiles: TileOptions = TileOptions()
    annotations: Path | None = None  # for the ids of the COCO results


class Outcome(NamedTuple):
    picture: Path | None  # None if the image could not be used
    summary: str  # what was found, or what went wrong


def predict(
    predictor: Predictor,
    images: Mapping[Path, Path],
    out: Path,
    options: Options,
    say: Callable[[str], None] = lambda note: None,
) -> Iterator[Outcome]:
    """Write the results of ``find_images``'s images. ``say`` is told what was decided."""
    predictor.require_name(0)
    tiler = Tiler(predictor, options.tiles)
    ids = _coco_ids(predictor, list(images), options.annotations)
    make_folder(out, "--out")

    def write(image: Path, stem: Path) -> str:
        with open_raster(image, predictor.pipeline, tiler, out) as raster:
            for note in raster.notes:
                say(f"{image}: {note}")
            job = Job(predictor, raster, stem)
            if results:
                return job.write_objects(options.score_threshold, results)
            if predictor.scope == "mmseg":
                return job.write_regions()
            return job.write_classes(options.top_k)

    with writing_to(out), ExitStack() as stack:
        results = stack.enter_context(coco_results(out, ids, predictor.classes)) if ids else None
        for image, name in images.items():
            try:
                outcome = Outcome(out / f"{name}.pred.png", write(image, out / name))
            except DataError as error:
                if os.environ.get("MMSWIN_TRACEBACK"):
                    traceback.print_exception(error)
                outcome = Outcome(None, str(error))
            yield outcome
    if ids:
        say(f"COCO results: {out / RESULTS_FILE}, {ids.note}")


def _coco_ids(predictor: Predictor, images: Sequence[Path], file: Path | None) -> CocoIds | None:
    if predictor.scope != "mmdet":
        if file:
            raise ArgumentError("--annotations gives ids to a detector's results. Leave it out.")
        return None
    if file:
        return ids_from_file(file, images, predictor.classes)
    return ids_from_config(predictor.dataset, images, predictor.classes)
