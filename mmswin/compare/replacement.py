"""Replacing a model's backbone, and refitting the parts that read its maps."""

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from torch import nn

from mmswin.checkpoint import resnet
from mmswin.checkpoint.foreign import require_fit
from mmswin.checkpoint.read import Checkpoint
from mmswin.compare import probe, widths
from mmswin.compare.decay import fit_decay
from mmswin.compare.presets import Preset
from mmswin.compare.probe import CannotSwapError, refusing
from mmswin.compare.stages import PYRAMID, Stages, choose_stages, stage_arguments
from mmswin.errors import MissingOperatorError
from mmswin.settings import Settings, kind

_PYRAMID_MAKERS = ("Feature2Pyramid", "MultiLevelNeck")
_POOLING = {"type": "GlobalAveragePooling"}
_RESNET_EXTENSIONS = ("dcn", "plugins", "conv_cfg", "sac", "multi_grid")


def replace_backbone(
    cfg: Config,
    model: Settings,
    preset: Preset,
    weights: str | None,
    checkpoint: Checkpoint | None,
    arguments: Mapping[str, Any],
) -> list[str]:
    """Change ``model``, which is ``cfg``'s or a part of it, and the optimiser. Returns notes.

    ``checkpoint`` is the content of ``weights``, if that has been read.
    """
    before, scope = model["backbone"], cfg.default_scope
    # `--data` gives in_channels to any backbone, even one that has no such argument.
    rgb_backbone = {
        key: value for key, value in before.items() if key != "in_channels" or value == 3
    }
    with refusing(f"its {kind(before)} and neck do not run, so what the heads get is unknown"):
        old = probe.build_empty(rgb_backbone)
        old_maps, old_inputs = (
            ([], []) if scope == "mmpretrain" else _maps({**model, "backbone": rgb_backbone}, old)
        )
    stages, notes = _stages(model, old_maps, preset, scope)
    # A transformer has parameters for each map, and DDP stops at any that gets no gradient.
    if old_maps and not preset.is_resnet:
        skipped = widths.drop_skipped_maps(widths.first_neck(model) or {})
        stages, old_maps = stages._replace(used=stages.used[skipped:]), old_maps[skipped:]
        if not widths.reads_every_map(model, len(old_maps)):
            cfg.find_unused_parameters = True
            notes.append("find_unused_parameters is on, since some of the maps go unread.")

    channels = arguments.get("in_channels", probe.input_channels(model))
    is_all_pretrained = bool(weights) and (channels == 3 or not preset.is_resnet)
    defaults = _toolbox_defaults(preset, scope, is_all_pretrained)
    model["backbone"] = {
        **copy.deepcopy(dict(preset.backbone)),
        **{key: value for key, value in defaults.items() if key not in preset.backbone},
        **stage_arguments(preset, stages, scope),
        **({"in_channels": channels} if channels != 3 else {}),
        **_carried_over(before, preset, is_all_pretrained),
        **({"init_cfg": {"type": "Pretrained", "checkpoint": weights}} if weights else {}),
    }
    if checkpoint:
        resnet.fit_settings(model["backbone"], checkpoint)
    model["backbone"].update(arguments)
    new = probe.build_empty(model["backbone"])
    if preset.is_resnet and checkpoint:
        require_fit(new, resnet.backbone_tensors(checkpoint), checkpoint.name, checkpoint.config)
    if scope == "mmpretrain":
        notes += _fit_classifier(model, new)
    else:
        _fit_readers(model, new, old_maps, old_inputs)

    if extras := [
        key for key in _RESNET_EXTENSIONS if before.get(key) and key not in model["backbone"]
    ]:
        notes.append(f"The old backbone's {' and '.join(extras)} went with it.")
    if _is_frozen_on_purpose(before) and "frozen_stages" not in model["backbone"]:
        frozen = before["frozen_stages"]
        notes.append(f"The old backbone's frozen_stages={frozen} went with its weights.")
    if preset.is_resnet and weights and channels != 3:
        notes.append(f"The first convolution is not pretrained, since in_channels={channels}.")
    if wrapper := cfg.get("optim_wrapper"):
        notes += fit_decay(wrapper, "backbone", old, new)
        if kind(wrapper.get("optimizer") or {}) == "SGD" and not preset.is_resnet:
            notes.append("The config trains with SGD, which suits transformers less than AdamW.")
    return notes


def _carried_over(before: Settings, preset: Preset, is_all_pretrained: bool) -> Settings:
    """The old backbone's settings that belong to the recipe."""
    kept = ["with_cp"] if before.get("with_cp") else []
    if is_all_pretrained and _is_frozen_on_purpose(before):
        kept.append("frozen_stages")
    if "arch" in before and all(before[k] == preset.backbone.get(k) for k in ("type", "arch")):
        kept += ["drop_path_rate", "small_map"]  # tuned for this very model
    return {key: before[key] for key in kept if key in before}


def _is_frozen_on_purpose(backbone: Settings) -> bool:
    """Detectors freeze a ResNet's first stage as a habit, which no Swin recipe shares."""
    frozen, usual = backbone.get("frozen_stages"), 1 if "ResNe" in kind(backbone) else 0
    return isinstance(frozen, int) and frozen > usual


def _fit_readers(
    model: Settings, new: nn.Module, old_maps: list[probe.Map], old_inputs: list[probe.Map]
) -> None:
    """Fit the neck and the heads of a detector or a segmentor."""
    new_maps, _ = _maps({**model, "neck": None}, new)
    if len(new_maps) != len(old_maps):
        raise CannotSwapError(f"it reads {len(old_maps)} maps, and would get {len(new_maps)}")
    new_inputs = new_maps
    if neck := widths.first_neck(model):
        widths.fit_neck(neck, _widths(old_maps), _widths(new_maps))
        with refusing(f"its {kind(neck)} cannot take the new maps"):
            _, new_inputs = _maps(model, new)
    widths.fit_heads(model, _widths(old_inputs), _widths(new_inputs))


def _fit_classifier(model: Settings, new: nn.Module) -> list[str]:
    """Its head gets the mean of the last map, whatever it read before. Returns notes."""
    if "in_channels" not in (head := model.get("head") or {}):
        raise CannotSwapError("it has no model.head with in_channels")
    (last,), _ = _maps({**model, "neck": None}, new)
    head["in_channels"] = last.channels
    if kind(widths.first_neck(model) or {}) == _POOLING["type"]:
        return []
    model["neck"] = dict(_POOLING)
    return ["The head now reads the mean of the last map."]


def _widths(maps: list[probe.Map]) -> list[int]:
    return [each.channels for each in maps]


def _maps(model: Settings, backbone: nn.Module) -> tuple[list[probe.Map], list[probe.Map]]:
    """What the backbone gives, and what the heads get."""
    shape = probe.input_shape(model)
    given = taken = probe.maps_of(shape, backbone)
    if given and model.get("neck"):
        try:
            taken = probe.maps_of(shape, backbone, probe.build_empty(model["neck"]))
        except MissingOperatorError:  # CARAFE, whose widths do not depend on the backbone's
            taken = []
    if not given or taken is None:
        part = model["neck"] if given else model["backbone"]
        name = kind(part[-1] if isinstance(part, list) else part)
        raise CannotSwapError(f"its {name} gives something other than a list of maps")
    return given, taken


def _stages(
    model: Settings, maps: list[probe.Map], preset: Preset, scope: str
) -> tuple[Stages, list[str]]:
    """The stages to use, and notes. A neck that only made a pyramid is removed from ``model``."""
    if scope == "mmpretrain":
        return Stages((3,)), []
    if scope == "mmseg" and len(maps) == 4 and len({each.stride for each in maps}) == 1:
        if kind(widths.first_neck(model) or {}) not in _PYRAMID_MAKERS:
            return Stages((0, 1, 2, 3)), ["The heads get a pyramid, not four maps of one size."]
        note = f"The {kind(model.pop('neck'))} is gone: it made a pyramid, which presets have."
        return Stages((0, 1, 2, 3)), [note]
    stages = choose_stages(model["backbone"], maps)
    last = stages.strides[-1]
    if stages.strides == PYRAMID or preset.is_resnet:
        return stages, []
    if preset.is_swin:
        return stages, [
            f"The last map keeps its stride of {last}, by merging patches without shrinking. "
            "Windows are not dilated, so they span less of the image than usual."
        ]
    if scope == "mmseg":  # whose heads resize what they get
        return Stages(stages.used), [f"The last map has stride 32, where it had {last}."]
    raise CannotSwapError(
        f"its heads need the last stage at stride {last}, and only Swins and ResNets can stop "
        "shrinking there"
    )


def _toolbox_defaults(preset: Preset, scope: str, is_all_pretrained: bool) -> Settings:
    """Detectors freeze a ResNet's first layers and statistics, which suits only pretrained ones."""
    if scope == "mmpretrain":  # the authors' classifiers do not shift a map of one window
        is_plain_swin = kind(preset.backbone).startswith("Swin")
        return {"small_map": "shrink"} if is_plain_swin else {}
    if not preset.is_resnet:
        return {}
    if scope == "mmseg":
        return {"norm_cfg": {"type": "SyncBN"}}
    if is_all_pretrained:
        return {"frozen_stages": 1, "norm_eval": True}
    return {"norm_cfg": {"type": "SyncBN"}, "norm_eval": False}
