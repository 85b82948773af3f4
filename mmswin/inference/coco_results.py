"""One COCO results file for all the images that are predicted into a folder."""

import itertools
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmswin.files import replacing
from mmswin.inference.coco_ids import CocoIds, Id
from mmswin.inference.result import Detections
from mmswin.inference.saving import checksum, identity, write_json

RESULTS_FILE, INDEX_FILE = "results.coco.json", "results.ids.json"


class CocoResults:
    """Keeps a run's objects on disk, so that memory does not grow with it, until ``write``."""

    def __init__(self, out: Path, ids: CocoIds, classes: Sequence[str]) -> None:
        self._out, self._ids = out, ids
        named = zip(ids.categories, classes, strict=True)
        self._categories = [{"id": id, "name": name} for id, name in named]
        self._images: list[dict[str, Any]] = []
        self._objects = tempfile.TemporaryFile("w+", dir=out)  # noqa: SIM115  (``write`` closes it)

    def add(self, result: Detections) -> None:
        if (path := result.path) is None or path not in self._ids.images:
            return
        for one in result.objects:
            left, top, right, bottom = one.box
            entry: dict[str, Any] = {
                "image_id": len(self._images),  # until the earlier runs' ids are known
                "category_id": self._ids.categories[one.label],
                "bbox": [round(value, 3) for value in (left, top, right - left, bottom - top)],
                "score": round(one.score, 6),
            }
            if one.mask:
                entry["segmentation"] = one.mask.as_coco(result.size)
            print(json.dumps(entry), file=self._objects)
        height, width = result.size
        image = {"file_name": str(path), "height": height, "width": width}
        self._images.append({"id": self._ids.images[path], **image, "identity": identity(path)})

    def write(self) -> Path:
        """Add to the folder's results. If their ids differ, the name is ``run2.results...``."""
        file, index, earlier, ids = next(self._targets())
        images = {image["id"]: image for image in earlier}
        images |= {id: {**image, "id": id} for id, image in zip(ids, self._images, strict=True)}
        with self._objects, replacing(file) as partial, partial.open("w") as stream:
            stream.write("[")
            for count, entry in enumerate(self._entries(file if earlier else None, ids)):
                stream.write(f"{',' * (count > 0)}\n{json.dumps(entry)}")
            stream.write("\n]\n")
        info = {"results_checksum": checksum(file)}
        listed = {"images": list(images.values()), "categories": self._categories}
        write_json(index, {"info": info, **listed, "annotations": []})
        return file

    def _targets(self) -> Iterator[tuple[Path, Path, list[dict[str, Any]], list[Id]]]:
        """The files that this run may join, with the images in them and its own images' ids."""
        for prefix in itertools.chain([""], (f"run{n}." for n in itertools.count(2))):
            file, index = (self._out / f"{prefix}{name}" for name in (RESULTS_FILE, INDEX_FILE))
            earlier = self._earlier_images(file, index)
            if earlier is not None and (ids := self._ids_beside(earlier)) is not None:
                yield file, index, earlier, ids

    def _earlier_images(self, file: Path, index: Path) -> list[dict[str, Any]] | None:
        """None if the files are not as a run with these classes left them."""
        if not (os.path.lexists(file) or os.path.lexists(index)):
            return []
        try:
            stored = json.loads(index.read_bytes())
            is_ours = stored["info"]["results_checksum"] == checksum(file)
            return (
                stored["images"] if is_ours and stored["categories"] == self._categories else None
            )
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def _ids_beside(self, earlier: list[dict[str, Any]]) -> list[Id] | None:
        """This run's image ids; None if one would stand for two images, or an image have two."""
        known = {image["identity"]: image["id"] for image in earlier}
        taken = set(known.values())
        unused = (number for number in itertools.count(1) if number not in taken)
        ids = []
        for image in self._images:
            before = known.get(image["identity"])
            if self._ids.are_numbered:
                ids.append(next(unused) if before is None else before)
            elif before == image["id"] or (before is None and image["id"] not in taken):
                ids.append(image["id"])
            else:
                return None
        return ids

    def _entries(self, earlier: Path | None, ids: list[Id]) -> Iterator[dict[str, Any]]:
        """An image that was predicted again keeps only its new objects."""
        if earlier:
            again = set(ids)
            with earlier.open() as lines:
                entries = (json.loads(line.rstrip(",\n")) for line in lines if line[0] == "{")
                yield from (entry for entry in entries if entry["image_id"] not in again)
        self._objects.seek(0)
        for entry in map(json.loads, self._objects):
            yield {**entry, "image_id": ids[entry["image_id"]]}
