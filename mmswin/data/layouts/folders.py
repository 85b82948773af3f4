"""A folder of images for each class, perhaps inside folders for the splits."""

from collections import defaultdict
from collections.abc import Iterable

from mmswin.data import limits
from mmswin.data.dataset import UNSPLIT, Dataset, Sample
from mmswin.data.files import IMAGE_WORDS, Listing, common_folder, folded, split_named
from mmswin.data.findings import Fault, Findings
from mmswin.data.images import read_header
from mmswin.data.names import class_name
from mmswin.data.options import Layout, ReadOptions
from mmswin.data.scanning import scan
from mmswin.errors import DataError
from mmswin.wording import shown

_Groups = dict[str, list[str]]
_Labelled = dict[str, tuple[str, str]]  # each file's class and split


def read(listing: Listing, options: ReadOptions, findings: Findings) -> Dataset | None:
    given = options.image_dir
    images = listing.images_under(given, "--image-dir") if given else listing.images
    top = _subfolders(images, "")
    splits = {folder: split_named(_name(folder)) for folder in top}
    # A class may be called "train", but then it has no class folders of its own.
    is_split = any(splits[folder] and _subfolders(top[folder], folder) for folder in top)
    labelled: _Labelled = {}
    if is_split:
        for folder in filter(splits.get, top):
            labelled |= _labels(_subfolders(top[folder], folder, wrapped=False), splits[folder])
        labelled = _without_unsorted_tests(labelled)
    elif not all(splits.values()):
        labelled = _with_inner_splits(_labels(top, UNSPLIT))
    classes = sorted({name for name, _ in labelled.values()})  # as torchvision and mmpretrain sort
    if len(classes) < 2 or not IMAGE_WORDS.isdisjoint(map(folded, classes)):
        return None
    if len(classes) > limits.CLASSES:
        raise DataError(f"{shown(listing.root)} has more than {limits.CLASSES:,} class folders.")

    findings.decide("Layout", f"a folder for each class, in {shown(common_folder(top) or './')}")
    for file in images:
        if file not in labelled:
            findings.add(Fault.UNLABELLED, file, "it is in no class's folder")
    samples = [
        Sample(file, header, labelled[file][1], label=labelled[file][0])
        for file, header in scan(listing.root, labelled, read_header, findings).items()
    ]
    return Dataset(listing.root, Layout.FOLDERS, classes, samples, findings)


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
