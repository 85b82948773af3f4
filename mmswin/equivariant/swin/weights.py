"""How an equivariant Swin gets weights: its own kind's as they are, an ordinary Swin's lifted."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch.nn.functional as F
from mmengine.logging import print_log
from mmengine.model import initialize
from torch import Tensor

from mmswin.backbones.base import SwinBackbone
from mmswin.backbones.weights import read_pretrained, split_init_cfg
from mmswin.checkpoint.adapt import Target
from mmswin.checkpoint.detect import DESIGN_KEY, SwinWeights, check_values
from mmswin.checkpoint.read import Checkpoint
from mmswin.checkpoint.wording import some
from mmswin.equivariant.stored import (
    StoresDesign,
    decode_design,
    describe,
    encode_design,
    find_model,
)
from mmswin.errors import CheckpointError

_OUTPUT_NORM = re.compile(r"norm\d+\.")
_GROUP_LINEAR = re.compile(r".*\.(qkv|proj|layers\.0\.0|layers\.1|reduction)\.weight")


class Design(NamedTuple):
    group: str
    attention: str
    norm: str
    lift: bool


class EquivariantLoading(SwinBackbone, StoresDesign):
    design: Design

    def init_weights(self) -> None:
        """Load the checkpoint that ``init_cfg`` names, or else initialise for training afresh."""
        pretrained, others = split_init_cfg(self.init_cfg)
        if not pretrained:
            return super().init_weights()
        checkpoint, prefix = read_pretrained(pretrained), pretrained.get("prefix")
        if given := find_model(checkpoint.name, checkpoint.model_tensors(), prefix):
            fitted = self._fit_equivariant(checkpoint.name, given)
            print_log(f"Loaded the equivariant Swin in {checkpoint.name}.", logger="current")
        else:
            fitted = self._fit(self._find_swin(checkpoint, prefix), is_part=False)
        initialize(self, others)
        self.load_state_dict(self.state_dict() | fitted)
        self._is_init = True
        return None

    def _translate(
        self, state_dict: dict[str, Any], prefix: str, origin: Checkpoint, strangers: Sequence[str]
    ) -> None:
        content = {key: value for key, value in state_dict.items() if key.startswith(prefix)}
        if not (given := find_model(origin.name, content, None)):
            return super()._translate(state_dict, prefix, origin, strangers)
        fitted = self._fit_equivariant(origin.name, given)
        if prefix + DESIGN_KEY not in content:  # the backbone of a whole model, or in a wrapper
            for key in content:
                del state_dict[key]
            fitted = fitted if prefix else self.state_dict() | fitted
        return state_dict.update({prefix + key: value for key, value in fitted.items()})

    def _is_ready(self, given: Mapping[str, Any], target: Target, **flags: bool) -> bool:
        # An ordinary Swin's weights never are. Without any, heads are being loaded by themselves.
        return not given and super()._is_ready(given, target, **flags)

    def _load_target(self) -> Target:
        """The ordinary Swin that one orientation of a lifted model is."""
        target = super()._load_target()
        state = {k: v[0] if _GROUP_LINEAR.fullmatch(k) else v for k, v in target.state.items()}
        del state[DESIGN_KEY]
        return target._replace(state=state)

    def _fit(self, weights: SwinWeights, *, is_part: bool, **changes: Any) -> dict[str, Tensor]:
        if not self.design.lift:
            raise CheckpointError(
                f"{weights.checkpoint.name} holds an ordinary {weights.architecture}, and an "
                "equivariant model of the same width cannot compute that. To start from it, at "
                f"{self.design.group}'s size times the cost, set lift=True and output='invariant'. "
                "To train from scratch, set model.backbone.init_cfg=None."
            )
        own = self.state_dict()
        lifted = {
            key: _with_zero_cross_weights(value[None], own[key])
            if _GROUP_LINEAR.fullmatch(key)
            else value
            for key, value in super()._fit(weights, is_part=is_part, **changes).items()
        }
        return lifted | {DESIGN_KEY: encode_design(self.design)}

    def _fit_equivariant(self, name: str, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Our values in ``given``. Only the outputs' norms may lack one, as in a classifier's."""
        stored = decode_design(name, given[DESIGN_KEY], Design, "EquivariantSwin")
        if fields := [f for f in Design._fields if getattr(stored, f) != getattr(self.design, f)]:
            raise CheckpointError(
                f"{name} is of an EquivariantSwin with {describe(stored, fields)}, but this one "
                f"has {describe(self.design, fields)}. Build the model with those arguments."
            )
        own = self.state_dict()
        fitted = {
            key: _with_zero_cross_weights(value, own[key])
            if _GROUP_LINEAR.fullmatch(key)
            else value
            for key, value in given.items()
            if key in own and key != DESIGN_KEY
        }
        # What follows the last output is not built, on purpose.
        unbuilt = [f"stages.{stage}." for stage in range(len(self.stages), len(self.depths))]
        optional = (*unbuilt, f"stages.{len(self.stages) - 1}.downsample.")
        problems = {
            "lacks": [k for k in own if k not in given and not _OUTPUT_NORM.match(k)],
            "has another shape of": [k for k in fitted if fitted[k].shape != own[k].shape],
            "also has": [
                key
                for key in given.keys() - own.keys()
                if not (key.startswith(optional) or _OUTPUT_NORM.match(key))
            ],
        }
        if found := [f"{what} {some(sorted(keys))}" for what, keys in problems.items() if keys]:
            raise CheckpointError(
                f"{name} does not fit this EquivariantSwin: it {', and '.join(found)}. Build the "
                "model with the sizes, window and cross_weights of the one that was saved."
            )
        check_values(name, fitted)
        return fitted | {DESIGN_KEY: encode_design(self.design, given[DESIGN_KEY].device)}


def _with_zero_cross_weights(weight: Tensor, like: Tensor) -> Tensor:
    if weight.ndim == like.ndim == 3 and len(weight) == 1:
        return F.pad(weight, (0, 0, 0, 0, 0, len(like) - 1))
    return weight
