"""What a model found in one image."""

import io
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmswin.errors import naming_keywords
from mmswin.inference import png, saving
from mmswin.inference.colours import class_colours
from mmswin.inference.drawing import Canvas, canvas_pixels
from mmswin.inference.grid import Grid
from mmswin.inference.maps import geotiff
from mmswin.inference.maps.place import Place
from mmswin.inference.objects import Detection
from mmswin.inference.regions import LabelMap
from mmswin.inference.sources import LABELS, Origin
from mmswin.wording import listed


class Subject(NamedTuple):
    """The image that a result is about, and the model's classes."""

    origin: Origin
    grid: Grid
    pixels: np.ndarray  # as the pipeline read them, unless ``is_drawable``
    is_drawable: bool  # of a scene that stayed on disk, only the ``canvas_pixels`` are kept
    classes: tuple[str, ...]
    palette: Any
    notes: tuple[str, ...]
    place: Place | None = None


class Result(ABC):
    """NumPy arrays in the pixels of the upright image. What the task does not give is None.

    Attributes:
        boxes: A detector's ``[N, 4]``, as x1, y1, x2, y2, best first.
        scores: ``[N]``, of those boxes or of a classifier's best classes.
        labels: ``[N]``, as places in ``classes``.
        masks: ``[N, height, width]`` booleans, if the detector draws masks.
        label_map: A segmentor's ``[height, width]``, as places in ``classes``. A pixel without
            data has the largest value of its type: 255, or 65,535 with over 255 classes.
        classes: The name of each label.
        size: The image's height and width.
        path: Its file, if it has one.
        frame: Its place in a video, from 0.
        notes: What was decided about it, such as its tiles.
    """

    boxes: np.ndarray | None = None
    scores: np.ndarray | None = None
    labels: np.ndarray | None = None
    masks: np.ndarray | None = None
    label_map: np.ndarray | None = None

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.classes, self.size, self.notes = subject.classes, subject.grid.size, subject.notes
        self.path, self.frame = subject.origin.path, subject.origin.frame

    def plot(self) -> Image.Image:
        """The result drawn on its image, with a longer side of 480 to 4,096 pixels."""
        pixels, colours = self._subject.pixels, class_colours(self.classes, self._subject.palette)
        if not self._subject.is_drawable:
            pixels = canvas_pixels(lambda window: self._subject.pixels[window.slices], self.size)
        return self._draw(Canvas(pixels, self.size, self.classes, colours))

    def save(self, folder: str | os.PathLike[str] = saving.DEFAULT_FOLDER) -> Path:
        """Write ``NAME.pred.png``, ``NAME.pred.json`` and any ``NAME.labels.png``.

        A georeferenced image also gives ``NAME.labels.tif`` or ``NAME.pred.geojson``.
        Only an earlier result of the same image is replaced. Returns the picture's path.
        """
        origin = self._subject.origin
        with naming_keywords(), saving.Outputs(Path(folder).expanduser(), origin) as outputs:
            outputs.record |= self.as_dict()
            self._save_more(outputs)
            with outputs.writing(saving.PICTURE) as file:
                self.plot().save(file, "PNG", compress_level=3)
        return outputs.path(saving.PICTURE)

    def as_dict(self) -> dict[str, Any]:
        """Plain values, as in ``NAME.pred.json``."""
        origin, grid = self._subject.origin, self._subject.grid
        record: dict[str, Any] = {"image": origin.path and str(origin.path)}
        if origin.time is not None:
            record |= {"frame": origin.frame, "time": round(origin.time, 4)}
        record |= {"height": self.size[0], "width": self.size[1]}
        if grid.scale is not None:
            record["tiles"] = {"side": grid.side, "overlap": grid.overlap, "scale": grid.scale}
        return record | self._findings()

    @abstractmethod
    def summary(self) -> str:
        """One line on what was found."""

    @abstractmethod
    def _findings(self) -> dict[str, Any]: ...

    @abstractmethod
    def _draw(self, canvas: Canvas) -> Image.Image: ...

    @abstractmethod
    def _save_more(self, outputs: saving.Outputs) -> None: ...

    def _save_features(self, outputs: saving.Outputs, objects: Sequence[Detection]) -> None:
        if (place := self._subject.place) and place.is_on_earth:
            from mmswin.inference.maps.geojson import write_objects  # which needs shapely

            with outputs.writing(saving.FEATURES) as file:
                write_objects(file, objects, self.classes, place)
            outputs.record["map"] = outputs.path(saving.FEATURES).name

    def _class(self, label: int) -> dict[str, Any]:
        return {"label": label, "class": self.classes[label]}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._subject.origin}: {self.summary()}>"

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        picture, file = self.plot(), io.BytesIO()
        picture.thumbnail((1280, 1280))
        picture.save(file, "PNG")
        return file.getvalue()


class Detections(Result):
    def __init__(self, subject: Subject, objects: Sequence[Detection], has_masks: bool) -> None:
        super().__init__(subject)
        self.objects, self._has_masks = objects, has_masks
        self.boxes = np.array([one.box for one in objects], np.float32).reshape(-1, 4)
        self.scores = np.array([one.score for one in objects], np.float32)
        self.labels = np.array([one.label for one in objects], np.int64)

    @cached_property
    def masks(self) -> np.ndarray | None:  # type: ignore[override]
        if not self._has_masks:
            return None
        masks = np.zeros((len(self.objects), *self.size), bool)
        for bitmap, one in zip(masks, self.objects, strict=True):
            for column, top, bottom in one.mask.runs.tolist() if one.mask else ():
                bitmap[top:bottom, column] = True
        return masks

    def above(self, score_thr: float) -> "Detections":
        """Without the objects at or below this score."""
        kept = [one for one in self.objects if one.score > score_thr]
        return Detections(self._subject, kept, self._has_masks)

    def summary(self) -> str:
        counts = Counter(self.classes[one.label] for one in self.objects).most_common()
        return listed(f"{name} ({count})" for name, count in counts) or "nothing"

    def _findings(self) -> dict[str, Any]:
        objects = [
            {
                **self._class(one.label),
                "score": round(one.score, 4),
                "box": [round(value, 2) for value in one.box],
                **({"mask": one.mask.as_coco(self.size)} if one.mask else {}),
            }
            for one in self.objects
        ]
        return {"objects": objects}

    def _draw(self, canvas: Canvas) -> Image.Image:
        return canvas.objects(self.objects)

    def _save_more(self, outputs: saving.Outputs) -> None:
        self._save_features(outputs, self.objects)


class Segmentation(Result):
    def __init__(self, subject: Subject, labels: LabelMap) -> None:
        super().__init__(subject)
        self._map = labels

    @cached_property
    def label_map(self) -> np.ndarray:  # type: ignore[override]
        return np.vstack(list(self._map.bands()))

    def summary(self) -> str:
        area = self.size[0] * self.size[1]
        seen = area - self._no_data
        shares = listed(f"{one['class']} ({one['pixels'] / seen:.1%})" for one in self._regions)
        if seen == area:
            return shares
        return f"{shares}, beside {self._no_data / area:.1%} without data" if seen else "no data"

    @property
    def _no_data(self) -> int:
        return self.size[0] * self.size[1] - sum(one["pixels"] for one in self._regions)

    @cached_property
    def _regions(self) -> list[dict[str, Any]]:
        counts = self._map.counts(len(self.classes))
        largest_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
        return [{**self._class(label), "pixels": int(counts[label])} for label in largest_first]

    def _findings(self) -> dict[str, Any]:
        return {"regions": self._regions} | ({"no_data": self._no_data} if self._no_data else {})

    def _draw(self, canvas: Canvas) -> Image.Image:
        return canvas.regions(self._map.sampled(canvas.rows, canvas.columns))

    def _save_more(self, outputs: saving.Outputs) -> None:
        with outputs.writing(LABELS) as file:
            png.write_grey(file, self._map.rows(), self.size, self._map.dtype)
        outputs.record["labels"] = outputs.path(LABELS).name
        if place := self._subject.place:
            colours = class_colours(self.classes, self._subject.palette)
            with outputs.writing(saving.LABELS_MAP) as file:
                geotiff.write_labels(file, self._map, place, self.classes, colours)
            outputs.record["map"] = outputs.path(saving.LABELS_MAP).name


class Classification(Result):
    def __init__(self, subject: Subject, labels: np.ndarray, scores: np.ndarray) -> None:
        super().__init__(subject)
        self.labels, self.scores = labels, scores
        self._best = list(zip(labels.tolist(), scores.tolist(), strict=True))

    def summary(self) -> str:
        best = (f"{self.classes[label]} ({score:.1%})" for label, score in self._best[:3])
        return listed(best) or "no data"

    def _findings(self) -> dict[str, Any]:
        classes = [{**self._class(label), "score": round(score, 4)} for label, score in self._best]
        return {"classes": classes}

    def _draw(self, canvas: Canvas) -> Image.Image:
        return canvas.classes(self._best)

    def _save_more(self, outputs: saving.Outputs) -> None:
        whole = [0, 0, self.size[1], self.size[0]]
        self._save_features(outputs, [Detection(*best, whole) for best in self._best[:1]])
