"""Images with masks: ADE20K's and VOC's folders, and plain pairs."""

import re
from collections import Counter

from mmswin.data.dataset import Dataset, Sample
from mmswin.data.files import Listing, common_folder, stem
from mmswin.data.findings import Fault, Findings
from mmswin.data.images import Header, read_header
from mmswin.data.layouts.mask_census import take_census
from mmswin.data.layouts.mask_classes import Clues, decide_classes, parse_ignored
from mmswin.data.layouts.pairing import find_pairs, find_splits, is_voc
from mmswin.data.masks import IGNORED_LABEL
from mmswin.data.names import VOC_CLASSES, find_names, given_names
from mmswin.data.options import Layout, ReadOptions, WrongSizes
from mmswin.data.scanning import decoding_threads, scan
from mmswin.wording import shown

_ADE_NAME = re.compile(r"ADE_(train|val)_\d{8}")
_VOC_NAME = re.compile(r"20(0[789]|1[012])_\d{6}")


def read(
    listing: Listing, options: ReadOptions, findings: Findings, known: Clues | None = None
) -> Dataset | None:
    """``known`` is what a trained model expects, for masks that do not name their own classes."""
    pairs = find_pairs(listing, options, findings)
    if not pairs:
        return None
    folders = [shown(common_folder(files) or "./") for files in (pairs, pairs.values())]
    findings.decide("Layout", "images in {}, with masks in {}".format(*folders))
    splits = find_splits(listing, pairs, findings)
    headers = scan(listing.root, splits, read_header, findings)
    files = [pairs[image] for image in headers]
    masks = scan(listing.root, files, take_census, findings, threads=decoding_threads())

    dataset = Dataset(listing.root, Layout.MASKS, [], [], findings)
    for image, header in headers.items():
        if census := masks.get(mask := pairs[image]):
            turn = _fit(mask, census.header, header, options, findings)
            if turn is None:
                del masks[mask]
            else:
                sample = Sample(image, header, splits[image], mask=mask, mask_orientation=turn)
                dataset.samples.append(sample)
    if not masks:
        return dataset

    clues = _clues(listing, options, next(iter(masks)), known)
    dataset.classes, coding = decide_classes(masks, clues, findings)
    dataset.coding = coding
    for sample in dataset.samples:
        census = masks[str(sample.mask)]
        labels = coding.labels_of(census.codes(coding.by_colour), str(sample.mask))
        amounts: Counter[str] = Counter()
        for label, count in zip(labels.tolist(), census.pixels.tolist(), strict=True):
            if label != IGNORED_LABEL:
                amounts[dataset.classes[label]] += count
        sample.mask_pixels = amounts
    return dataset


def _fit(
    file: str, mask: Header, image: Header, options: ReadOptions, findings: Findings
) -> int | None:
    """The orientation that turns a mask onto its image; None if its shape is another."""

    def has_shape(width: int, height: int) -> bool:  # within the rounding of a resize
        slack = max(width, height, image.width, image.height)
        return abs(width * image.height - height * image.width) <= slack

    sizes = f"{mask.width}x{mask.height} pixels, and its image {image.width}x{image.height}"
    if (mask.width, mask.height) == (image.width, image.height):
        return 1
    is_unturned = image.orientation >= 5 and mask.orientation == 1
    if (
        is_unturned
        and not has_shape(mask.width, mask.height)
        and has_shape(mask.height, mask.width)
    ):
        findings.add(Fault.TURNED, file)
        return image.orientation
    if has_shape(mask.width, mask.height) or options.wrong_sizes == WrongSizes.RESCALE:
        findings.add(Fault.MASK_RESIZED, file, sizes)
        return 1
    findings.add(Fault.WRONG_SIZE, file, sizes)
    return None


def _clues(listing: Listing, options: ReadOptions, mask: str, known: Clues | None) -> Clues:
    convention = "ADE20K" if _ADE_NAME.match(stem(mask)) else "VOC" if is_voc(mask) else None
    clues = Clues()
    if options.classes:
        clues = Clues(given_names(options.classes, listing.root), "--classes")
    elif found := find_names(listing):
        clues = Clues(found[1], shown(found[0]))
        convention = "ADE20K" if "objectinfo150" in found[0].lower() else convention
    elif known:
        clues = known
    elif convention == "VOC" and _VOC_NAME.match(stem(mask)):
        clues = Clues(VOC_CLASSES, "VOC's list")
    elif convention == "ADE20K":
        clues = Clues({value: str(value) for value in range(1, 151)}, "ADE20K's numbers")
    ignored = clues.ignored if options.ignore is None else parse_ignored(options.ignore)
    return clues._replace(ignored=ignored, convention=convention)
