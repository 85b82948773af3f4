"""How an equivariant Swin gets weights: its own kind's as they are, an ordinary Swin's lifted."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch.nn.functional as F
from mmengine.logging import print_log
from torch import Tensor

from mmswin.backbones.weights import SwinLoader
from mmswin.checkpoint.design import DESIGN_KEY, encode
from mmswin.checkpoint.detect import SwinWeights, check_values
from mmswin.checkpoint.read import Checkpoint
from mmswin.equivariant.stored import describe, find_model, read_design
from mmswin.errors import CheckpointError
from mmswin.wording import listed

_OUTPUT_NORM = re.compile(r"norm\d+\.")
GROUP_LINEAR = re.compile(r".*\.(qkv|proj|layers\.0\.0|layers\.1|reduction)\.weight")


class Design(NamedTuple):
    group: str
    attention: str
    norm: str
    lift: bool


class EquivariantLoader(SwinLoader):
    def __init__(self, backbone: Any) -> None:
        super().__init__(backbone)
        # An ordinary checkpoint is fitted to the Swin that one orientation of a lifted model is.
        state = {k: v[0] if GROUP_LINEAR.fullmatch(k) else v for k, v in self.state.items()}
        del state[DESIGN_KEY]
        self.target = self.target._replace(state=state)

    def fit(self, checkpoint: Checkpoint, prefix: str | None = None) -> dict[str, Tensor]:
        if not (given := find_model(checkpoint.name, checkpoint.model_tensors(), prefix)):
            return super().fit(checkpoint, prefix)
        fitted = self._fit_equivariant(checkpoint.name, given)
        print_log(f"Loaded the equivariant Swin in {checkpoint.name}.", logger="current")
        return fitted

    def fit_weights(self, weights: SwinWeights, **options: bool) -> dict[str, Tensor]:
        design = self.backbone.design
        if not design.lift:
            raise CheckpointError(
                f"{weights.checkpoint.name} holds an ordinary {weights.architecture}, and an "
                "equivariant model of the same width cannot compute that. To start from it, at "
                f"{design.group}'s size times the cost, set lift=True and output='invariant'. "
                "To train from scratch, set model.backbone.init_cfg=None."
            )
        lifted = {
            key: _with_zero_cross_weights(value[None], self.state[key])
            if GROUP_LINEAR.fullmatch(key)
            else value
            for key, value in super().fit_weights(weights, **options).items()
        }
        return lifted | {DESIGN_KEY: encode(design._asdict())}

    def translate(
        self, state_dict: dict[str, Any], prefix: str, origin: Checkpoint, unexpected: Sequence[str]
    ) -> None:
        content = {key: value for key, value in state_dict.items() if key.startswith(prefix)}
        if not (given := find_model(origin.name, content, None)):
            return super().translate(state_dict, prefix, origin, unexpected)
        fitted = self._fit_equivariant(origin.name, given)
        if prefix + DESIGN_KEY not in content:  # the backbone of a whole model, or in a wrapper
            for key in content:
                del state_dict[key]
            fitted = self._completed(fitted, is_part=bool(prefix))
        return state_dict.update({prefix + key: value for key, value in fitted.items()})

    def _is_ready(self, given: Mapping[str, Any], **flags: bool) -> bool:
        # An ordinary Swin's weights never are. Without any, heads are being loaded by themselves.
        return not given and super()._is_ready(given, **flags)

    def _fit_equivariant(self, name: str, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Our values in ``given``. Only the outputs' norms may lack one, as in a classifier's."""
        own, design, built = self.state, self.backbone.design, self.target.built_stages
        stored = read_design(name, given[DESIGN_KEY], Design, "EquivariantSwin")
        if fields := [f for f in Design._fields if getattr(stored, f) != getattr(design, f)]:
            raise CheckpointError(
                f"{name} is of an EquivariantSwin with {describe(stored, fields)}, but this one "
                f"has {describe(design, fields)}. Build the model with those arguments."
            )
        fitted = {
            key: _with_zero_cross_weights(value, own[key]) if GROUP_LINEAR.fullmatch(key) else value
            for key, value in given.items()
            if key in own and key != DESIGN_KEY
        }
        # What follows the last output is not built, on purpose.
        unbuilt = [f"stages.{stage}." for stage in range(built, len(self.backbone.depths))]
        optional = (*unbuilt, f"stages.{built - 1}.downsample.")
        problems = {
            "lacks": [k for k in own if k not in given and not _OUTPUT_NORM.match(k)],
            "has another shape of": [k for k in fitted if fitted[k].shape != own[k].shape],
            "also has": [
                key
                for key in given.keys() - own.keys()
                if not (key.startswith(optional) or _OUTPUT_NORM.match(key))
            ],
        }
        if found := [f"{what} {listed(sorted(keys))}" for what, keys in problems.items() if keys]:
            raise CheckpointError(
                f"{name} does not fit this EquivariantSwin: it {', and '.join(found)}. Build the "
                "model with the sizes, window and cross_weights of the one that was saved."
            )
        check_values(name, fitted)
        return fitted | {DESIGN_KEY: encode(design._asdict(), given[DESIGN_KEY].device)}


def _with_zero_cross_weights(weight: Tensor, like: Tensor) -> Tensor:
    if weight.ndim == like.ndim == 3 and len(weight) == 1:
        return F.pad(weight, (0, 0, 0, 0, 0, len(like) - 1))
    return weight
