"""Replacing a model's backbone, and refitting the parts that read its maps."""

import copy
import os
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from torch import Tensor, nn

from mmswin.checkpoint.foreign import require_fit
from mmswin.checkpoint.read import flatten, read_checkpoint
from mmswin.compare import probe, widths
from mmswin.compare.decay import fit_decay
from mmswin.compare.presets import Preset
from mmswin.compare.probe import CannotSwapError, refusing
from mmswin.compare.stages import PYRAMID, Stages, choose_stages, stage_arguments
from mmswin.errors import MissingOperatorError
from mmswin.settings import Settings, kind

_PYRAMID_MAKERS = ("Feature2Pyramid", "MultiLevelNeck")
_RESNET_EXTENSIONS = ("dcn", "plugins", "conv_cfg", "sac", "multi_grid")


def replace_backbone(
    cfg: Config, model: Settings, preset: Preset, weights: str | None, arguments: Mapping[str, Any]
) -> list[str]:
    """Change ``model``, which is ``cfg``'s or a part of it, and the optimiser. Returns notes."""
    before, scope = model["backbone"], cfg.default_scope
    # `--data` gives in_channels to any backbone, even one that has no such argument.
    rgb_backbone = {
        key: value for key, value in before.items() if key != "in_channels" or value == 3
    }
    with refusing(f"its {kind(before)} and neck do not run, so what the heads get is unknown"):
        old = probe.build_empty(rgb_backbone)
        old_maps, old_inputs = _maps({**model, "backbone": rgb_backbone}, old)
    stages, notes = _stages(model, old_maps, preset, scope)
    # A transformer has parameters for each map, and DDP stops at any that gets no gradient.
    if not preset.is_resnet:
        skipped = widths.drop_skipped_maps(widths.first_neck(model) or {})
        stages, old_maps = stages._replace(used=stages.used[skipped:]), old_maps[skipped:]
        if not widths.reads_every_map(model, len(old_maps)):
            cfg.find_unused_parameters = True
            notes.append("find_unused_parameters is on, since some of the maps go unread.")

    channels = arguments.get("in_channels", probe.input_channels(model))
    defaults = _toolbox_defaults(preset, scope, is_all_pretrained=bool(weights) and channels == 3)
    model["backbone"] = {
        **copy.deepcopy(dict(preset.backbone)),
        **{key: value for key, value in defaults.items() if key not in preset.backbone},
        **stage_arguments(preset, stages, scope),
        **({"in_channels": channels} if channels != 3 else {}),
        **({"with_cp": True} if before.get("with_cp") else {}),
        **({"init_cfg": {"type": "Pretrained", "checkpoint": weights}} if weights else {}),
        **arguments,
    }
    new = probe.build_empty(model["backbone"])
    if preset.is_resnet and weights and os.path.exists(weights):  # training checks any other
        require_fit(new, _as_mmengine_reads(weights), weights)
    new_maps, _ = _maps({**model, "neck": None}, new)
    if len(new_maps) != len(old_maps):
        raise CannotSwapError(f"it reads {len(old_maps)} maps, and would get {len(new_maps)}")
    new_inputs = new_maps
    if neck := widths.first_neck(model):
        widths.fit_neck(neck, _widths(old_maps), _widths(new_maps))
        with refusing(f"its {kind(neck)} cannot take the new maps"):
            _, new_inputs = _maps(model, new)
    widths.fit_heads(model, _widths(old_inputs), _widths(new_inputs))

    if extras := [
        key for key in _RESNET_EXTENSIONS if before.get(key) and key not in model["backbone"]
    ]:
        notes.append(f"The old backbone's {' and '.join(extras)} went with it.")
    frozen, usual = before.get("frozen_stages"), 1 if "ResNe" in kind(before) else 0
    if isinstance(frozen, int) and frozen > max(usual, model["backbone"].get("frozen_stages", -1)):
        notes.append(f"The old backbone's frozen_stages={frozen} went with it.")
    if preset.is_resnet and weights and channels != 3:
        notes.append(f"The first convolution is not pretrained, since in_channels={channels}.")
    if wrapper := cfg.get("optim_wrapper"):
        notes += fit_decay(wrapper, "backbone", old, new)
        if kind(wrapper.get("optimizer") or {}) == "SGD" and not preset.is_resnet:
            notes.append("The config trains with SGD, which suits transformers less than AdamW.")
    return notes


def _as_mmengine_reads(weights: str) -> dict[str, Tensor]:
    content = read_checkpoint(weights).content
    saved = flatten(content.get("state_dict", content))
    return {key.removeprefix("module."): tensor for key, tensor in saved.items()}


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
    if not preset.is_resnet:
        return {}
    if scope == "mmseg":
        return {"norm_cfg": {"type": "SyncBN"}}
    if is_all_pretrained:
        return {"frozen_stages": 1, "norm_eval": True}
    return {"norm_cfg": {"type": "SyncBN"}, "norm_eval": False}
