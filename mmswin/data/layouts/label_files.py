"""What YOLO, VOC, LabelMe and DOTA share: a file of labels for each image."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from mmswin.data.dataset import Instance
from mmswin.data.files import (
    IMAGE_WORDS,
    Listing,
    image_stem,
    is_mask_folder,
    place_of,
    shared_start,
    spread,
    stem,
    where,
    words,
)
from mmswin.data.findings import Fault, Findings
from mmswin.data.images import UnreadableError
from mmswin.data.layouts.objects import Annotated, Size
from mmswin.data.layouts.split_lists import find_splits
from mmswin.data.options import Layout, ReadOptions
from mmswin.data.scanning import scan
from mmswin.errors import DataError
from mmswin.wording import listed, shown

_PREDICTED = re.compile(r"(^|/)runs/(detect|segment|obb|pose)/")  # by Ultralytics
_SAMPLED = 30  # files of each folder
# Whether a file is of a format; None if it is empty.
Test = Callable[[str], bool | None]


class Labels(NamedTuple):
    """What one file says."""

    instances: list[Instance]
    problems: list[tuple[Fault, str]]
    size: Size | None = None
    image: str = ""  # the name of its image, as it was when it was labelled


def find(listing: Listing, options: ReadOptions, suffix: str, test: Test) -> list[str]:
    """The label files of a format. Beside them lie READMEs and lists, so a file needs evidence.

    One that has an image's name counts if its folder's do, so that damage is reported.
    """
    files = listing.under("label_dir", listing.ending_in(suffix), required=False)
    files = files if options.label_dir else [file for file in files if not _PREDICTED.search(file)]
    if not files:
        return []
    names = {image_stem(image) for image in listing.images}

    def verdict(file: str) -> bool | None:
        with suppress(UnreadableError):
            return test(f"{listing.root}/{file}")
        return False

    folders: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for file in files:
        folders[posixpath.dirname(file)][image_stem(stem(file)) in names].append(file)
    found, empty = [], []
    for unnamed, named in folders.values():
        verdicts = {verdict(file) for file in spread(named or unnamed, _SAMPLED)}
        if verdicts == {None}:
            verdicts = {next((v for v in map(verdict, named or unnamed) if v is not None), None)}
        if True in verdicts or (named and options.layout):
            found += [*named, *filter(verdict, unnamed)]
        elif False not in verdicts:
            empty += named
    return found + empty if found else []


def read_all(
    listing: Listing,
    layout: Layout,
    files: list[str],
    parse: Callable[[str], Labels],
    findings: Findings,
) -> tuple[dict[str, str], dict[str, Labels]]:
    """Each image's label file, and what those that can be read say."""
    contents = scan(listing.root, files, parse, findings)
    pairs = _pair(listing, files, contents, findings)
    places = f"in {where(pairs.values() or files)}, with images in {where(pairs)}"
    findings.decide("Layout", f"{layout.description} {places}")
    for file in pairs.values():
        for fault, detail in contents[file].problems if file in contents else ():
            findings.add(fault, file, detail)
    return pairs, contents


def read_annotated(
    listing: Listing,
    layout: Layout,
    files: list[str],
    parse: Callable[[str], Labels],
    findings: Findings,
) -> list[Annotated]:
    """For the formats in which an image without a file has not been labelled."""
    pairs, contents = read_all(listing, layout, files, parse, findings)
    report_unlabelled(listing, pairs, findings)
    return [
        Annotated(image, split, labels.instances, labels.size)
        for image, split in find_splits(listing, pairs, "Main", findings).items()
        if (labels := contents.get(pairs[image]))
    ]


def report_unlabelled(listing: Listing, pairs: Mapping[str, str], findings: Findings) -> None:
    """Files with the name of a labelled image are its masks, previews or originals."""
    names, folders = set(map(image_stem, pairs)), set(map(posixpath.dirname, pairs))
    for image in listing.under("image_dir", listing.images):
        is_copy = image_stem(image) in names and posixpath.dirname(image) not in folders
        if image not in pairs and not is_copy:
            findings.add(Fault.UNLABELLED, image, "it has no label file")


def _pair(
    listing: Listing, files: list[str], contents: Mapping[str, Labels], findings: Findings
) -> dict[str, str]:
    """By a file's own name, since the one inside goes stale when both are renamed."""
    by_name, by_place = defaultdict(list), defaultdict(list)
    for image in listing.under("image_dir", listing.images):
        name, folder = image_stem(image), posixpath.dirname(image)
        by_name[name].append(image)
        if not is_mask_folder(folder):  # a short cut, where thousands of folders share few names
            by_place[name, place_of(folder)].append(image)
    elsewhere = set(map(image_stem, listing.images)) if "image_dir" in listing.named else set()
    claims: dict[str, list[str]] = defaultdict(list)
    lost = []
    for file in files:
        name, stated = image_stem(stem(file)), contents[file].image if file in contents else ""
        split = listing.split_of(file)
        place = place_of(posixpath.dirname(file))
        found = (
            by_place.get((name, place)) or by_name.get(name) or by_name.get(image_stem(stated), [])
        )
        if found := [each for each in found if not split or listing.split_of(each) in ("", split)]:
            rank = partial(_fit, file=file, stated=stated)
            claims[_best(found, rank, file, "--image-dir")].append(file)
        elif name not in elsewhere:
            lost.append(file)

    pairs = _settle(claims, findings)
    _report_lost(listing, lost, pairs, findings)
    return {image: pairs[image] for image in listing.images if image in pairs}


def _settle(claims: Mapping[str, list[str]], findings: Findings) -> dict[str, str]:
    """Each image's best file. A folder that mostly loses is an old copy, and is left out whole."""
    pairs = {
        image: _best(files, partial(_fit, image), image, "--label-dir")
        for image, files in claims.items()
    }
    beaten = [file for image, files in claims.items() for file in files if file != pairs[image]]
    wins, losses = (Counter(map(posixpath.dirname, files)) for files in (pairs.values(), beaten))
    copies = {folder for folder in losses if losses[folder] > wins[folder]}
    for folder in sorted(copies):
        findings.add(Fault.UNUSED_FILE, f"{folder or '.'}/", "other labels lie nearer its images")
    for file in beaten:
        if posixpath.dirname(file) not in copies:
            findings.add(Fault.MISSING_IMAGE, file, "the only image of its name has other labels")
    return {image: file for image, file in pairs.items() if posixpath.dirname(file) not in copies}


def _report_lost(
    listing: Listing, lost: list[str], pairs: Mapping[str, str], findings: Findings
) -> None:
    """Labels without images are an error, unless they fill a folder outside train and val."""
    used = set(map(posixpath.dirname, pairs.values()))
    spare: Counter[str] = Counter()
    for file in lost:
        if (
            not pairs
            or posixpath.dirname(file) in used
            or listing.split_of(file) in ("train", "val")
        ):
            findings.add(Fault.MISSING_IMAGE, file, "these labels have no image of their name")
        else:
            spare[posixpath.dirname(file)] += 1
    for folder, count in spare.items():
        findings.add(Fault.UNUSED_FILE, f"{folder or '.'}/", f"{count:,} files without images")


def _fit(image: str, file: str, stated: str = "") -> tuple[int, ...]:
    """How well an image and a label file of one name lie together."""
    ours, theirs = posixpath.dirname(image), posixpath.dirname(file)
    has_one_name = image_stem(image) == image_stem(stem(file))
    return (
        has_one_name,
        ours == theirs,
        not is_mask_folder(ours),
        place_of(ours) == place_of(theirs),
        shared_start(ours.split("/"), theirs.split("/")),
        len(set(place_of(ours)) & set(place_of(theirs))),
        not IMAGE_WORDS.isdisjoint(words(ours)),
        posixpath.basename(image) in (stem(file), stated.replace("\\", "/").rpartition("/")[2]),
    )


def _best(files: list[str], rank: Callable[[str], tuple[int, ...]], owner: str, flag: str) -> str:
    if len(files) == 1:
        return files[0]
    top = max(map(rank, files))
    first, *tied = (file for file in files if rank(file) == top)
    if tied:
        raise DataError(
            f"{shown(owner)} could belong with any of {listed([first, *tied])}. Name the right "
            f"folder with {flag}, or remove the others."
        )
    return first
