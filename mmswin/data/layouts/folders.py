"""A folder of images for each class, perhaps inside folders for the splits."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from mmswin.data import limits
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.files import (
    IMAGE_WORDS,
    Listing,
    common_folder,
    image_stem,
    split_named,
    stem,
    words,
)
from mmswin.data.findings import Fault, Findings
from mmswin.data.images import read_header
from mmswin.data.names import class_name
from mmswin.data.options import UNSPLIT, Layout, ReadOptions
from mmswin.data.scanning import scan
from mmswin.errors import DataError
from mmswin.wording import shown

# Beside these lie the plots of a training run.
_RUN_FILES = ("/args.yaml", "/opt.yaml")
_Groups = dict[str, list[str]]
_Labelled = dict[str, tuple[str, str]]  # each file's class and split


def read(
    listing: Listing, options: ReadOptions, findings: Findings, masks: Collection[str]
) -> Dataset | None:
    """``masks`` are the files that are known to be no images of a class."""
    runs = tuple(file.rpartition("/")[0] + "/" for file in listing.ending_in(*_RUN_FILES))
    left_out = {*masks, *(file for file in listing.images if file.startswith(runs))}
    images = [file for file in listing.under("image_dir", listing.images) if file not in left_out]
    top = _subfolders(images, "")
    splits = {folder: split_named(_name(folder)) for folder in top}
    # A class may be called "train", but then it has no folders of its own.
    is_split = any(splits[each] and _subfolders(top[each], each, wrapped=False) for each in top)
    given = listing.named.get("image_dir", {})
    if any(given.values()):
        top = {f"{each}/": [f for f in images if f.startswith(f"{each}/")] for each in given}
        splits, is_split = {each: listing.split_of(each) or "train" for each in top}, True
    labelled: _Labelled = {}
    if is_split:
        for folder in filter(splits.get, top):
            labelled |= _labels(_subfolders(top[folder], folder, wrapped=False), splits[folder])
        labelled = _without_unsorted_tests(labelled)
    elif not _are_splits(list(splits.values())):
        labelled = _with_inner_splits(_labels(top, UNSPLIT))
    classes = sorted({name for name, _ in labelled.values()})  # as torchvision and mmpretrain sort
    if len(classes) < 2 or (any(map(_is_role, classes)) and not options.layout):
        return None
    if len(classes) > limits.CLASSES:
        raise DataError(f"{shown(listing.root)} has more than {limits.CLASSES:,} class folders.")

    findings.decide("Layout", f"a folder for each class, in {shown(common_folder(top) or './')}")
    for file in images:
        if file not in labelled:
            findings.add(Fault.UNLABELLED, file, "it is in no class's folder")
    if 2 * len(beside := files_beside(listing)) > len(images):
        detail = (
            f"it and {len(beside) - 1:,} more have the names of images, and may be their labels"
        )
        findings.add(Fault.UNUSED_FILE, beside[0], detail)
    samples = [
        Sample(file, header, labelled[file][1], label=labelled[file][0])
        for file, header in scan(listing.root, labelled, read_header, findings).items()
    ]
    return Dataset(listing.root, Layout.FOLDERS, classes, samples, findings)


def files_beside(listing: Listing) -> list[str]:
    """The text files that have the name of an image."""
    files = listing.ending_in(".txt", ".xml", ".json")
    names = set(map(image_stem, listing.images)) if files else ()
    return [file for file in files if image_stem(stem(file)) in names]


def _are_splits(splits: list[str]) -> bool:
    """Of many classes, one may be "bullet train" and another "test tube"."""
    named = list(filter(None, splits))
    return len(named) == len(splits) or (len(set(named)) > 1 and 2 * len(named) >= len(splits))


def _is_role(name: str) -> bool:
    """Such as images, train_img or image_2."""
    own = {word for word in words(name) if not word.isdigit() and not split_named(word)}
    return bool(own) and own <= IMAGE_WORDS


def _subfolders(files: Iterable[str], parent: str, wrapped: bool = True) -> _Groups:
    """The files by subfolder of ``parent``, looking through folders that only wrap another.

    Without ``wrapped``, a lone folder of images counts too: a split may have just one class.
    """
    groups: _Groups = defaultdict(list)
    for file in files:
        if (end := file.find("/", len(parent))) >= 0:
            groups[file[: end + 1]].append(file)
    if len(groups) == 1:
        ((folder, inside),) = groups.items()
        deeper = _subfolders(inside, folder, wrapped)
        return deeper if deeper or wrapped else groups
    return groups


def _name(folder: str) -> str:
    return folder.rstrip("/").rpartition("/")[2]


def _labels(groups: _Groups, split: str) -> _Labelled:
    return {
        file: (class_name(_name(folder)), split) for folder in groups for file in groups[folder]
    }


def _without_unsorted_tests(labelled: _Labelled) -> _Labelled:
    """A competition's test images lie in one folder, such as test/unknown, that is no class."""
    tested = {name for name, split in labelled.values() if split == "test"}
    others = {name for name, split in labelled.values() if split != "test"}
    if len(tested) > 1 or not tested.isdisjoint(others):
        return labelled
    return {file: label for file, label in labelled.items() if label[1] != "test"}


def _with_inner_splits(labelled: _Labelled) -> _Labelled:
    """The splits may lie inside the classes, as in cat/train and cat/val."""
    inner = {}
    for file, (name, _) in labelled.items():
        folder = _name(file.rpartition("/")[0])
        if class_name(folder) == name or not (split := split_named(folder)):
            return labelled
        inner[file] = name, split
    return inner
