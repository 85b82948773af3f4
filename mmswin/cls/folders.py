"""Class folders that come without a split, as PatternNet's and EuroSAT's do."""

import hashlib
import math
from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset

from mmswin.errors import ArgumentError, DataError, require_choice
from mmswin.registry import DATASETS

_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")


@DATASETS.register_module()
class SplitFolders(BaseDataset):
    """One folder of images for each class, each cut into training and test images.

    Files are ordered by a hash of their names, so the split is the same on every machine, and a
    smaller ``percent`` takes a part of a larger one's images.

    Args:
        data_root: The folder that holds the class folders.
        split: ``'train'`` or ``'test'``.
        percent: How much of the split to use.
        test_percent: How much of each class is held out.
    """

    def __init__(
        self,
        data_root: str,
        split: str,
        percent: float = 100,
        test_percent: float = 20,
        **options: Any,
    ) -> None:
        require_choice("split", split, ("train", "test"))
        for name, value in (("percent", percent), ("test_percent", test_percent)):
            if not isinstance(value, int | float) or not 1 <= value <= 100:
                raise ArgumentError(f"{name} must be a percentage, from 1 to 100; got {value!r}.")
        self.split, self.percent, self.test_percent = split, percent, test_percent
        self._root = Path(data_root)
        super().__init__(data_root=data_root, metainfo={"classes": self._class_names()}, **options)

    def _class_names(self) -> list[str]:
        return list(_files_by_class(self._root))

    def load_data_list(self) -> list[dict[str, Any]]:
        samples, labels = [], {name: label for label, name in enumerate(self._metainfo["classes"])}
        for name, files in _files_by_class(self._root).items():
            if name not in labels:
                raise DataError(
                    f"{self._root / name} is not named like one of the data set's classes, such as "
                    f"{next(iter(labels))}. Move it away, or use your own classes: --data DIR."
                )
            held_out = math.ceil(len(files) * self.test_percent / 100)
            part = files[:held_out] if self.split == "test" else files[held_out:]
            used = part[: math.ceil(len(part) * self.percent / 100)]
            samples += [{"img_path": str(file), "gt_label": labels[name]} for file in used]
        return samples

    def get_cat_ids(self, idx: int) -> list[int]:
        return [self.get_data_info(idx)["gt_label"]]


def _files_by_class(root: Path) -> dict[str, list[Path]]:
    found = {}
    for folder in sorted(root.glob("[!.]*"), key=lambda each: each.name):
        files = [file for file in folder.glob("[!.]*") if file.suffix.lower() in _SUFFIXES]
        if files:
            found[folder.name] = sorted(files, key=_shuffling_key)
    if len(found) < 2:
        raise DataError(
            f"{root} must hold one folder of images for each class, and has {len(found)} such "
            "folders. Put the data set there, or name its folder with --cfg-options data_root=DIR."
        )
    return found


def _shuffling_key(file: Path) -> bytes:
    return hashlib.sha256(file.name.encode(errors="surrogateescape")).digest()
