"""The ids under which images and classes appear in COCO results."""

import itertools
import json
import operator
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from mmswin.data import limits
from mmswin.data.documents import read_text
from mmswin.data.files import composed
from mmswin.data.names import class_name
from mmswin.errors import DataError

Id = int | str
_UNUSED_BY_COCO = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


class CocoIds(NamedTuple):
    images: dict[Path, Id]  # an image without one is left out of the results
    categories: list[Id]  # by label
    note: str
    are_numbered: bool = False  # the images' ids stand for nothing, and may change


class _Listing(NamedTuple):
    images: list[tuple[PurePosixPath, Id]]
    categories: dict[str, Id]


def ids_from_file(file: Path, images: Sequence[Path], classes: Sequence[str]) -> CocoIds:
    """The ids of an annotation file, found by each image's path and each class's name."""
    listing = _read(file)
    if listing.categories.keys().isdisjoint(map(class_name, classes)):
        raise DataError(
            f"{file} has none of the model's classes, such as {classes[0]!r}, among its "
            "categories. Name another file with --annotations."
        )
    known = _by_path_ending(listing, images)
    if not known:
        raise DataError(
            f"{file} does not name these images, such as {images[0].name}, or names them twice. "
            "Name another file with --annotations."
        )
    note = f"with the ids of {file}"
    if left_out := [image for image in images if image not in known]:
        note += f", without {len(left_out)} images that have no id there, such as {left_out[0]}"
    return _with_categories(known, listing.categories, classes, note)


def ids_from_config(
    dataset: dict[str, Any], images: Sequence[Path], classes: Sequence[str], trained: Sequence[Id]
) -> CocoIds:
    """The test data's ids if these are its images. Other images are numbered from 1.

    ``trained`` are the category ids that the checkpoint recorded.
    """
    root = Path(dataset.get("data_root") or "")
    file = root / (dataset.get("ann_file") or "")
    listing = _Listing([], {})
    with suppress(DataError):  # not in COCO's format
        listing = _read(file) if os.path.isfile(file) else listing
    # By the whole path, since another folder's 0001.jpg is another image.
    folder = root / ((dataset.get("data_prefix") or {}).get("img") or "")
    names = {composed(image.name) for image in images}
    ids = {_identity(folder / name): id for name, id in listing.images if name.name in names}
    if all(_identity(image) in ids for image in images):
        known = {image: ids[_identity(image)] for image in images}
        return _with_categories(known, listing.categories, classes, f"with the ids of {file}")
    numbered: dict[Path, Id] = {image: number for number, image in enumerate(images, start=1)}
    if not trained and len(classes) == 80 and (classes[0], classes[-1]) == ("person", "toothbrush"):
        trained = [id for id in range(1, 91) if id not in _UNUSED_BY_COCO]
    categories, counted = listing.categories, f"the category ids of {file}"
    if len(trained) == len(classes):
        categories = dict(zip(map(class_name, classes), trained, strict=True))
        counted = "the training data's category ids"
    elif not categories:
        counted = "categories from 1"
    note = f"with images numbered from 1 and {counted} (--annotations FILE gives other ids)"
    ids_here = _with_categories(numbered, categories, classes, note)
    return ids_here._replace(are_numbered=True)


def _identity(image: Path) -> str:
    return composed(os.path.realpath(image))


def _with_categories(
    images: dict[Path, Id], categories: dict[str, Id], classes: Sequence[str], note: str
) -> CocoIds:
    classes = [class_name(name) for name in classes]
    taken = set(categories.values())
    unused = (number for number in itertools.count(1) if number not in taken)
    ids = [categories[name] if name in categories else next(unused) for name in classes]
    if categories and (missing := [name for name in classes if name not in categories]):
        note += f"; {len(missing)} classes that it lacks, such as {missing[0]!r}, have new ids"
    return CocoIds(images, ids, note)


def _by_path_ending(listing: _Listing, images: Sequence[Path]) -> dict[Path, Id]:
    """Pair each image with the entry whose path ends most like its own, if both are alone in it."""
    entries: dict[str, list[tuple[PurePosixPath, Id]]] = {}
    for entry in listing.images:
        entries.setdefault(entry[0].name, []).append(entry)
    claims: dict[Id, list[tuple[int, Path]]] = {}
    for image in images:
        ours = Path(composed(os.path.abspath(image))).parts[::-1]
        fits = [
            (sum(itertools.takewhile(bool, map(operator.eq, ours, name.parts[::-1]))), id)
            for name, id in entries.get(ours[0], [])
        ]
        if best := _sole_best(fits):
            claims.setdefault(best[1], []).append((best[0], image))
    return {best[1]: id for id, rivals in claims.items() if (best := _sole_best(rivals))}


def _sole_best(ranked: list[tuple[int, Any]]) -> tuple[int, Any] | None:
    top = max((rank for rank, _ in ranked), default=0)
    best = [entry for entry in ranked if entry[0] == top]
    return best[0] if len(best) == 1 else None


def _read(file: Path) -> _Listing:
    text = read_text(file, limits.JSON_BYTES)
    try:
        coco = json.loads(text)
        return _Listing(
            [
                (
                    PurePosixPath(composed(image["file_name"]).strip().replace("\\", "/")),
                    image["id"],
                )
                for image in coco["images"]
            ],
            {class_name(category["name"]): category["id"] for category in coco["categories"]},
        )
    except json.JSONDecodeError as error:
        raise DataError(f"{file} is not valid JSON: {error}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{file} is not a COCO annotation file: it needs images with id and file_name, and "
            "categories with id and name."
        ) from error
