"""What may be built from the config that a checkpoint carries, which may be anyone's.

The text is parsed, never run. Even plain values can do harm: mmengine imports and calls any dotted
``type``, and some layers evaluate a string or run the config at a path. So a part is taken only if
each type is one that a toolbox or mmswin registers, and each other string is a plain word.
"""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import accumulate
from typing import Any

from mmengine import registry

from mmswin.distributions import OPENMMLAB
from mmswin.settings import Settings, read_settings
from mmswin.wording import shown

_TRUSTED = ("mmswin", *OPENMMLAB)
_OWN_MODULES = {
    "mmdet": ("mmswin.det.htc", "mmswin.det.reppoints", "mmswin.det.tta"),
    "mmseg": ("mmswin.seg",),
    "mmpretrain": ("mmswin.data.imagenet",),
}
_REGISTRIES = (
    *("MODELS", "TASK_UTILS", "TRANSFORMS", "WEIGHT_INITIALIZERS"),
    *("DATASETS", "DATA_SAMPLERS", "METRICS", "EVALUATOR", "VISUALIZERS"),
)
# Looked up by name, outside any registry.
_OPERATORS = ("nms", "soft_nms", "RoIAlign", "RoIPool", "DeformRoIPoolPack")
_WORD = re.compile(r"[\w #+-]*")
# Of a data set or a metric: text that is only shown, or the path of something that is only read.
_FREE_TEXT = (
    *("metainfo", "classes", "data_root", "data_prefix", "ann_file", "img_suffix"),
    *("seg_map_suffix", "seg_prefix"),
)
# mmengine chooses a file's reader by its suffix, and those for pickles and YAML run code.
_ANNOTATIONS, _UNSAFE_FORMATS = (".json", ".txt", ".csv", ".odgt"), ("pkl", "pickle", "yaml", "yml")
_NOT_FOR_TESTING = ("init_cfg", "pretrained", "outfile_prefix", "output_dir", "format_only")
_NEEDS_RUNNING = object()


def parse(text: object) -> Settings:
    """A value that only running the text could give stays as a mark, which ``risk`` finds."""
    return read_settings(text, _NEEDS_RUNNING)


def risk(value: Any, scope: str) -> str | None:
    """The first thing in a part of a config that could run code, in words."""
    return next(_risks(value, scope, None, False), None)


def for_testing(value: Any) -> Any:
    """A copy that fetches no first weights and writes no file."""
    if isinstance(value, dict):
        kept = {k: for_testing(item) for k, item in value.items() if k not in _NOT_FOR_TESTING}
        if isinstance(kept.get("train_cfg"), dict) and "augments" in kept["train_cfg"]:
            del kept["train_cfg"]  # a classifier's Mixup and CutMix
        return kept
    return type(value)(map(for_testing, value)) if isinstance(value, list | tuple) else value


def _risks(value: Any, scope: str, key: Any, is_text: bool) -> Iterator[str]:
    if value is _NEEDS_RUNNING or key is _NEEDS_RUNNING:
        yield "a value that only running code could give"
    elif key in ("type", "_scope_") and value is not None:
        if not isinstance(value, str) or not (
            _is_known(value, scope) if key == "type" else value in (scope, *_TRUSTED)
        ):
            yield f"the type {shown(value)}, which neither {scope} nor mmswin registers"
    elif isinstance(value, dict):
        # Some layers let a config choose its keys, so a key's name alone proves nothing.
        built = value.get("type")
        holds_data = isinstance(built, str) and built in _data_types(scope)
        for name, item in value.items():
            is_own_text = holds_data and name in _FREE_TEXT
            yield from _risks(item, scope, name, is_own_text or (is_text and built is None))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _risks(item, scope, key, is_text)
    elif isinstance(value, bytes) or (key == "trust_remote_code" and value):
        yield f"{key}={shown(value)}"
    elif isinstance(value, str):
        is_plain_list = key != "ann_file" or not value or value.lower().endswith(_ANNOTATIONS)
        if not is_plain_list or not (is_text or _is_word(value)):
            yield f"{shown(key)}={shown(value)}, which could name code to run"


def _is_word(text: str) -> bool:
    return bool(_WORD.fullmatch(text)) and text not in _UNSAFE_FORMATS


def _data_types(scope: str) -> frozenset[str]:
    return _known_types(scope, False, ("DATASETS", "METRICS"))


def _is_known(name: str, scope: str) -> bool:
    """The other toolboxes' configs borrow mmpretrain's backbones, which are slow to import."""
    return name in _known_types(scope, name.startswith("mmpretrain."), _REGISTRIES)


@cache
def _known_types(scope: str, borrows: bool, registries: tuple[str, ...]) -> frozenset[str]:
    """Each spelling of each registered type: ``FPN``, ``mmdet.FPN``, ``mmdet.models.FPN``."""
    borrowed = ["mmpretrain.models"] * borrows
    for module in ("mmswin.registry", f"{scope}.registry", *_OWN_MODULES.get(scope, ()), *borrowed):
        import_module(module)
    known = set(_OPERATORS if "MODELS" in registries else ())
    for root in (getattr(registry, name) for name in registries):
        for each in (root, *root.children.values()):
            if each.scope in (scope, "mmswin", "mmengine"):
                each.import_from_location()
            for name, built in each.module_dict.items() if each.scope in (scope, *_TRUSTED) else ():
                path = getattr(built, "__module__", "").split(".")
                known |= {name, f"{each.scope}.{name}"}
                if path[0] in _TRUSTED:
                    known |= {f"{home}.{name}" for home in accumulate(path, "{}.{}".format)}
    return frozenset(known)
