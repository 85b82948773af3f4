"""Which mask belongs to which image. A set may have several kinds of mask for each."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from mmswin.data.files import (
    IMAGE_WORDS,
    MASK_WORDS,
    Listing,
    folded,
    place_of,
    split_named,
    stem,
    words,
)
from mmswin.data.findings import Fault, Findings
from mmswin.data.layouts.mask_files import Affix, Sides, find_affixes, folder_words, split_affix
from mmswin.data.options import UNSPLIT, ReadOptions
from mmswin.errors import DataError
from mmswin.wording import listed

_ROLE = "|".join(sorted(IMAGE_WORDS | MASK_WORDS))
# nnU-Net ends an image's name with its channel, and DRIVE with its split.
_ROLE_AFFIXES = re.compile(rf"^({_ROLE})([-_. ]|(?=\d))|([-_. ]({_ROLE}|0000|training|test|rgb))+$")
_INSTANCE_WORDS = {"instance", "instances", "instanceids", "inst", "object", "objects"}
_PICTURE_WORDS = {"visualization", "visualisation", "vis", "viz", "overlay", "preview"}
_COLOUR_WORDS = {"color", "colour", "colored", "coloured", "colorized", "rgb"}
_Files = tuple[list[str], list[str]]  # images and masks


class Series(NamedTuple):
    """One kind of mask."""

    pairs: dict[str, str]  # each image's mask
    words: frozenset[str]  # that its folders and names have, and the images' lack

    @property
    def is_instances(self) -> bool:
        return not self.words.isdisjoint(_INSTANCE_WORDS)

    def rank(self, wants_instances: bool) -> int:
        """Lower is better. Cityscapes, VOC and labelme2voc say by name what each kind is."""
        if not self.words.isdisjoint(_PICTURE_WORDS):
            return 5
        if self.is_instances:
            return -1 if wants_instances else 4
        if "labeltrainids" in self.words:
            return 0
        is_vocs = self.words in ({"segmentationclass"}, {"segmentation", "class", "png"})
        if is_vocs or "labelids" in self.words:
            return 1
        return 2 if self.words.isdisjoint(_COLOUR_WORDS) else 3


def find_series(listing: Listing, sides: Sides, options: ReadOptions) -> list[Series]:
    """Empty if the names of the two sides do not match."""
    # Whole names first: where image_1 and mask_1 both exist as images, the affixes mean nothing.
    by_name: dict[str, list[str]] = defaultdict(list)
    for image in sides.images:
        by_name[folded(stem(image))].append(image)
    bare: dict[str, list[str]] = defaultdict(list)
    for name, images in by_name.items():
        bare[_ROLE_AFFIXES.sub("", name)] += images
    by_name = {name: images for name, images in bare.items() if name} | by_name

    usual = [("", ""), ("", folded(options.mask_suffix or ""))]
    affixes = list(dict.fromkeys([*usual, *find_affixes(sides.masks, by_name)]))
    shared = folder_words(sides.images)
    kinds: dict[tuple[frozenset[str], Affix], dict[str, list[str]]] = defaultdict(
        lambda: defaultdict(list)
    )
    own_words = {
        folder: frozenset(
            word for word in words(folder) if word not in shared and not split_named(word)
        )
        for folder in set(map(posixpath.dirname, sides.masks))
    }
    for mask in sides.masks:
        name = folded(stem(mask))
        inner, affix = split_affix(name, affixes, by_name) or (
            _ROLE_AFFIXES.sub("", name),
            ("", "mask"),
        )
        if inner in by_name:
            kinds[own_words[posixpath.dirname(mask)], affix][inner].append(mask)
    found = []
    for (own, affix), masks in kinds.items():
        pairs: dict[str, str] = {}
        for name in masks:
            pairs |= _match(by_name[name], masks[name], listing)
        found += [Series(pairs, own.union(*map(words, affix)))] if pairs else []
    paired = {image for each in found for image in each.pairs}
    is_chance = found and 2 * len(paired) < min(len(sides.images), len(sides.masks) // len(found))
    return [] if is_chance else found


def choose(series: list[Series], wants_instances: bool = False) -> Series:
    """The best kind, joined with those that have other images, as another split's may."""
    largest = max(len(each.pairs) for each in series)

    def rank(each: Series) -> tuple[bool, int]:
        return 2 * len(each.pairs) < largest, each.rank(wants_instances)

    best, *others = sorted(series, key=rank)
    pairs = dict(best.pairs)
    for other in others:
        shared = next((image for image in other.pairs if image in pairs), None)
        if shared is None and other.is_instances == best.is_instances:
            pairs |= other.pairs
        elif shared and rank(other) == rank(best):
            raise DataError(
                f"There is no telling whether {listed([pairs[shared]])} or "
                f"{listed([other.pairs[shared]])} is the mask of {listed([shared])}. Choose with "
                "--mask-dir or --mask-suffix."
            )
    return Series(pairs, best.words)


def report_strays(
    listing: Listing, sides: Sides, series: list[Series], chosen: Series, findings: Findings
) -> None:
    used = set(chosen.pairs.values())
    paired = {mask for each in series for mask in each.pairs.values()}
    if spare := [each for each in series if used.isdisjoint(each.pairs.values())]:
        examples = listed((next(iter(each.pairs.values())) for each in spare), 3)
        findings.decide("Not read", f"masks like {examples} (--mask-dir, --mask-suffix)")
    kinds = {_kind(mask) for mask in used}
    other_kinds = {_kind(mask) for mask in paired - used} - kinds
    if "image_dir" in listing.named:  # which leaves out the other splits' masks too
        other_kinds |= set(map(_kind, sides.masks)) - kinds
    for mask in sides.masks:
        if mask not in paired and _kind(mask) not in other_kinds:
            findings.add(Fault.MISSING_IMAGE, mask, "this mask has no image of its name")
    if "segmentationclass" not in chosen.words:  # most of VOC's images are for other tasks
        for image in sides.images:
            if image not in chosen.pairs:
                findings.add(Fault.UNLABELLED, image, "it has no mask")


def _kind(mask: str) -> tuple[str, str]:
    return posixpath.dirname(mask), re.split(r"[0-9]", stem(mask))[-1]


def _match(images: list[str], masks: list[str], listing: Listing) -> dict[str, str]:
    """Among files of one name: by folder, else by split, else if one of each is left."""
    pairs: dict[str, str] = {}
    keys: list[Callable[[str], object]] = [
        lambda file: (listing.split_of(file), place_of(posixpath.dirname(file))),
        listing.split_of,
        lambda file: None,
    ]
    for key in keys:
        groups: dict[object, _Files] = defaultdict(lambda: ([], []))
        taken = set(pairs.values())
        for side, files in enumerate((images, masks)):
            for file in files:
                if file not in pairs and file not in taken:
                    groups[key(file)][side].append(file)
        for ours, theirs in groups.values():
            if ours and theirs and len({*map(listing.split_of, (*ours, *theirs))} - {UNSPLIT}) <= 1:
                named = [f for f in ours if not IMAGE_WORDS.isdisjoint(words(posixpath.dirname(f)))]
                ours = named or ours
                if len(ours) > 1 or len(theirs) > 1:
                    raise DataError(
                        f"There is no telling which of {listed(theirs)} belongs to which of "
                        f"{listed(ours)}. Choose with --image-dir, --mask-dir or --mask-suffix."
                    )
                pairs[ours[0]] = theirs[0]
    return pairs
