"""Predicting files and videos into a folder."""

import json
import math
import os
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmswin.config import parts
from mmswin.errors import ArgumentError, DataError
from mmswin.files import make_folder
from mmswin.inference import saving
from mmswin.inference.coco_ids import CocoIds, ids_from_config, ids_from_file
from mmswin.inference.coco_results import CocoResults
from mmswin.inference.options import PredictOptions
from mmswin.inference.predictor import Predictor
from mmswin.inference.result import Detections, Result
from mmswin.inference.sources import AnyImage, Input, inputs_in
from mmswin.inference.streaming import Stream
from mmswin.inference.video import Video, write_video
from mmswin.runs.trained import DETECTION
from mmswin.wording import counted, say


class Saved(NamedTuple):
    files: list[Path]  # each image's picture, and each annotated video
    errors: list[str]  # why each of the others could not be used
    coco_results: Path | None


def list_inputs(sources: AnyImage | Iterable[AnyImage]) -> list[Input]:
    """Images and then videos. A file that is named twice counts once."""
    inputs: dict[object, Input] = {}
    for one in inputs_in(sources):
        inputs.setdefault(os.path.abspath(one.origin.path) if one.origin.path else id(one), one)
    return sorted(inputs.values(), key=lambda one: one.is_video)


def save_all(
    predictor: Predictor,
    inputs: Sequence[Input],
    out: Path,
    options: PredictOptions,
    annotations: Path | None,
) -> Saved:
    """Says a line for each input. One that cannot be used does not stop the rest."""
    images = [one for one in inputs if not one.is_video]
    stream = Stream(predictor, options)
    ids = _coco_ids(predictor, [one.origin.path for one in images if one.origin.path], annotations)
    make_folder(out, "--out")
    files: list[Path] = []
    errors: list[str] = []

    def report(outcome: tuple[Path, str] | DataError) -> None:
        count = f"[{len(files) + len(errors) + 1}/{len(inputs)}]"
        if isinstance(outcome, DataError):
            if os.environ.get("MMSWIN_TRACEBACK"):
                traceback.print_exception(outcome)
            errors.append(str(outcome))
            say(f"{count} {outcome}", err=True)
        else:
            files.append(outcome[0])
            say(f"{count} {outcome[0]}: {outcome[1]}")

    with saving.writing_to(out):
        coco = CocoResults(out, ids, predictor.trained.classes) if ids else None
        try:
            # COCO's metric needs the objects below the threshold too.
            for found in Stream(predictor, options, -math.inf).outcomes(images):
                if isinstance(found, Detections):
                    if coco:
                        coco.add(found)
                    found = found.above(options.score_thr)
                report(found if isinstance(found, DataError) else _save_image(found, out))
        finally:  # a run that is stopped keeps what it has
            coco_file = coco.write() if coco else None
        if ids:
            say(f"COCO results: {coco_file}, {ids.note}")
        for video in inputs[len(images) :]:
            try:
                report(_save_video(stream, video, out))
            except DataError as error:
                report(error)
    return Saved(files, errors, coco_file)


def _save_image(result: Result, out: Path) -> tuple[Path, str]:
    say_notes(result)
    return result.save(out), result.summary()


def _save_video(stream: Stream, one: Input, out: Path) -> tuple[Path, str]:
    """The frames before a damaged one are kept."""
    assert one.origin.path is not None
    rate, frames, errors = Video(one.origin.path).rate, 0, []
    with saving.Outputs(out, one.origin) as outputs:
        with outputs.writing(saving.LINES) as file, file.open("w") as lines:

            def pictures() -> Iterator[np.ndarray]:
                nonlocal frames
                for result in stream.outcomes([one]):
                    if isinstance(result, DataError):
                        if not frames:
                            raise result
                        errors.append(result)
                        return
                    if not frames:
                        say_notes(result)
                    frames += 1
                    print(json.dumps(result.as_dict()), file=lines)
                    yield np.asarray(result.plot())

            outputs.record["image"] = str(one.origin.path)
            with outputs.writing(saving.VIDEO) as video:
                write_video(video, pictures(), rate)
        outputs.record |= {"frames": frames, "fps": rate}
    if errors:
        raise DataError(f"{errors[0]} {outputs.path(saving.VIDEO)} has the first {frames:,}.")
    summary = (
        f"{counted(frames, 'frame')}, with a line for each in {outputs.path(saving.LINES).name}"
    )
    return outputs.path(saving.VIDEO), summary


def say_notes(result: Result, err: bool = False) -> None:
    for note in result.notes:
        say(f"{result.path or 'The image'}: {note}", err)


def _coco_ids(predictor: Predictor, images: Sequence[Path], file: Path | None) -> CocoIds | None:
    trained = predictor.trained
    if predictor.task != DETECTION or not images:
        if file:
            raise ArgumentError("--annotations gives ids to a detector's results. Leave it out.")
        return None
    if file:
        return ids_from_file(file, images, trained.classes)
    stored = trained.run.images.category_ids
    return ids_from_config(parts.test_dataset(trained.cfg), images, trained.classes, stored)
