"""Listing a data set's files, and what their names say."""

import hashlib
import os
import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from mmswin.data import limits
from mmswin.data.options import PATH_FLAGS, UNSPLIT, ReadOptions, flag
from mmswin.errors import ArgumentError, DataError
from mmswin.wording import listed, shown

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm"),
    *(".pbm", ".pnm", ".jpe", ".jp2", ".j2k", ".avif", ".tga"),
)
IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "leftimg8bit", "sat"}
MASK_WORDS = {
    *("mask", "masks", "label", "labels", "labelids", "ann", "anns", "annot", "annotation"),
    *("annotations", "gt", "gts", "gtfine", "groundtruth", "truth", "seg", "segs", "segmentation"),
    *("segmentations", "segmentationclass", "target", "targets", "trimap", "trimaps"),
    *("labeltrainids", "instanceids"),
}
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_GLUED = re.compile(
    "({0})({1})|({1})({0})".format(*map("|".join, (_SPLIT_WORDS, IMAGE_WORDS | MASK_WORDS)))
)
LISTS_FOLDER = "data_lists"  # in a work folder
_SKIPPED_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "work_dirs", LISTS_FOLDER)
# What `predict` and `attention` write, which may lie beside the images that they read.
_PREDICTIONS = (".pred.png", ".pred.json", ".pred.mp4", ".attention.png", "results.ids.json")
_PREDICTED_LABELS = (".labels.png", ".labels.tif")  # without a .pred.json, masks like any other
_Item = TypeVar("_Item")


@dataclass
class Listing:
    """The files under ``root``, by relative path with forward slashes, in natural order."""

    root: Path
    images: list[str]
    others: list[str]
    # By flag: the files and folders that it names, each with the split that it gives, if any.
    named: dict[str, dict[str, str]] = field(default_factory=dict)

    def follow(self, options: ReadOptions) -> None:
        """Find the paths of the flags. A lone training folder brings its other splits with it."""
        for name in PATH_FLAGS:
            paths = {self.inside(path, flag(name)): split for split, path in options.paths(name)}
            first = next(iter(paths), "")
            is_lone = name != "annotations" and list(paths.values()) == [UNSPLIT]
            if is_lone and split_named(first) == "train":
                paths |= dict.fromkeys(self._other_splits(first), UNSPLIT)
            if paths:
                self.named[name] = paths

    def _other_splits(self, folder: str) -> list[str]:
        depth, own = folder.count("/") + 1, _without_split(folder)
        folders = {posixpath.dirname(file) for file in (*self.images, *self.others)}
        starts = {"/".join(each.split("/")[:depth]) for each in folders}
        alike = (start for start in sorted(starts) if _without_split(start) == own)
        return [start for start in alike if split_named(start) in ("val", "test")]

    def under(self, name: str, files: list[str], required: bool = True) -> list[str]:
        """Those of the files that lie in a flag's folders; all, if the flag is not given."""
        if name not in self.named:
            return files
        prefixes = tuple(f"{folder}/".removeprefix("./") for folder in self.named[name])
        if (found := [file for file in files if file.startswith(prefixes)]) or not required:
            return found
        raise ArgumentError(f"{flag(name)} {shown(next(iter(self.named[name])))} holds no images.")

    def given_split(self, file: str) -> str:
        """The split that a flag gives to a file, or to the nearest folder around it."""
        while self.named and file:
            for paths in self.named.values():
                if split := paths.get(file):
                    return split
            file = posixpath.dirname(file)
        return UNSPLIT

    def split_of(self, file: str) -> str:
        return self.given_split(file) or split_named(file.rpartition("/")[0])

    def ending_in(self, *suffixes: str) -> list[str]:
        return [file for file in self.others if file.lower().endswith(suffixes)]

    def inside(self, path: str, flag: str) -> str:
        """The relative form of a flag's path, which may start at the root or the current folder."""
        for start in (self.root, Path()):
            found = Path(os.path.abspath(start / os.path.expanduser(path)))
            if found.exists() and found.is_relative_to(self.root):
                return found.relative_to(self.root).as_posix()
        raise ArgumentError(
            f"{flag} {shown(path)} does not exist inside {shown(self.root)}. The data folder must "
            "hold both the images and their labels."
        )

    def fingerprint(self) -> str:
        """Tells these images from others, wherever they have been moved."""
        paths = (os.path.join(self.root, file) for file in self.images)
        sizes = sorted(os.path.getsize(path) for path in paths if os.path.exists(path))
        names = sorted(composed(posixpath.basename(file)) for file in self.images)
        return hashlib.sha256(ascii([names, sizes]).encode()).hexdigest()[:16]


def list_files(folder: str | Path) -> Listing:
    """Follows links. Leaves out hidden files, other systems' litter and our own work folders."""
    root = Path(os.path.abspath(os.path.expanduser(folder)))
    if not root.is_dir():
        hint = "Name the data set's folder" + ", unpacked" * (
            root.suffix in (".zip", ".gz", ".tar")
        )
        raise ArgumentError(
            f"{shown(folder)} {'is no folder' if root.exists() else 'does not exist'}. {hint}."
        )
    listing = Listing(root, [], [])
    pending: list[tuple[str, tuple[str, ...]]] = [("", (os.path.realpath(root),))]
    while pending:
        prefix, ancestors = pending.pop()
        try:
            entries = list(os.scandir(root / prefix))
        except OSError as error:
            raise DataError(f"Cannot list {shown(root / prefix)}: {error.strerror}.") from error
        records = (entry.name for entry in entries if entry.name.endswith(".pred.json"))
        stems = [name.removesuffix(".pred.json") for name in records]
        skipped = {name + ending for name in stems for ending in _PREDICTED_LABELS}
        skipped.update(_SKIPPED_FOLDERS)
        for entry in entries:
            name = entry.name
            if name.startswith(".") or name in skipped or name.endswith(_PREDICTIONS):
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                target = os.path.realpath(entry.path)
                if target not in ancestors and not _is_work_folder(entry.path):
                    pending.append((f"{prefix}{name}/", (*ancestors, target)))
            elif entry.is_symlink() or entry.is_file():
                is_image = name.lower().endswith(IMAGE_SUFFIXES)
                (listing.images if is_image else listing.others).append(prefix + name)
        if len(listing.images) + len(listing.others) > limits.FILES:
            raise DataError(f"{shown(root)} has more than {limits.FILES:,} files, the limit.")
    listing.images.sort(key=natural_order)
    listing.others.sort(key=natural_order)
    return listing


def _is_work_folder(path: str) -> bool:
    return os.path.isdir(os.path.join(path, LISTS_FOLDER))


def natural_order(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2.png before 10.png."""
    parts = re.split(r"([0-9]{1,18})", folded(text))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def composed(text: str) -> str:
    """macOS stores an accent apart from its letter, and most programs do not."""
    return unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    return composed(text).casefold()


def stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def image_stem(path: str) -> str:
    """The form in which names are matched. ``C:\\a.JPG``, ``a.jpg`` and ``a`` are one."""
    name = folded(path.replace("\\", "/").rpartition("/")[2])
    return name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name


def words(name: str) -> list[str]:
    """Those of ``val_masks``, ``PedMasks``, ``train2017`` and ``trainannot`` come apart."""
    found: list[str] = []
    for whole in re.findall(r"[^\W_]+", composed(name)):
        is_known = whole.casefold() in IMAGE_WORDS | MASK_WORDS
        pieces = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D)|(?<=\D)(?=\d)"
        for word in map(str.casefold, [whole] if is_known else re.split(pieces, whole)):
            glued = _GLUED.fullmatch(word)
            found += filter(None, glued.groups()) if glued else [word]
    return found


def _without_split(path: str) -> list[str]:
    return ["" if word in _SPLIT_WORDS else word for word in words(path)]


@lru_cache(maxsize=4096)
def split_named(path: str) -> str:
    """The split that a path's last telling part names, like ``train2017`` or ``val_masks``."""
    for part in reversed(path.split("/")):
        named = {_SPLIT_WORDS.get(word) for word in words(part)}
        if len(named := named - {None}) == 1:
            return str(named.pop())
    return UNSPLIT


@lru_cache(maxsize=4096)
def is_mask_folder(folder: str) -> bool:
    """The last telling part decides: ``segmentation/images`` holds images."""
    for part in map(words, reversed(folder.split("/"))):
        if not (MASK_WORDS | IMAGE_WORDS).isdisjoint(part):
            return not MASK_WORDS.isdisjoint(part)
    return False


@lru_cache(maxsize=4096)
def place_of(folder: str) -> tuple[str, ...]:
    """A folder without the words for its role: the same for images/train and train_masks."""
    roles = IMAGE_WORDS | MASK_WORDS | {"dir", "txt", "xml", "xmls", "json", "jsons"}
    return tuple(sorted(split_named(word) or word for word in words(folder) if word not in roles))


def shared_start(left: Sequence[str], right: Sequence[str]) -> int:
    """How many parts two paths have in common before they part."""
    pairs = list(zip(left, right, strict=False))
    return next((index for index, (a, b) in enumerate(pairs) if a != b), len(pairs))


def spread(items: Sequence[_Item], count: int) -> Sequence[_Item]:
    """At most so many, evenly spaced."""
    return items[:: -(-len(items) // count) or 1]


def common_folder(files: Iterable[str]) -> str:
    """The folder that all the files lie under, with its slash; empty for the root."""
    shared = posixpath.commonpath({posixpath.dirname(file) for file in files} or {""})
    return f"{shared}/" if shared else ""


def where(files: Collection[str]) -> str:
    """The files' folders if they are few, or else the one that they all lie under."""
    folders = dict.fromkeys(f"{posixpath.dirname(file) or '.'}/" for file in files)
    return listed(folders) if 0 < len(folders) <= 3 else shown(common_folder(files) or "./")
