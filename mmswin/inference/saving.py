"""Writing an image's results without replacing anything else.

``NAME.pred.json`` has a checksum of itself and of each file that was written with it. A name is
reused only if those still hold and the image is the same; else the next is ``NAME-2``.
"""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from mmswin.errors import ArgumentError, require_space
from mmswin.files import make_folder, replacing
from mmswin.inference.sources import LABELS, Origin

DEFAULT_FOLDER = Path("predictions")
RECORD, PICTURE, VIDEO, LINES = ".pred.json", ".pred.png", ".pred.mp4", ".pred.jsonl"
LABELS_MAP, FEATURES = ".labels.tif", ".pred.geojson"
_BESIDE_RECORD = (PICTURE, LABELS, LABELS_MAP, FEATURES, VIDEO, LINES)


class Outputs:
    """The files of one image or video. ``record`` is written last, on leaving ``with``."""

    def __init__(self, folder: Path, origin: Origin) -> None:
        self.record: dict[str, Any] = {}
        self._folder, self._checksums = folder, dict[str, str]()
        # Also those of an earlier result's files, such as another model's labels, which stay.
        self._earlier = {"image": identity(origin.path)} if origin.path else {}
        make_folder((folder / origin.name).parent, "--out")
        names = itertools.chain([origin.name], (f"{origin.name}-{n}" for n in itertools.count(2)))
        for self._name in names:
            if self._is_free_for(origin):
                break

    def path(self, suffix: str) -> Path:
        return self._folder / f"{self._name}{suffix}"

    @contextmanager
    def writing(self, suffix: str) -> Iterator[Path]:
        with writing_to(self._folder), replacing(self.path(suffix)) as file:
            yield file
        self._checksums[suffix] = checksum(self.path(suffix))

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, *_: object) -> None:
        """Also after a failure, so that the files that were written stay known as ours."""
        if self._checksums:
            checksums = self._earlier | self._checksums
            checksums[RECORD] = _checksum_of_record(self.record)
            with writing_to(self._folder):
                write_json(
                    self.path(RECORD), {**self.record, "checksums": dict(sorted(checksums.items()))}
                )

    def _is_free_for(self, origin: Origin) -> bool:
        taken = [each for each in (RECORD, *_BESIDE_RECORD) if os.path.lexists(self.path(each))]
        if not taken or origin.path is None:
            return not taken
        try:
            record = json.loads(self.path(RECORD).read_bytes())
            stored = record.pop("checksums")
            is_ours = (
                stored["image"] == identity(origin.path)
                and record.get("frame") == origin.frame
                and stored[RECORD] == _checksum_of_record(record)
                and all(stored[each] == checksum(self.path(each)) for each in taken[1:])
            )
        except (OSError, ValueError, LookupError, TypeError, AttributeError):  # someone else's
            return False
        if is_ours:
            self._earlier |= {each: stored[each] for each in taken}
        return is_ours


def identity(image: Path) -> str:
    """Stands for the whole path, which is the same from any folder, without showing it."""
    return hashlib.sha256(os.fsencode(os.path.realpath(image))).hexdigest()[:16]


def checksum(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        for block in iter(partial(stream.read, 2**20), b""):
            digest.update(block)
    return digest.hexdigest()[:16]


def _checksum_of_record(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()[:16]


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        require_space(error)
        raise ArgumentError(
            f"Cannot write {error.filename or out}: {error.strerror}. Choose another --out."
        ) from error


def write_json(file: Path, record: dict[str, Any]) -> None:
    with replacing(file) as partial:
        # A file name that is not UTF-8 becomes JSON's own escape for it.
        text = json.dumps(record, ensure_ascii=False, indent=1)
        partial.write_text(f"{text}\n", "utf-8", "backslashreplace")
