"""Which values a data set's masks hold, and whether compression has smeared them."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mmswin.data.files import spread
from mmswin.data.images import Header, UnreadableError, read_header, read_pixels
from mmswin.data.masks import Mask, as_colours, distances, read_mask, runs_in, strips, value_of
from mmswin.errors import DataError
from mmswin.wording import listed

MOST_VALUES = 1024  # kept for one mask; a photograph in its place would have 100,000
_PATCH = np.ones((5, 5), np.uint8)
_SMEAR = 24  # how far from its value compression may move a flat patch
_WHITE = 255


class Census(NamedTuple):
    """One mask's values, with how many pixels have each, and how many inside a flat patch."""

    header: Header
    values: Mask
    pixels: np.ndarray
    flat: np.ndarray

    def codes(self, by_colour: bool) -> np.ndarray:
        return as_colours(self.values) if by_colour else self.values.codes


def take_census(path: str) -> Census:
    header = read_header(path)
    mask = read_mask(path, header)
    parts = [_count(mask.codes, rows) for rows in strips(mask.codes)]
    codes, pixels, flat = (np.concatenate(column) for column in zip(*parts, strict=True))
    codes, which = np.unique(codes, return_inverse=True)
    pixels, flat = (np.bincount(which, each).astype(np.int64) for each in (pixels, flat))
    kept = np.sort(np.argsort(-pixels, kind="stable")[:MOST_VALUES])
    return Census(header, mask._replace(codes=codes[kept]), pixels[kept], flat[kept])


def _count(codes: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values of some rows, with their pixels and flat pixels."""
    distinct, which, lengths = runs_in(codes[rows])
    above = min(rows.start, len(_PATCH) // 2)
    around = codes[rows.start - above : rows.stop + len(_PATCH) // 2]
    plane = np.ascontiguousarray(around, np.float32)  # exact for 24 bits
    is_flat = (cv2.erode(plane, _PATCH) == cv2.dilate(plane, _PATCH))[above:][: len(codes[rows])]
    flat_runs = np.add.reduceat(is_flat.ravel(), lengths.cumsum() - lengths, dtype=np.int64)
    return distinct, np.bincount(which, lengths), np.bincount(which, flat_runs)


def look_like_masks(root: Path, files: Sequence[str]) -> bool:
    """Whether a few of the files have few values or flat areas, as no photograph has."""
    votes = []
    for file in spread(files, 5):
        with suppress(UnreadableError):
            header = read_header(root / file)
            pixels = read_pixels(root / file, header)
            pixels = pixels[:: 1 + header.height // 512, :: 1 + header.width // 512]
            _, counts = np.unique(pixels.reshape(-1, pixels.shape[2]), axis=0, return_counts=True)
            is_flat = (pixels[1:, 1:] == pixels[:-1, :-1]).all(-1)
            if header.format == "JPEG":  # whose smears are many values, of few pixels
                votes.append(np.sort(counts)[-8:].sum() > 0.7 * counts.sum())
            else:
                votes.append(
                    len(counts) <= 32 or (len(counts) <= MOST_VALUES and is_flat.mean() > 0.6)
                )
    return 2 * sum(votes) > len(votes)


def are_colours(masks: Collection[Census]) -> bool:
    """Palette indices are labels only while each stands for one colour in every file."""
    if any(mask.values.is_colour for mask in masks):
        return True
    meanings = {
        pair
        for mask in masks
        if mask.values.palette is not None
        for pair in zip(mask.codes(False).tolist(), mask.codes(True).tolist(), strict=True)
    }
    return len({index for index, _ in meanings}) < len(meanings)


def find_codes(
    masks: Collection[Census], by_colour: bool, named: Collection[int]
) -> tuple[list[int], bool]:
    """The codes that the labellers meant, and whether others are smeared around them."""
    pixels: Counter[int] = Counter()
    flat: Counter[int] = Counter()
    for mask in masks:
        codes = mask.codes(by_colour).tolist()
        for code, count, flat_count in zip(
            codes, mask.pixels.tolist(), mask.flat.tolist(), strict=True
        ):
            pixels[code] += count
            flat[code] += flat_count
    specks = sum(flat[code] * 100 < count for code, count in pixels.items())
    is_lossy = any(mask.header.format == "JPEG" for mask in masks)
    # Thin objects make specks too, but their ids are dense. Smears reach both ends of the scale.
    top = max(pixels.keys() - {_WHITE}, default=0)
    is_spread = by_colour or top > 2 * len(pixels) or _WHITE - _SMEAR < top < _WHITE
    is_smeared = specks and (is_lossy or (is_spread and specks >= max(8, 0.75 * len(pixels))))
    if not is_smeared or pixels.keys() <= {*named, 0, _WHITE}:
        return sorted(pixels), False
    return _peaks(pixels, flat, by_colour), True


def _peaks(pixels: Counter[int], flat: Counter[int], by_colour: bool) -> list[int]:
    """Ringing and blended edges are never flat, so the values of flat patches are the real ones."""
    peaks: list[int] = []
    too_close = False
    for code, count in flat.most_common(MOST_VALUES):
        if count < _PATCH.size:
            break
        apart = distances(np.array([code]), peaks, by_colour)[0] if peaks else np.array([255])
        if apart.min() > _SMEAR:
            peaks.append(code)
        elif (peak := peaks[apart.argmin()]) == 0 or apart.min() > 2:
            too_close |= count * 20 > flat[peak]
    if not by_colour:
        peaks = [0 if peak <= 3 else _WHITE if 252 <= peak < _WHITE else peak for peak in peaks]
        # Lines too thin to be flat still pile up at white, where their ringing is cut off.
        if pixels[_WHITE] > 2 * pixels[_WHITE - 1] and max(peaks, default=0) < _WHITE - 2 * _SMEAR:
            peaks.append(_WHITE)
    if too_close or len(peaks) < 2:
        common = [value_of(code, by_colour) for code, _ in pixels.most_common(8)]
        raise DataError(
            f"The masks have {len(pixels):,} values, mostly {listed(common, 8)}, that run into "
            "each other, as after JPEG compression or smooth resizing. Export them again as PNG. "
            "If each is a class, name it with --classes VALUE=NAME,... If these files are not "
            "masks, pass --mask-dir or --layout folders."
        )
    return sorted(peaks)
