"""How a backbone gets its weights, from ``init_cfg`` and from every kind of ``load_state_dict``."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mmengine.logging import print_log
from mmengine.model import PretrainedInit
from torch import Tensor

from mmswin.backbones.arguments import reject_unknown
from mmswin.checkpoint import adapt
from mmswin.checkpoint.ablated import find_ablation, require_design
from mmswin.checkpoint.architecture import Architecture
from mmswin.checkpoint.design import DESIGN_KEY, decode_ablation
from mmswin.checkpoint.detect import (
    DERIVED,
    NoSwinError,
    SwinWeights,
    check_values,
    find_swin,
    listed_modules,
)
from mmswin.checkpoint.download import UnavailableError
from mmswin.checkpoint.read import Checkpoint, read_checkpoint
from mmswin.checkpoint.vit import ViTTarget, fit_vit
from mmswin.errors import ArgumentError, CheckpointError

InitCfg = Mapping[str, Any] | Sequence[Mapping[str, Any]]

_PRETRAINED_KEYS = {"type", "checkpoint", "prefix", "map_location"}


class Loader:
    """Fits checkpoints to one backbone, which it never changes. A subclass knows the layouts.

    Throughout, ``is_part`` says that a whole model around the backbone is being loaded.
    """

    family: str
    description: str
    required: Collection[str]  # the keys that a checkpoint of such a backbone cannot lack

    def __init__(self, backbone: Any) -> None:
        self.backbone = backbone
        self.state: dict[str, Tensor] = backbone.state_dict()

    def fit(self, checkpoint: Checkpoint, prefix: str | None = None) -> dict[str, Tensor]:
        """The values that ``checkpoint`` has for the backbone, under its keys and in its shapes."""
        raise NotImplementedError

    def translate(
        self, state_dict: dict[str, Any], prefix: str, origin: Checkpoint, unexpected: Sequence[str]
    ) -> None:
        """Replace the entries under ``prefix`` by the backbone's own, or raise.

        ``unexpected`` are the keys that belong to no part of the model around the backbone.
        """
        content = {key: value for key, value in state_dict.items() if key.startswith(prefix)}
        given = {key[len(prefix) :]: v for key, v in content.items() if not key.endswith(DERIVED)}
        checkpoint = replace(origin, content=content)
        if self._is_ready(given, is_part=bool(prefix), is_alone=not unexpected):
            self._check_ready(checkpoint, given)
        elif prefix and not given:
            has = f" It has {listed_modules(unexpected)}." if unexpected else ""
            raise CheckpointError(
                f"{origin.name} has nothing under {prefix!r}, where the model has a "
                f"{self.description}.{has} A {self.family} backbone's or classifier's weights go "
                "in model.backbone.init_cfg."
            )
        else:
            given = self._adapt(checkpoint, given, is_part=bool(prefix))
        for key in content:
            del state_dict[key]
        state_dict.update({prefix + key: value for key, value in given.items()})

    def _is_ready(self, given: Mapping[str, Any], *, is_part: bool, is_alone: bool) -> bool:
        """Whether ``given`` can be loaded as it is."""
        state = self.state
        if any(
            k not in state or getattr(v, "shape", 0) != state[k].shape for k, v in given.items()
        ):
            return False
        lacking = state.keys() - given.keys()
        if not lacking or (is_part and lacking.isdisjoint(self.required)):
            return True
        # Heads or adapters may be loaded by themselves, on top of a backbone that has its weights.
        return self.backbone.has_loaded and is_alone and given.keys().isdisjoint(self.required)

    def _check_ready(self, checkpoint: Checkpoint, given: Mapping[str, Any]) -> None:
        check_values(checkpoint.name, {k: v for k, v in given.items() if isinstance(v, Tensor)})

    def _adapt(
        self, checkpoint: Checkpoint, given: Mapping[str, Any], *, is_part: bool
    ) -> dict[str, Any]:
        """What torch is to load in place of ``given``, and to judge its keys by."""
        return self._completed(self.fit(checkpoint), is_part=is_part)

    def _completed(self, fitted: dict[str, Tensor], *, is_part: bool) -> dict[str, Tensor]:
        """What a whole model's checkpoint lacks counts among its missing keys, in any layout."""
        return fitted if is_part else self.state | fitted


class SwinLoader(Loader):
    family = "Swin"

    def __init__(self, backbone: Any) -> None:
        super().__init__(backbone)
        architecture = Architecture(*(getattr(backbone, name) for name in Architecture._fields))
        self.description, self.required = str(architecture), architecture.shapes().keys()
        self.design = backbone.ablation.design(backbone.num_heads, backbone.window_sizes)
        offset_scales = None
        if architecture.version == 2:
            pairs = zip(backbone.pretrained_window_sizes, backbone.window_sizes, strict=True)
            offset_scales = tuple(pretrained or window for pretrained, window in pairs)
        # The recipes for detection and segmentation start their last norm afresh.
        norms_only_last = backbone.norm_indices == (len(backbone.depths) - 1,)
        self.target = adapt.Target(
            architecture=architecture,
            state=self.state,
            built_stages=len(backbone.stages),
            position_grid=backbone.position_grid,
            offset_scales=offset_scales,
            takes_final_norm=backbone.small_map != "shift" or norms_only_last,
        )

    def find(self, checkpoint: Checkpoint, prefix: str | None = None) -> SwinWeights:
        """The Swin in ``checkpoint``, with whatever else it has for a modified backbone."""
        keys = self.target.state.keys()
        try:
            return find_ablation(checkpoint, prefix, keys) or find_swin(checkpoint, prefix, keys)
        except NoSwinError as error:
            raise NoSwinError(f"{error} The backbone is a {self.description}.") from None

    def fit(self, checkpoint: Checkpoint, prefix: str | None = None) -> dict[str, Tensor]:
        return self.fit_weights(self._with_known_window(self.find(checkpoint, prefix)))

    def fit_weights(
        self, weights: SwinWeights, *, is_part: bool = False, takes_final_norm: bool = False
    ) -> dict[str, Tensor]:
        require_design(weights, self.design)
        target = self.target._replace(takes_final_norm=True) if takes_final_norm else self.target
        fitted, summary = adapt.fit(weights, target)
        # A finished model is seldom meant to be resized, unlike a starting point.
        level = logging.WARNING if is_part and summary.resized else logging.INFO
        print_log(str(summary), logger="current", level=level)
        _warn(summary.warning)
        return fitted

    def _is_ready(self, given: Mapping[str, Any], *, is_part: bool, is_alone: bool) -> bool:
        has_weights = not given.keys().isdisjoint(self.required)
        if has_weights and decode_ablation(given.get(DESIGN_KEY)) != self.design:
            return False
        return super()._is_ready(given, is_part=is_part, is_alone=is_alone)

    def _check_ready(self, checkpoint: Checkpoint, given: Mapping[str, Any]) -> None:
        super()._check_ready(checkpoint, given)
        # V2's weights fit any window, so only buffers or a saved config can show a mismatch.
        shows_window = checkpoint.meta or len(checkpoint.content) > len(given)
        if self.target.offset_scales and shows_window and given.keys() == self.state.keys():
            with suppress(CheckpointError):  # a modified backbone's own keys
                _warn(adapt.offset_scale_warning(self.find(checkpoint), self.target))

    def _adapt(
        self, checkpoint: Checkpoint, given: Mapping[str, Any], *, is_part: bool
    ) -> dict[str, Any]:
        weights = self.find(checkpoint)
        if weights.parameters.keys() <= given.keys() and not weights.final_norm:
            # Our own layout, so a key too many or too few is torch's to report.
            surplus = {key: given[key] for key in given if key not in weights.parameters}
            return surplus | self.fit_weights(replace(weights, others={}), is_part=is_part)
        fitted = self.fit_weights(self._with_known_window(weights), is_part=is_part)
        return self._completed(fitted, is_part=is_part)

    def _with_known_window(self, weights: SwinWeights) -> SwinWeights:
        if self.backbone.version == 2 and not self.backbone.states_pretrained_window:
            adapt.require_offset_scales(weights)
        return weights


class ViTLoader(Loader):
    family, description = "ViT", "DeiT"

    def __init__(self, backbone: Any) -> None:
        super().__init__(backbone)
        self.required = self.state.keys()

    def fit(self, checkpoint: Checkpoint, prefix: str | None = None) -> dict[str, Tensor]:
        deit = self.backbone
        target = ViTTarget(
            self.state, deit.num_layers, deit.num_heads, deit.states_heads, deit.position_grid
        )
        fitted = fit_vit(checkpoint, target, prefix)
        print_log(fitted.summary, logger="current")
        return fitted.tensors


def split_init_cfg(init_cfg: Any) -> tuple[Mapping[str, Any] | None, list[dict[str, Any]]]:
    """The entry that names a checkpoint, if any, and the others."""
    entries = list(init_cfg) if isinstance(init_cfg, list | tuple) else [init_cfg] * bool(init_cfg)
    if not all(isinstance(e, Mapping) and ("type" in e or "checkpoint" in e) for e in entries):
        raise ArgumentError(
            "init_cfg must be like dict(type='Pretrained', checkpoint=...), or a list of such "
            f"dicts; got {init_cfg!r}."
        )
    # --cfg-options model.backbone.init_cfg.checkpoint=FILE gives no type, and mmdet needs none.
    entries = [{"type": "Pretrained", **entry} for entry in entries]
    pretrained = [entry for entry in entries if entry["type"] in ("Pretrained", PretrainedInit)]
    if len(pretrained) > 1:
        raise ArgumentError(f"init_cfg names {len(pretrained)} checkpoints. Keep one.")
    return next(iter(pretrained), None), [dict(e) for e in entries if e not in pretrained]


def read_pretrained(cfg: Mapping[str, Any]) -> Checkpoint:
    """The checkpoint that a ``Pretrained`` entry of an ``init_cfg`` names."""
    reject_unknown("A Pretrained init_cfg", cfg.keys() - _PRETRAINED_KEYS, _PRETRAINED_KEYS)
    try:
        return read_checkpoint(cfg.get("checkpoint"))  # type: ignore[arg-type]
    except UnavailableError as error:
        raise UnavailableError(
            f"{error}\nSet model.backbone.init_cfg.checkpoint to a local file, or "
            "model.backbone.init_cfg=None to train from scratch."
        ) from error


def _warn(message: str | None) -> None:
    if message:
        print_log(message, logger="current", level=logging.WARNING)
