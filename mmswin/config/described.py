"""A config from the text that a checkpoint carries, which may be anyone's.

The text is parsed, never run. Even plain values can do harm: mmengine imports and calls any dotted
``type``, and some layers evaluate a string or run the config at a path. So a part is taken only if
each type is one that a toolbox or mmswin registers, and each other string is a plain word.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from itertools import accumulate
from typing import Any

from mmengine import registry
from mmengine.config import Config

from mmswin.config import parts, toolboxes
from mmswin.config.text import ReadableConfig
from mmswin.errors import CheckpointError
from mmswin.settings import Settings, read_settings
from mmswin.wording import shown

WITHHELD = "withheld"  # the key that says why a part which predicting can do without is absent
NO_DATA = "mmengine.dataset.BaseDataset"  # the type of a data set that only holds a pipeline
ASK_FOR_CONFIG = "If you trust its config, name that with --config FILE."

_TRUSTED = ("mmengine", "mmcv", "mmswin", *toolboxes.EXTRAS)
_OWN_MODULES = {
    "mmdet": ("mmswin.det.htc", "mmswin.det.reppoints", "mmswin.det.tta"),
    "mmseg": ("mmswin.seg",),
    "mmpretrain": ("mmswin.data.imagenet",),
}
_REGISTRIES = (
    *("MODELS", "TASK_UTILS", "TRANSFORMS", "WEIGHT_INITIALIZERS"),
    *("DATASETS", "DATA_SAMPLERS", "METRICS", "EVALUATOR"),
)
# Looked up by name, outside any registry.
_OPERATORS = ("nms", "soft_nms", "RoIAlign", "RoIPool", "DeformRoIPoolPack")
_WORD = re.compile(r"[\w #+-]*")
# Text that is only shown, or the path of something that is only read.
_FREE_TEXT = (
    *("metainfo", "classes", "data_root", "data_prefix", "ann_file", "img_suffix"),
    *("seg_map_suffix", "seg_prefix"),
)
_NOT_FOR_TESTING = ("init_cfg", "pretrained", "outfile_prefix", "output_dir", "format_only")
_LOADER_SETTINGS = ("batch_size", "num_workers", "sampler", "dataset")
_NEEDS_RUNNING = object()


def described_config(meta: Mapping[str, Any], name: str) -> ReadableConfig | None:
    """What builds and tests the model of the checkpoint ``name``; None if it has no config."""
    saved = read_settings(meta.get("cfg"), _NEEDS_RUNNING)
    if not isinstance(saved.get("model"), dict):
        return None
    scope = saved.get("default_scope")
    if not isinstance(scope, str) or scope not in toolboxes.EXTRAS:
        raise CheckpointError(
            f"{name} is no model of {', '.join(toolboxes.EXTRAS)}. {ASK_FOR_CONFIG}"
        )
    toolboxes.require(scope)
    settings = {
        "default_scope": scope,
        "test_cfg": {"type": "TestLoop"},
        **_checked_parts(saved, scope, name),
    }
    # These are compared and shown, and build nothing.
    plain = read_settings(meta["cfg"])
    settings |= {key: plain[key] for key in ("data_root", "metainfo", parts.RECORD) if key in plain}
    return as_config(settings, name)


def as_config(settings: Settings, name: str) -> ReadableConfig:
    """``name`` stands where messages would give the config's file."""
    return ReadableConfig.of(Config(settings, cfg_text=f"# {shown(name)}", filename=name))


def _checked_parts(saved: Settings, scope: str, name: str) -> Settings:
    def picked(*keys: str) -> Settings:
        return {key: _for_testing(saved[key]) for key in keys if saved.get(key)}

    pipeline = parts.test_pipeline(saved)
    if not isinstance(pipeline, list) or not pipeline:
        raise CheckpointError(f"{name} does not say how to prepare an image. {ASK_FOR_CONFIG}")
    settings = picked("model", "data_preprocessor")
    settings["test_dataloader"] = {
        "batch_size": 1,
        "sampler": {"type": "DefaultSampler", "shuffle": False},
        "dataset": {"pipeline": _for_testing(pipeline)},
    }
    if risk := next(_risks(settings, scope), None):
        raise CheckpointError(f"{name} describes its model with {risk}. {ASK_FOR_CONFIG}")

    settings["test_dataloader"]["dataset"]["type"] = NO_DATA
    data = picked("test_dataloader")
    loader = data["test_dataloader"]
    data["test_dataloader"] = {key: loader[key] for key in _LOADER_SETTINGS if key in loader}
    settings[WITHHELD] = {}
    optionals = {
        "data": data,
        "evaluator": picked("test_evaluator"),
        "tta": picked("tta_model", "tta_pipeline"),
    }
    for part, optional in optionals.items():
        if risk := next(_risks(optional, scope), None):
            settings[WITHHELD][part] = risk
        else:
            settings |= optional
    return settings


def require_part(cfg: Config, part: str, title: str, otherwise: str = "") -> None:
    if risk := (cfg.get(WITHHELD) or {}).get(part):
        remedy = f"{otherwise} {ASK_FOR_CONFIG}".lstrip()
        raise CheckpointError(f"{cfg.filename} describes {title} with {risk}. {remedy}")


def _for_testing(value: Any) -> Any:
    """A copy that fetches no first weights and writes no file."""
    if isinstance(value, dict):
        return {
            key: _for_testing(item) for key, item in value.items() if key not in _NOT_FOR_TESTING
        }
    return type(value)(map(_for_testing, value)) if isinstance(value, list | tuple) else value


def _risks(value: Any, scope: str, key: Any = None, is_text: bool = False) -> Iterator[str]:
    is_text = is_text or key in _FREE_TEXT
    if value is _NEEDS_RUNNING or key is _NEEDS_RUNNING:
        yield "a value that only running code could give"
    elif key in ("type", "_scope_") and value is not None:
        if not isinstance(value, str) or not (
            _is_known(value, scope) if key == "type" else value in _TRUSTED
        ):
            yield f"the type {shown(value)}, which neither {scope} nor mmswin registers"
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _risks(item, scope, name, is_text)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _risks(item, scope, key, is_text)
    elif isinstance(value, bytes) or (key == "trust_remote_code" and value):
        yield f"{key}={shown(value)}"
    elif isinstance(value, str):
        is_pickle = key == "ann_file" and value.lower().endswith((".pkl", ".pickle"))
        if is_pickle or not (is_text or _WORD.fullmatch(value)):
            yield f"{shown(key)}={shown(value)}, which could name code to run"


def _is_known(name: str, scope: str) -> bool:
    """The other toolboxes' configs borrow mmpretrain's backbones, which are slow to import."""
    return name in _known_types(scope, borrows=name.startswith("mmpretrain."))


@cache
def _known_types(scope: str, borrows: bool) -> frozenset[str]:
    """Each spelling of each registered type: ``FPN``, ``mmdet.FPN``, ``mmdet.models.FPN``."""
    if borrows:
        toolboxes.require("mmpretrain")
    borrowed = ["mmpretrain.models"] * borrows
    for module in ("mmswin.registry", f"{scope}.registry", *_OWN_MODULES[scope], *borrowed):
        import_module(module)
    known = set(_OPERATORS)
    for root in (getattr(registry, name) for name in _REGISTRIES):
        for each in (root, *root.children.values()):
            if each.scope in (scope, "mmswin", "mmengine"):
                each.import_from_location()
            for name, built in each.module_dict.items() if each.scope in _TRUSTED else ():
                path = getattr(built, "__module__", "").split(".")
                known |= {name, f"{each.scope}.{name}"}
                if path[0] in _TRUSTED:
                    known |= {f"{home}.{name}" for home in accumulate(path, "{}.{}".format)}
    return frozenset(known)
