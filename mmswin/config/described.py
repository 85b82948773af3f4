"""A config from the text that a checkpoint carries, with only the parts that pass ``vetting``."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from mmswin.compat import vetting
from mmswin.config import parts, toolboxes
from mmswin.config.text import ReadableConfig
from mmswin.errors import CheckpointError
from mmswin.settings import Settings, nested_dicts, read_settings
from mmswin.wording import shown

WITHHELD = "withheld"  # the key that says why a part which predicting can do without is absent
NO_DATA = "mmengine.dataset.BaseDataset"  # the type of a data set that only holds a pipeline
ASK_FOR_CONFIG = "If you trust its config, name that with --config FILE."

_LOADER_SETTINGS = ("batch_size", "num_workers", "sampler", "dataset")


def described_config(meta: Mapping[str, Any], name: str) -> ReadableConfig | None:
    """What builds and tests the model of the checkpoint ``name``; None if it has no config."""
    saved = vetting.parse(meta.get("cfg"))
    if not isinstance(saved.get("model"), dict):
        return None
    toolboxes.require_upright_boxes(saved, name)
    scope = saved.get("default_scope")
    if not isinstance(scope, str) or scope not in toolboxes.EXTRAS:
        raise CheckpointError(
            f"{name} is no model of {', '.join(toolboxes.EXTRAS)}. {ASK_FOR_CONFIG}"
        )
    toolboxes.require(scope)
    types = (str(each.get("type")) for each in nested_dicts(saved["model"]))
    if any(each.startswith("mmpretrain.") for each in types):
        toolboxes.require("mmpretrain")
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
        return {key: vetting.for_testing(saved[key]) for key in keys if saved.get(key)}

    pipeline = parts.test_pipeline(saved)
    if not isinstance(pipeline, list) or not pipeline:
        raise CheckpointError(f"{name} does not say how to prepare an image. {ASK_FOR_CONFIG}")
    settings = picked("model", "data_preprocessor")
    settings["test_dataloader"] = {
        "batch_size": 1,
        "sampler": {"type": "DefaultSampler", "shuffle": False},
        "dataset": {"pipeline": vetting.for_testing(pipeline)},
    }
    if risk := vetting.risk(settings, scope):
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
        if risk := vetting.risk(optional, scope):
            settings[WITHHELD][part] = risk
        else:
            settings |= optional
    return settings


def require_part(cfg: Config, part: str, title: str, otherwise: str = "") -> None:
    if risk := (cfg.get(WITHHELD) or {}).get(part):
        remedy = f"{otherwise} {ASK_FOR_CONFIG}".lstrip()
        raise CheckpointError(f"{cfg.filename} describes {title} with {risk}. {remedy}")
