"""Putting another backbone into an mmdet, mmseg or mmpretrain config."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

import mmswin.compat
from mmswin.checkpoint.read import Checkpoint, is_hub_id, read_checkpoint
from mmswin.compare import probe
from mmswin.compare.presets import IMAGENET, Preset, find_preset
from mmswin.compare.probe import CannotSwapError, cause_of
from mmswin.compare.replacement import replace_backbone
from mmswin.config import parts, toolboxes
from mmswin.config.parts import named_weights
from mmswin.config.text import ReadableConfig, wrapped
from mmswin.errors import ArgumentError, ConfigError, MissingOperatorError, as_config_error
from mmswin.runs.config import load_config
from mmswin.settings import Settings, kind, nested_dicts
from mmswin.wording import shown, warn

Weights = bool | str | os.PathLike[str]
_TOOLBOXES = ("mmdet", "mmseg", "mmpretrain")
# Means that are a convention of some weights, and cannot have been measured on data.
_FLAT_MEANS = ({0}, {127.5}, {128})


class Swapped(NamedTuple):
    cfg: ReadableConfig
    notes: list[str]  # what changed, or may surprise, besides the backbone and the widths


def swap_backbone(
    config: str | Path | Config,
    preset: str | Preset,
    *,
    pretrained: Weights = True,
    **arguments: Any,
) -> ReadableConfig:
    """A copy of a toolbox's config with another backbone, ready to train or to ``dump``.

    The neck and heads get maps at the same strides as before. Their input widths, the input
    normalisation and the exemptions from weight decay follow the backbone. Any other change is
    warned of, and listed in the config's leading comment.

    Args:
        config: A file, a shipped config's name, or a loaded config, which is left as it is.
        preset: A name in ``PRESETS``, such as ``'swin-t'`` or ``'r50'``, or a ``Preset``.
        pretrained: The preset's own weights, none, or a file, folder, URL or Hub id.
        **arguments: For the backbone, in place of the preset's.

    Raises:
        ConfigError: The model depends on something that the new backbone does not give.
    """
    mmswin.compat.activate()
    cfg = config if isinstance(config, Config) else load_config(config)
    swapped = swap(cfg, preset, pretrained, arguments)
    for note in swapped.notes:
        warn(note)
    return swapped.cfg


def swap(
    original: Config,
    preset: str | Preset,
    pretrained: Weights = True,
    arguments: Mapping[str, Any] | None = None,
) -> Swapped:
    preset = preset if isinstance(preset, Preset) else find_preset(preset)
    original = as_plain(original)
    cfg, source = copy.deepcopy(original), original.filename or "the config"
    try:
        _require_swappable(cfg)
        toolboxes.require(cfg.default_scope)
        preset = preset.for_toolbox(cfg.default_scope, is_hub_id(starting_weights(cfg) or ""))
        with (
            probe.in_scope(cfg.default_scope),
            as_config_error(f"Cannot put {preset.name} into {source}"),
        ):
            weights = _weights(preset, pretrained)
            given = None if isinstance(pretrained, bool) else _at_hand(weights)
            notes = replace_backbone(cfg, inner_model(cfg), preset, weights, given, arguments or {})
            if probe.input_channels(inner_model(cfg)) == 3:
                stated = given.normalisation() if given else None
                notes += _fit_normalisation(cfg, stated or preset.normalisation)
            notes += drop_model_weights(cfg)
            notes += _check(inner_model(cfg), inner_model(original))
    except CannotSwapError as reason:
        raise ConfigError(f"Cannot put {preset.name} into {source}: {reason}.") from reason
    stem = Path(original.filename or "config").stem
    cfg.work_dir = f"{original.get('work_dir') or Path('work_dirs', stem)}_{preset.name}"
    title = f"{shown(stem)} with the backbone {shown(preset.name)}."
    earlier = original.get_comment()
    cfg.set_comment([*wrapped([title, *notes], 2), *[""] * bool(earlier), *earlier])
    return Swapped(cfg, notes)


def as_plain(cfg: Config) -> ReadableConfig:
    """A config that imports its classes, in mmengine's newer style, gets their full names."""
    settings = cfg.to_dict()
    toolbox, dot, _ = str((settings.get("model") or {}).get("type")).partition(".")
    if settings.get("default_scope") or not dot or toolbox not in _TOOLBOXES:
        return cfg if isinstance(cfg, ReadableConfig) else ReadableConfig.of(cfg)
    for part in nested_dicts([settings.get("train_cfg"), settings.get("default_hooks")]):
        if str(part.get("type")).startswith("mmengine."):  # a run knows these by their short names
            part["type"] = kind(part)
    return ReadableConfig(settings | {"default_scope": toolbox}, "\n", cfg.filename)


def inner_model(cfg: Config) -> Settings:
    """The model that has the backbone: a tracker or a semi-supervised model holds a detector."""
    model = cfg.get("model") or {}
    return model["detector"] if "type" in (model.get("detector") or {}) else model


def starting_weights(cfg: Config) -> str | None:
    if cfg.get("load_from"):
        return str(cfg.load_from)
    return named_weights(cfg.model) or named_weights(inner_model(cfg))


def _require_swappable(cfg: Config) -> None:
    if cfg.get("default_scope") not in _TOOLBOXES:
        raise CannotSwapError(
            f"its default_scope is {cfg.get('default_scope')!r}, and presets are for "
            f"{', '.join(_TOOLBOXES)}"
        )
    inner = inner_model(cfg)
    if "type" not in (inner.get("backbone") or {}):
        raise CannotSwapError(f"its {kind(inner)} has no model.backbone")
    if (inner.get("roi_head") or {}).get("shared_head"):
        raise CannotSwapError(
            "it is a C4 detector, whose RoI head is a ResNet's last stage. Use its FPN version"
        )
    if any("rfp_backbone" in part for part in nested_dicts(inner.get("neck"))):
        raise CannotSwapError("its RFP neck runs a second DetectoRS ResNet on the first one's maps")


def _weights(preset: Preset, pretrained: Weights) -> str | None:
    if isinstance(pretrained, bool):
        return preset.weights if pretrained else None
    if not isinstance(pretrained, str | os.PathLike) or not os.fspath(pretrained):
        raise ArgumentError(f"pretrained must be True, False or a checkpoint; got {pretrained!r}.")
    return os.path.expanduser(pretrained)


def _at_hand(weights: str | None) -> Checkpoint | None:
    """A file, a folder or a Hub repository is read now. Training checks any other source."""
    is_readable = weights and (os.path.exists(weights) or is_hub_id(weights))
    return read_checkpoint(weights) if weights and is_readable else None


def _fit_normalisation(cfg: Config, wanted: Mapping[str, Any]) -> list[str]:
    """Change the data preprocessor of a config for three channels. Returns notes."""
    outer = parts.preprocessor(cfg) or {}
    own = outer.get("data_preprocessor") or outer  # semi-supervised training wraps it
    steps = nested_dicts(cfg.get("train_dataloader"))
    if not own or any(kind(step) == "Normalize" for step in steps):
        raise CannotSwapError("it does not leave normalising images to model.data_preprocessor")
    wanted = parts.in_toolbox_terms(cfg, wanted)
    if all(_plain(own.get(key)) == _plain(value) for key, value in wanted.items()):
        return []
    is_rgb = (
        own.get("bgr_to_rgb", own.get("to_rgb")) and set(own.get("mean") or [0]) not in _FLAT_MEANS
    )
    is_scaled = set(own.get("std") or [1]) != {1}  # SSD's weights take pixels only centred
    is_measured = parts.RECORD in cfg and _plain(own.get("mean")) != IMAGENET["mean"]
    if is_measured and is_rgb and is_scaled:
        return ["The mean and std stay those that `--data` chose."]
    own.pop("rgb_to_bgr", None)
    own.update(copy.deepcopy(dict(wanted)))
    return ["The mean, std and channel order are now those of the new weights."]


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def drop_model_weights(cfg: Config) -> list[str]:
    dropped = []
    if cfg.get("load_from"):
        cfg.load_from = None
        dropped.append("load_from")
    if cfg.get("resume"):
        cfg.resume = False
    inner = inner_model(cfg)
    inner.pop("pretrained", None)  # mmseg's old way to name the backbone's
    for model in (cfg.model, inner):
        if probe.loads_weights(model):
            del model["init_cfg"]
            dropped.append("the model's init_cfg")
    return [f"Its heads start afresh: {name} held the old model's weights." for name in dropped]


def _check(inner: Settings, before: Settings) -> list[str]:
    untried = "Only the new backbone and the neck were tried out"
    if "language_model" in inner:  # building it would fetch BERT
        return [f"{untried}: the rest needs a language model."]
    error = _failure(inner)
    if error is None:
        return []
    if isinstance(error, MissingOperatorError):
        return [f"The new model was not tried out: it needs mmcv's compiled {error.args[0]}."]
    if (earlier := _failure(before)) and cause_of(earlier) == cause_of(error):
        return [f"{untried}: the rest fails as it does in the old model ({cause_of(error)})."]
    problem = f"the rest of the model does not work with it ({cause_of(error)})"
    raise CannotSwapError(problem) from error


def _failure(model: Settings) -> Exception | None:
    try:
        probe.dry_run(model)
    except Exception as error:
        return error
    return None
