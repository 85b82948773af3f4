"""Finding one of the paper's ablations in a checkpoint, and keeping it apart from other Swins."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from mmswin.checkpoint.architecture import BIAS_TABLE
from mmswin.checkpoint.design import (
    ABLATION_SIZES,
    DESIGN_KEY,
    Design,
    as_arguments,
    decode_ablation,
    describe_ablation,
)
from mmswin.checkpoint.detect import SwinWeights, check_values, find_swin, select_tensors
from mmswin.checkpoint.read import Checkpoint
from mmswin.errors import CheckpointError

_FEATURES = "random_features"  # the Performer's buffer


def find_ablation(
    checkpoint: Checkpoint, prefix: str | None = None, extra_keys: Collection[str] = ()
) -> SwinWeights | None:
    """What ``find_swin`` would give for the ablated Swin in ``checkpoint``, if it has one."""
    tensors, within = select_tensors(checkpoint, prefix)
    designs = {
        key.removesuffix(DESIGN_KEY): design
        for key, stored in tensors.items()
        if key.startswith(within) and key.endswith(DESIGN_KEY)
        if (design := decode_ablation(stored))
    }
    if not designs:
        return None
    if len(designs) > 1:
        raise CheckpointError(
            f"{checkpoint.name} holds Swins under {list(designs)}. Choose one with prefix."
        )
    ((place, design),) = designs.items()
    own = {key.removeprefix(place): v for key, v in tensors.items() if key.startswith(place)}
    extras = {key: own[key] for key in own if key.endswith((DESIGN_KEY, _FEATURES))}
    check_values(checkpoint.name, extras)
    # With zeros for the missing terms, it passes the checks of an ordinary Swin.
    ordinary = {key: v for key, v in tensors.items() if key.removeprefix(place) not in extras}
    ordinary |= {place + key: value for key, value in _zero_terms(own, design).items()}
    weights = find_swin(replace(checkpoint, content=ordinary), within, extra_keys)
    parameters = {key: own[key] for key in weights.parameters if key in own}
    parameters |= {key: extras[key] for key in extras if key == DESIGN_KEY or key in extra_keys}
    return replace(weights, checkpoint=checkpoint, parameters=parameters)


def require_design(weights: SwinWeights, ours: Design) -> None:
    """Refuse weights that were trained with another attention than that of the design ``ours``."""
    theirs = decode_ablation(weights.parameters.get(DESIGN_KEY))
    if theirs == ours:
        return
    remedy = (
        f"Build the backbone with {as_arguments(theirs)}."
        if theirs
        else "Use weights that were trained with this ablation, or train from scratch with "
        "model.backbone.init_cfg=None."
    )
    raise CheckpointError(
        f"{weights.checkpoint.name} holds {describe_ablation(theirs, ours)}, and this backbone is "
        f"{describe_ablation(ours, theirs)}, which would compute something else with them. {remedy}"
    )


def _zero_terms(own: Mapping[str, Tensor], design: Design) -> dict[str, Tensor]:
    tensors = {}
    for key, value in own.items():
        layer, is_qkv, _ = key.partition(".w_msa.qkv.")
        if is_qkv and not design.get("use_query_key", True):
            tensors[key] = torch.cat([torch.zeros_like(value)] * 2 + [value])
        if is_qkv and not design.get("use_rel_pos_bias", True):
            heads, window = (design[size][int(layer.split(".")[1])] for size in ABLATION_SIZES)
            tensors[f"{layer}.w_msa.{BIAS_TABLE}"] = value.new_zeros((2 * window - 1) ** 2, heads)
    return tensors
