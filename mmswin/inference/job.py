"""One image's predictions, picture and files."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmswin.inference.coco_results import CocoResults
from mmswin.inference.drawing import Canvas
from mmswin.inference.grid import Window
from mmswin.inference.merging import find_objects
from mmswin.inference.objects import detections_in
from mmswin.inference.output import write_json
from mmswin.inference.parts import png
from mmswin.inference.predictor import Predictor
from mmswin.inference.raster import Raster
from mmswin.inference.regions import label_rows, labels_in
from mmswin.runs.progress import Meter
from mmswin.wording import listed


class Job:
    """Each ``write_`` method writes files that begin with ``stem``, and returns a summary."""

    def __init__(self, predictor: Predictor, raster: Raster, stem: Path) -> None:
        self._predictor, self._raster, self._stem = predictor, raster, stem
        self._canvas = Canvas(raster, predictor.classes, predictor.palette)
        stem.parent.mkdir(parents=True, exist_ok=True)

    def write_objects(self, score_threshold: float, results: CocoResults) -> str:
        grid = self._raster.grid
        with self._looking() as look:
            found = find_objects(lambda tile: detections_in(look(tile), tile), grid)
        self._predictor.require_name(max((one.label for one in found), default=0))
        kept = [one for one in found if one.score > score_threshold]
        objects = [
            {
                **self._class(one.label),
                "score": round(one.score, 4),
                "box": [round(value, 2) for value in one.box],
                **({"mask": one.mask.as_coco(grid.size)} if one.mask else {}),
            }
            for one in kept
        ]
        self._write(self._canvas.objects(kept), objects=objects)
        results.add(self._raster.file, grid.size, found)
        counts = Counter(entry["class"] for entry in objects).most_common()
        return listed(f"{name} ({count})" for name, count in counts) or "nothing"

    def write_regions(self) -> str:
        predictor, grid, canvas = self._predictor, self._raster.grid, self._canvas
        threshold = getattr(predictor.model.decode_head, "threshold", None)
        label_type = np.dtype(np.uint8 if len(predictor.classes) <= 256 else np.uint16)
        counts = np.zeros(len(predictor.classes), np.int64)
        drawn = np.empty((len(canvas.rows), len(canvas.columns)), label_type)

        def segment(tile: Window) -> np.ndarray:
            labels = labels_in(look(tile), tile, threshold)
            predictor.require_name(int(labels.max()))
            return labels

        def rows() -> Iterator[bytes]:
            for index, row in enumerate(label_rows(segment, grid, label_type)):
                counts[:] += np.bincount(row, minlength=len(counts))
                first, after = np.searchsorted(canvas.rows, (index, index + 1))
                drawn[first:after] = row[canvas.columns]
                yield row.astype(label_type.newbyteorder(">")).tobytes()

        file = Path(f"{self._stem}.labels.png")
        with self._looking() as look:
            png.write_rows(file, rows(), grid.size, png.Form(8 * label_type.itemsize))
        largest_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
        regions = [{**self._class(label), "pixels": int(counts[label])} for label in largest_first]
        self._write(canvas.regions(drawn), labels=file.name, regions=regions)
        return listed(f"{one['class']} ({one['pixels'] / counts.sum():.1%})" for one in regions)

    def write_classes(self, count: int) -> str:
        with self._looking() as look:
            scores = look(next(self._raster.grid.tiles())).pred_score
        self._predictor.require_name(len(scores) - 1)
        best = scores.topk(min(count, len(scores)))
        top = list(zip(best.indices.tolist(), best.values.tolist(), strict=True))
        classes = [{**self._class(label), "score": round(score, 4)} for label, score in top]
        self._write(self._canvas.classes(top), classes=classes)
        return listed(f"{one['class']} ({one['score']:.1%})" for one in classes[:3])

    def _class(self, label: int) -> dict[str, Any]:
        return {"label": label, "class": self._predictor.classes[label]}

    @contextmanager
    def _looking(self) -> Iterator[Callable[[Window], Any]]:
        """What runs the model on a tile, and shows how far the tiles have come."""
        raster, meter, done, tiles = self._raster, Meter(), 0, self._raster.grid.tile_count

        def look(tile: Window) -> Any:
            nonlocal done
            sample = self._predictor(raster.read(tile), raster.file, raster.grid.scale)
            done += 1
            if tiles > 1:
                meter.update(min(done, tiles), f"and {done - tiles} on seams" * (done > tiles))
            return sample

        if tiles > 1:
            meter.start("Tiles", tiles)
        try:
            yield look
        finally:
            meter.stop()

    def _write(self, picture: Image.Image, **found: Any) -> None:
        grid = self._raster.grid
        record = {"image": str(self._raster.file), "height": grid.size[0], "width": grid.size[1]}
        if grid.scale is not None:
            record["tiles"] = {"side": grid.side, "overlap": grid.overlap, "scale": grid.scale}
        write_json(Path(f"{self._stem}.pred.json"), {**record, **found})
        picture.save(f"{self._stem}.pred.png", compress_level=3)
