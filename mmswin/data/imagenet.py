"""ImageNet's classes as WordNet ids, and ImageNet-22K labelled as the Swin authors label it."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from mmswin.cls import SplitFolders
from mmswin.errors import SetupError
from mmswin.registry import DATASETS

# The authors began with Google's sorted list of 21,843 classes. These two have no images, and the
# last two classes took their labels. Sorted folders would be off by one from the first of them.
_REUSED_LABELS = (9205, 15027)


def _sorted_ids(subset: str) -> list[str]:
    try:
        from timm.data import ImageNetInfo
    except ImportError as error:
        raise SetupError(
            "This config needs ImageNet's class lists, which come with timm: `pip install timm`."
        ) from error
    return list(ImageNetInfo(subset).label_names())


@cache
def ids_1k() -> tuple[str, ...]:
    return tuple(_sorted_ids("imagenet-1k"))


@cache
def ids_22k() -> tuple[str, ...]:
    """The 21,841 classes, in the order of the authors' heads."""
    *ids, second_last, last = _sorted_ids("imagenet-22k")
    for label, moved in zip(_REUSED_LABELS, (second_last, last), strict=True):
        ids.insert(label, moved)
    return tuple(ids)


def names_1k() -> tuple[str, ...]:
    from mmpretrain.datasets.categories import IMAGENET_CATEGORIES

    return IMAGENET_CATEGORIES


def as_ids(names: Sequence[str]) -> Sequence[str]:
    """WordNet ids for ImageNet-1K's classes, known by their first synonyms. Other names stay."""
    if len(names) != 1000 or is_id(names[0]):
        return names
    ours, theirs = ([name.split(",")[0].lower() for name in each] for each in (names, names_1k()))
    return ids_1k() if ours == theirs else names


def is_id(name: str) -> bool:
    return bool(re.fullmatch(r"n\d{8}", name))


@DATASETS.register_module()
class ImageNet22K(SplitFolders):
    """Folders named by WordNet id. A later release, which lacks some classes, keeps the labels."""

    def __init__(self, data_root: str, split: str, test_percent: float = 1, **options: Any) -> None:
        super().__init__(data_root, split, test_percent=test_percent, **options)

    def _class_names(self) -> list[str]:
        return list(ids_22k())
