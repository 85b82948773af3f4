"""Keeping an ablation's weights apart from an ordinary Swin's, and from other ablations'.

Shapes cannot tell them apart: a sliding window of 7 has the bias table of a shifted window of 4.
So an ablation stores its design in the state dict, as an equivariant model does.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mmswin.backbones.ablations import Ablation
from mmswin.backbones.base import SwinBackbone
from mmswin.checkpoint.ablated import SIZES, Design, decode, describe, encode, spell
from mmswin.checkpoint.adapt import Target
from mmswin.checkpoint.architecture import BIAS_TABLE
from mmswin.checkpoint.detect import (
    DESIGN_KEY,
    SwinWeights,
    check_values,
    find_swin,
    select_tensors,
)
from mmswin.checkpoint.read import Checkpoint
from mmswin.errors import CheckpointError
from mmswin.layers.ablations import FEATURES_KEY


class AblationLoading(SwinBackbone):
    """Takes the weights of its own design only. Without an ablation, it loads as any Swin does."""

    ablation: Ablation

    @property
    def _design(self) -> Design:
        changed = {
            name: value
            for name, value in self.ablation._asdict().items()
            # Padding computes what the cyclic shift does, so their weights are the same.
            if value not in (Ablation._field_defaults[name], "padded")
        }
        sizes = {"num_heads": list(self.num_heads), "window_size": list(self.window_sizes)}
        return changed | sizes if changed else {}

    def _build_layers(self) -> None:
        super()._build_layers()
        if self._design:
            self.register_buffer(DESIGN_KEY, encode(self._design))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self._design:  # which to_empty would have spoilt
            self.get_buffer(DESIGN_KEY).copy_(encode(self._design))

    def _is_ready(self, given: Mapping[str, Any], target: Target, **flags: bool) -> bool:
        has_weights = not given.keys().isdisjoint(target.architecture.shapes())
        if has_weights and decode(given.get(DESIGN_KEY)) != self._design:
            return False
        return super()._is_ready(given, target, **flags)

    def _find_swin(self, checkpoint: Checkpoint, prefix: str | None = None) -> SwinWeights:
        own = self.state_dict()
        weights, design = find_ablation(checkpoint, prefix, extra_keys=own.keys())
        weights = weights or super()._find_swin(checkpoint, prefix)
        self._require_design(checkpoint.name, design)
        unbuilt = {key for key in weights.parameters if FEATURES_KEY in key and key not in own}
        kept = {key: value for key, value in weights.parameters.items() if key not in unbuilt}
        return replace(weights, parameters=kept)

    def _fit(self, weights: SwinWeights, *, is_part: bool, **changes: Any) -> dict[str, Tensor]:
        self._require_design(weights.checkpoint.name, decode(weights.parameters.get(DESIGN_KEY)))
        return super()._fit(weights, is_part=is_part, **changes)

    def _require_design(self, name: str, theirs: Design) -> None:
        ours = self._design
        if theirs == ours:
            return
        remedy = (
            f"Build the backbone with {spell(theirs)}."
            if theirs
            else "Use weights that were trained with this ablation, or train from scratch with "
            "model.backbone.init_cfg=None."
        )
        raise CheckpointError(
            f"{name} holds {describe(theirs, ours)}, and this backbone is "
            f"{describe(ours, theirs)}, which would compute something else with them. {remedy}"
        )


def find_ablation(
    checkpoint: Checkpoint, prefix: str | None = None, extra_keys: Collection[str] = ()
) -> tuple[SwinWeights | None, Design]:
    """What ``find_swin`` would give for the ablated Swin in ``checkpoint``, if it has one."""
    tensors, within = select_tensors(checkpoint, prefix)
    designs = {
        key.removesuffix(DESIGN_KEY): design
        for key, stored in tensors.items()
        if key.startswith(within) and key.endswith(DESIGN_KEY) and (design := decode(stored))
    }
    if not designs:
        return None, {}
    if len(designs) > 1:
        raise CheckpointError(
            f"{checkpoint.name} holds Swins under {list(designs)}. Choose one with prefix."
        )
    ((place, design),) = designs.items()
    own = {key.removeprefix(place): v for key, v in tensors.items() if key.startswith(place)}
    extras = {key: own[key] for key in own if key.endswith((DESIGN_KEY, FEATURES_KEY))}
    check_values(checkpoint.name, extras)
    # With zeros for the missing terms, it passes the checks of an ordinary Swin.
    ordinary = {key: v for key, v in tensors.items() if key.removeprefix(place) not in extras}
    ordinary |= {place + key: value for key, value in _stand_ins(own, design).items()}
    weights = find_swin(replace(checkpoint, content=ordinary), within, extra_keys)
    parameters = {key: own[key] for key in weights.parameters if key in own}
    return replace(weights, checkpoint=checkpoint, parameters=parameters | extras), design


def _stand_ins(own: Mapping[str, Tensor], design: Design) -> dict[str, Tensor]:
    tensors = {}
    for key, value in own.items():
        layer, is_qkv, _ = key.partition(".w_msa.qkv.")
        if is_qkv and not design.get("use_query_key", True):
            tensors[key] = torch.cat([torch.zeros_like(value)] * 2 + [value])
        if is_qkv and not design.get("use_rel_pos_bias", True):
            heads, window = (design[size][int(layer.split(".")[1])] for size in SIZES)
            tensors[f"{layer}.w_msa.{BIAS_TABLE}"] = value.new_zeros((2 * window - 1) ** 2, heads)
    return tensors
