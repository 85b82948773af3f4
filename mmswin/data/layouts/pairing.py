"""Telling masks from images, and which belongs to which."""

import posixpath
import re
from collections import defaultdict
from functools import lru_cache

from mmswin.data import limits
from mmswin.data.dataset import UNSPLIT
from mmswin.data.files import (
    IMAGE_SUFFIXES,
    IMAGE_WORDS,
    MASK_WORDS,
    Listing,
    common_folder,
    folded,
    is_mask_folder,
    read_text,
    split_named,
    stem,
    words,
)
from mmswin.data.findings import Fault, Findings
from mmswin.data.options import ReadOptions
from mmswin.errors import ArgumentError, DataError
from mmswin.wording import listed, shown

_ROLE = "|".join(sorted(IMAGE_WORDS | MASK_WORDS))
_MASK_AFFIX = re.compile(r"^({0})[-_. ]|[-_. ]({0})$".format("|".join(sorted(MASK_WORDS))))
_ROLE_AFFIXES = re.compile(rf"^({_ROLE})([-_. ]|(?=\d))|([-_. ]({_ROLE}))+$")
_VOC_MASKS = "SegmentationClass"


def find_pairs(listing: Listing, options: ReadOptions, findings: Findings) -> dict[str, str]:
    """Each image's mask; empty if the files are not pairs."""
    images, masks = _images_and_masks(listing, options)
    suffix = folded(options.mask_suffix or "")
    pairs: dict[str, str] = {}
    # Whole names first: where image_1 and mask_1 both exist as images, the affixes mean nothing.
    for strip in (False, True):
        taken = set(pairs.values())
        groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, files in enumerate((images, masks)):
            for file in files:
                if file not in pairs and file not in taken:
                    name = folded(stem(file)).removesuffix(suffix if side else "")
                    groups[_ROLE_AFFIXES.sub("", name) if strip else name][side].append(file)
        for same_name in groups.values():
            pairs |= _match(*same_name)
    if 2 * len(pairs) < min(len(images), len(masks)) or not pairs:
        return {}

    taken = set(pairs.values())
    for mask in masks:
        if mask not in taken:
            findings.add(Fault.MISSING_IMAGE, mask, "this mask has no image of its name")
    if not is_voc(masks[0]):  # most of VOC's images are labelled for other tasks
        for image in images:
            if image not in pairs:
                findings.add(Fault.UNLABELLED, image, "it has no mask")
    return {image: pairs[image] for image in images if image in pairs}


def is_voc(mask: str) -> bool:
    return _VOC_MASKS in mask.split("/")


def _images_and_masks(listing: Listing, options: ReadOptions) -> tuple[list[str], list[str]]:
    files = listing.images
    given = listing.images_under(options.image_dir, "--image-dir") if options.image_dir else None
    start = len(common_folder(files))
    in_mask_folders = [file for file in files if is_mask_folder(posixpath.dirname(file[start:]))]
    if options.mask_dir:
        masks = listing.images_under(options.mask_dir, "--mask-dir")
    else:
        masks = [file for file in files if is_voc(file)] or in_mask_folders
    beside = options.mask_dir and options.mask_suffix
    unpaired = set(() if beside else masks).union(() if given or beside else in_mask_folders)
    if options.mask_suffix:
        suffix = folded(options.mask_suffix)
        masks = [file for file in masks or files if folded(stem(file)).endswith(suffix)]
        if not masks:
            raise ArgumentError(f"No file's name ends in --mask-suffix {shown(suffix)}.")
    elif not masks:
        masks = [file for file in files if _MASK_AFFIX.search(folded(stem(file)))]
    unpaired.update(
        masks,
        (file for file in files if "Segmentation" in file and is_voc(masks[0])) if masks else (),
    )
    return [file for file in given or files if file not in unpaired], masks


@lru_cache(maxsize=4096)
def _place(folder: str) -> tuple[str, ...]:
    """A folder without the words for its role: the same for images/train and train_masks."""
    roles = IMAGE_WORDS | MASK_WORDS | {"dir"}
    return tuple(sorted(split_named(word) or word for word in words(folder) if word not in roles))


def _match(images: list[str], masks: list[str]) -> dict[str, str]:
    """Among files of one name: by folder, else by split, else if one of each is left."""
    pairs: dict[str, str] = {}
    for key in (_place, split_named, None):
        groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        taken = set(pairs.values())
        for side, files in enumerate((images, masks)):
            for file in files:
                if file not in pairs and file not in taken:
                    groups[key(posixpath.dirname(file)) if key else None][side].append(file)
        for ours, theirs in groups.values():
            splits = {split_named(posixpath.dirname(file)) for file in (*ours, *theirs)} - {UNSPLIT}
            if ours and theirs and len(splits) <= 1:
                if len(ours) > 1 or len(theirs) > 1:
                    raise DataError(
                        f"There is no telling which of {listed(theirs)} belongs to which of "
                        f"{listed(ours)}. Choose with --image-dir, --mask-dir or --mask-suffix."
                    )
                pairs[ours[0]] = theirs[0]
    return pairs


def find_splits(listing: Listing, pairs: dict[str, str], findings: Findings) -> dict[str, str]:
    """Each image's split, by its folder or by lists like VOC's, which may leave it out."""
    splits = {
        image: split_named(posixpath.dirname(image)) or split_named(posixpath.dirname(mask))
        for image, mask in pairs.items()
    }
    lists = [
        file
        for file in listing.others
        if file.lower().endswith(".txt") and len(words(stem(file))) == 1 and split_named(stem(file))
    ]
    if any("ImageSets/" in file for file in lists):
        lists = [file for file in lists if "ImageSets/Segmentation/" in file]
    if any(splits.values()) or not lists:
        return splits

    by_name = defaultdict(list)
    for image in pairs:
        by_name[folded(stem(image))].append(image)
    listed_in: dict[str, str] = {}
    for file in lists:
        split = split_named(stem(file))
        for line in filter(
            str.strip, read_text(listing.root / file, limits.LIST_BYTES).splitlines()
        ):
            found = next(filter(None, map(by_name.get, _names_in(line))), [])
            if not found and split != "test":  # VOC's test labels are not public
                findings.add(Fault.MISSING_IMAGE, line.strip(), f"in {shown(file)}, but no pair")
            for image in found:
                if (first := listed_in.setdefault(image, split)) != split:
                    findings.add(
                        Fault.REPEATED_IMAGE, image, f"in {first} and {split}; {first} has it"
                    )
    findings.decide("Lists", f"{listed(lists)} name {len(listed_in):,} of {len(pairs):,} pairs")
    if "train" not in listed_in.values():
        return splits | listed_in
    return listed_in


def _names_in(line: str) -> list[str]:
    """A line is a name or a path, perhaps followed by its mask's."""
    texts = (line.strip(), line.split()[0])
    names = [folded(posixpath.basename(text.replace("\\", "/"))) for text in texts]
    return [stem(name) if name.endswith(IMAGE_SUFFIXES) else name for name in names]
