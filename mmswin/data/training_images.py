"""What a checkpoint records of the images that it was trained on."""

import hashlib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from mmswin.data.images import Header, own_pixel_limit, read_header, read_pixels
from mmswin.data.scanning import decoding_threads
from mmswin.errors import DataError

KEY = "training_images"  # in a checkpoint's meta
MOST_FILES = 500_000  # more would hold up the start of a run for too long
_DIGITS = 16
_BLOCKS, _BLOCK_BYTES = 16, 2**16
_SAMPLED = 50
_DECODED_PIXELS = 10**9


@dataclass(frozen=True)
class TrainingImages:
    """The fields are a stored format: only add.

    Attributes:
        typical_size: The median image's height and width.
        count: How many there were; 0 if that is not known.
        digests: Of each file's bytes, and in a small set of its pixels too, so that an image is
            known under another name and in another lossless format. Empty if they are not known.
        has_pixel_digests: Whether the set was that small.
        keeps_config_reader: Whether the config's reader gave other pixels than mmswin's would.
        category_ids: A detector's COCO id for each label; empty if its data had none.
    """

    typical_size: tuple[int, int] | None = None
    count: int = 0
    digests: frozenset[str] = frozenset()
    has_pixel_digests: bool = False
    keeps_config_reader: bool = False
    category_ids: tuple[int | str, ...] = ()

    @classmethod
    def from_meta(cls, meta: Mapping[str, Any]) -> "TrainingImages | None":
        if not isinstance(stored := meta.get(KEY), Mapping):
            return None
        text, size = stored["digests"], stored["typical_size"]
        digests = frozenset(text[at : at + _DIGITS] for at in range(0, len(text), _DIGITS))
        known: Any = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        return cls(**known | {"typical_size": size and tuple(size), "digests": digests})

    def as_meta(self) -> dict[str, Any]:
        """Plain values, which any reader of checkpoints takes."""
        return {**vars(self), "digests": "".join(sorted(self.digests))}

    def among(self, files: Sequence[str], decode: bool = True) -> set[str]:
        """Those of the files that were trained on."""
        if not self.digests:
            return set()
        found = digests_of(files, decode and self.has_pixel_digests)
        return {file for file in files if not self.digests.isdisjoint(found[file])}


def sampled_headers(files: Sequence[str]) -> dict[str, Header]:
    """Those of some evenly spaced files."""
    headers = {}
    for file in files[:: math.ceil(len(files) / _SAMPLED) or 1]:
        with suppress(DataError):  # the run itself reports a bad file
            headers[file] = read_header(file)
    return headers


def typical_size(headers: Iterable[Header]) -> tuple[int, int] | None:
    sizes = sorted(((each.height, each.width) for each in headers), key=math.prod)
    return sizes[(len(sizes) - 1) // 2] if sizes else None


def is_quick_to_decode(count: int, size: tuple[int, int] | None) -> bool:
    return size is not None and count * math.prod(size) <= _DECODED_PIXELS


def digests_of(files: Sequence[str], decode: bool) -> dict[str, list[str]]:
    with own_pixel_limit(), ThreadPoolExecutor(decoding_threads()) as pool:
        return dict(zip(files, pool.map(partial(_digests, decode=decode), files), strict=True))


def _digests(path: str, decode: bool) -> list[str]:
    found = []
    with suppress(OSError, DataError):
        found.append(_digest_of_bytes(path))
        if decode:
            pixels = np.ascontiguousarray(read_pixels(path))
            found.append(_digest([str(pixels.shape).encode(), pixels.data]))
    return found


def _digest_of_bytes(path: str) -> str:
    """Of a large file, its size and a megabyte from all over it."""
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        blocks = [str(size).encode()]
        for start in range(0, size, max(_BLOCK_BYTES, math.ceil(size / _BLOCKS))):
            file.seek(start)
            blocks.append(file.read(_BLOCK_BYTES))
    return _digest(blocks)


def _digest(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:_DIGITS]
