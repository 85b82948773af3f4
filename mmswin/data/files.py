"""Listing a data set's files, and what their names say."""

import hashlib
import json
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from mmswin.data import limits
from mmswin.data.dataset import UNSPLIT
from mmswin.errors import ArgumentError, DataError
from mmswin.wording import shown

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm"),
)
IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "leftimg8bit", "sat"}
MASK_WORDS = {
    *("mask", "masks", "label", "labels", "labelids", "ann", "anns", "annot", "annotation"),
    *("annotations", "gt", "gts", "gtfine", "groundtruth", "truth", "seg", "segs", "segmentation"),
    *("segmentations", "segmentationclass", "target", "targets", "trimap", "trimaps"),
}
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
LISTS_FOLDER = "data_lists"  # in a work folder
_SKIPPED_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "work_dirs", LISTS_FOLDER)
# What `predict` and `attention` write, which may lie beside the images that they read.
_PREDICTIONS = (".pred.png", ".pred.json", ".attention.png", "results.ids.json")
_PREDICTED_LABELS = ".labels.png"  # without its .pred.json, it is a mask like any other


@dataclass
class Listing:
    """The files under ``root``, by relative path with forward slashes, in natural order."""

    root: Path
    images: list[str]
    others: list[str]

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

    def images_under(self, folder: str, flag: str) -> list[str]:
        prefix = f"{self.inside(folder, flag)}/".removeprefix("./")
        if found := [file for file in self.images if file.startswith(prefix)]:
            return found
        raise ArgumentError(f"{flag} {shown(folder)} holds no images.")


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
        skipped = {name.removesuffix(".pred.json") + _PREDICTED_LABELS for name in records}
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


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", folded(name))


@lru_cache(maxsize=4096)
def split_named(path: str) -> str:
    """The split that a path's last telling part names, like ``train2017`` or ``val_masks``."""
    for part in reversed(path.split("/")):
        named = {_SPLIT_WORDS.get(word) for word in re.findall(r"[^\W\d_]+", folded(part))}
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


def common_folder(files: Iterable[str]) -> str:
    """The folder that all the files lie under, with its slash; empty for the root."""
    shared = posixpath.commonpath({posixpath.dirname(file) for file in files} or {""})
    return f"{shared}/" if shared else ""


def read_text(path: Path, limit: int) -> str:
    """A file in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        if (size := path.stat().st_size) > limit:
            raise DataError(f"{shown(path)} has {size:,} bytes, and the limit is {limit:,}.")
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise DataError(f"Cannot read {shown(path)}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise DataError(
            f"{shown(path)} is neither UTF-8 nor UTF-16, at byte {error.start:,}. Save it as UTF-8."
        ) from error
