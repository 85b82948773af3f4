"""One COCO results file for all the images of a run."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from mmswin.inference.coco_ids import CocoIds
from mmswin.inference.grid import Size
from mmswin.inference.objects import Detection

RESULTS_FILE, INDEX_FILE = "results.coco.json", "results.ids.json"


class CocoResults:
    """Writes each image's objects as they come, so that memory does not grow with the run."""

    def __init__(self, stream: TextIO, ids: CocoIds) -> None:
        self._stream, self._ids, self._separator = stream, ids, "\n"
        self.images: list[dict[str, Any]] = []

    def add(self, image: Path, size: Size, found: Sequence[Detection]) -> None:
        if (image_id := self._ids.images.get(image)) is None:
            return
        height, width = size
        self.images.append(
            {"id": image_id, "file_name": str(image), "height": height, "width": width}
        )
        for one in found:
            left, top, right, bottom = one.box
            result: dict[str, Any] = {
                "image_id": image_id,
                "category_id": self._ids.categories[one.label],
                "bbox": [round(value, 3) for value in (left, top, right - left, bottom - top)],
                "score": round(one.score, 6),
            }
            if one.mask:
                result["segmentation"] = one.mask.as_coco(size)
            self._stream.write(self._separator + json.dumps(result))
            self._separator = ",\n"


@contextmanager
def coco_results(out: Path, ids: CocoIds, classes: Sequence[str]) -> Iterator[CocoResults]:
    """Also writes the images and categories that the ids stand for, even if the run is stopped."""
    with (out / RESULTS_FILE).open("w", encoding="ascii") as stream:
        stream.write("[")
        results = CocoResults(stream, ids)
        try:
            yield results
        finally:
            stream.write("\n]\n")
            named = [{"id": i, "name": n} for i, n in zip(ids.categories, classes, strict=True)]
            index = {"info": {}, "images": results.images, "categories": named, "annotations": []}
            (out / INDEX_FILE).write_text(json.dumps(index, indent=1) + "\n", encoding="ascii")
