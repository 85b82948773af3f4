"""Telling masks from images: by flags, else by the names of folders and files, else by content."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Sequence
from pathlib import Path
from typing import NamedTuple

from mmswin.data.files import (
    IMAGE_WORDS,
    MASK_WORDS,
    Listing,
    common_folder,
    folded,
    is_mask_folder,
    split_named,
    spread,
    stem,
    words,
)
from mmswin.data.images import UnreadableError, read_header
from mmswin.data.layouts.mask_census import look_like_masks
from mmswin.data.options import Layout, ReadOptions
from mmswin.errors import ArgumentError
from mmswin.wording import shown

Affix = tuple[str, str]  # what stands before and after an image's name in its mask's
_MASK_AFFIX = re.compile(r"^({0})[-_. ]|[-_. ]({0})$".format("|".join(sorted(MASK_WORDS))))
_ALSO_CLASSES = {"mask", "label", "target"}
_LONGEST_AFFIX = 32
_SAMPLED = 200


class Sides(NamedTuple):
    images: list[str]
    masks: list[str]
    is_proven: bool  # that the masks are not one class among class folders


def find_sides(listing: Listing, options: ReadOptions) -> Sides | None:
    files = listing.images
    start = len(common_folder(files))
    in_folders = [file for file in files if is_mask_folder(posixpath.dirname(file[start:]))]
    masks = listing.under("mask_dir", files) if options.mask_dir else in_folders
    if options.mask_suffix:
        suffix = folded(options.mask_suffix)
        masks = [file for file in masks or files if folded(stem(file)).endswith(suffix)]
        if not masks:
            raise ArgumentError(f"No file's name ends in --mask-suffix {shown(suffix)}.")
    elif not masks or len(masks) == len(files):
        masks = [file for file in files if _MASK_AFFIX.search(folded(stem(file)))]
    is_beside = options.mask_dir and (options.mask_suffix or not in_folders)
    no_images = {*masks, *(() if options.image_dir or is_beside else in_folders)}
    images = [file for file in listing.under("image_dir", files) if file not in no_images]
    is_asked = options.layout in (Layout.MASKS, Layout.INSTANCES)
    if not masks or not images:
        return _by_content(listing, is_asked)
    if options.mask_dir or options.mask_suffix or is_asked:
        return Sides(images, masks, True)

    ours, theirs = folder_words(images), folder_words(masks)
    if not IMAGE_WORDS.isdisjoint(ours - theirs) or ours == theirs:
        return Sides(images, masks, True)
    if not look_like_masks(listing.root, masks):  # such as the photos in face_mask/
        return None
    is_plain = bool((theirs & MASK_WORDS) - _ALSO_CLASSES)
    return Sides(images, masks, is_plain or not look_like_masks(listing.root, images))


def are_alike(root: Path, sides: Sides) -> bool:
    """Whether the images are drawings too, of the same type, so that only a name says "mask"."""
    try:
        one, other = (read_header(root / files[0]) for files in (sides.images, sides.masks))
    except UnreadableError:
        return False
    is_one_type = (one.format, one.bands) == (other.format, other.bands)
    return is_one_type and look_like_masks(root, sides.images)


def folder_words(files: Collection[str]) -> set[str]:
    return {word for folder in set(map(posixpath.dirname, files)) for word in words(folder)}


def _by_content(listing: Listing, is_asked: bool) -> Sides | None:
    """Files whose names repeat or extend those of others, and that are no photographs."""
    files = listing.images
    names = Counter(folded(stem(file)) for file in files)
    repeated = [file for file in files if names[folded(stem(file))] > 1]
    groups = defaultdict(list)
    if affixes := find_affixes(files, names, least=0.15, are_apart=False):
        for file in files:
            if found := split_affix(folded(stem(file)), affixes, names):
                groups[found[1]].append(file)
    elif 2 * len(repeated) >= len(files):
        start = len(common_folder(files))
        for file in repeated:
            folders = [part for part in file[start:].split("/")[:-1] if not split_named(part)]
            groups["".join(folders[:1]), posixpath.splitext(file)[1].lower()].append(file)
    if len(groups) > 4:
        return None
    masks = {f for group in groups.values() if look_like_masks(listing.root, group) for f in group}
    images = [file for file in listing.under("image_dir", files) if file not in masks]
    if not masks or not images:
        return None
    is_proven = is_asked or (bool(affixes) and not look_like_masks(listing.root, images))
    return Sides(images, [file for file in files if file in masks], is_proven)


def find_affixes(
    masks: Sequence[str], names: Container[str], least: float = 0, are_apart: bool = True
) -> list[Affix]:
    """The ways in which a share of the masks' names extend ``names``, the shortest first."""
    # Neighbours too, since even steps could land on one kind of file every time.
    starts = spread(range(len(masks)), _SAMPLED // 5)
    sampled = {folded(stem(mask)) for at in starts for mask in masks[at : at + 5]}
    counts = Counter(_shortest_affix(name, names, are_apart) for name in sampled)
    del counts[None]
    least = max(
        least * len(sampled), max(counts.values(), default=0) / 20, min(2, len(sampled) - 1)
    )
    found = (affix for affix, count in counts.items() if affix and count >= least)
    return sorted(found, key=lambda affix: (len("".join(affix)), affix))


def _shortest_affix(name: str, names: Container[str], may_be_empty: bool) -> Affix | None:
    cuts = [
        at
        for at in range(len(name) + 1)
        if not (0 < at < len(name) and name[at - 1 : at + 1].isdigit())
    ]
    starts, ends = cuts[:_LONGEST_AFFIX], cuts[-_LONGEST_AFFIX:]
    spans = [
        (end - start, start, end) for start in starts for end in ends if name[start:end] in names
    ]
    spans = [span for span in spans if 0 < span[0] < len(name) + may_be_empty]
    if not spans:
        return None
    _, start, end = max(spans, key=lambda span: (span[0], -span[1]))
    return name[:start], name[end:]


def split_affix(name: str, affixes: list[Affix], names: Container[str]) -> tuple[str, Affix] | None:
    """The image's name inside a mask's, and what stands around it."""
    for before, after in affixes:
        inner = name[len(before) : len(name) - len(after)]
        if name.startswith(before) and name.endswith(after) and inner in names:
            return inner, (before, after)
    return None
