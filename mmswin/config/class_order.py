"""mmdet numbers classes in each COCO file's own order, whatever order a config names them in."""

import os
from collections.abc import Iterator
from typing import Any

import msgspec

from mmswin.errors import DataError
from mmswin.settings import kind, nested_dicts
from mmswin.wording import listed, shown


class _Categories(msgspec.Struct):
    categories: list[dict[str, Any]]


def require_one_order(cfg: Any, split: str) -> None:
    """Refuse a split in which a class would get another label than its name's, or training's."""
    trained = next(_orders(cfg, "train"), None) if split != "train" else None
    for file, order, classes in _orders(cfg, split):
        source, meant = (shown(trained[0]), trained[1]) if trained else ("the config", classes)
        meant = meant if trained is None or trained[2] == classes else classes
        for label, name in enumerate(order):
            if label >= len(meant) or meant[label] != name:
                raise DataError(
                    f"mmdet would give {shown(name)} the label {label} in the {split} data, as "
                    f"{shown(file)} lists its categories as {listed(order, 8)}; but {source} has "
                    f"{listed(meant, 8)}. Pass --data DIR, which matches classes by name, or put "
                    "metainfo.classes and every file's categories in one order."
                )


def _orders(cfg: Any, split: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each file, the order in which it has the config's classes, and the config's own."""
    for dataset in nested_dicts(cfg.get(f"{split}_dataloader")):
        classes = (dataset.get("metainfo") or {}).get("classes")
        if kind(dataset) == "CocoDataset" and isinstance(classes, list | tuple):
            file = os.path.join(dataset.get("data_root") or "", dataset.get("ann_file") or "")
            try:
                with open(file, "rb") as text:
                    found = msgspec.json.decode(text.read(), type=_Categories).categories
            except (OSError, RecursionError, msgspec.MsgspecError):
                continue  # the run itself reports a bad file
            names = (category.get("name") for category in found)
            yield file, [str(name) for name in names if name in classes], list(classes)
