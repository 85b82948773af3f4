"""How a backbone gets its weights: ``init_weights`` and every kind of ``load_state_dict``."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from mmengine.logging import print_log
from mmengine.model import BaseModule, PretrainedInit, initialize
from torch import Tensor

from mmswin.backbones.arguments import reject_unknown
from mmswin.checkpoint.adapt import Target, fit, offset_scale_warning
from mmswin.checkpoint.detect import DERIVED, NoSwinError, SwinWeights, check_values, find_swin
from mmswin.checkpoint.download import UnavailableError
from mmswin.checkpoint.read import UNNAMED, Checkpoint, read_checkpoint
from mmswin.checkpoint.wording import modules
from mmswin.errors import ArgumentError, CheckpointError

_PRETRAINED_KEYS = {"type", "checkpoint", "prefix", "map_location"}


class CheckedLoading(BaseModule):
    """Loads a Swin checkpoint of any layout completely, or raises and stays as it was."""

    _has_loaded = False

    def reset_parameters(self) -> None:
        raise NotImplementedError

    def _load_target(self) -> Target:
        raise NotImplementedError

    def init_weights(self) -> None:
        """Load the checkpoint that ``init_cfg`` names, or else initialise for training afresh.

        Weights that have been loaded are never replaced by random ones.
        """
        pretrained, others = split_init_cfg(self.init_cfg)
        weights = self._read_pretrained(pretrained) if pretrained else None
        if weights:
            fit(weights, self._load_target())  # refuse before anything changes
        elif not self._has_loaded:
            self.reset_parameters()
        if weights or not self._has_loaded:
            initialize(self, others)
        if weights:
            self._load_weights(weights)
        self._is_init = True

    def _read_pretrained(self, cfg: Mapping[str, Any]) -> SwinWeights:
        return self._find_swin(read_pretrained(cfg), cfg.get("prefix"))

    def _find_swin(self, checkpoint: Checkpoint, prefix: str | None = None) -> SwinWeights:
        target = self._load_target()
        try:
            return find_swin(checkpoint, prefix, extra_keys=target.state.keys())
        except NoSwinError as error:
            raise NoSwinError(f"{error} The backbone is a {target.architecture}.") from None

    def _load_weights(self, weights: SwinWeights, **changes: Any) -> None:
        self.load_state_dict(self.state_dict() | self._fit(weights, is_part=False, **changes))

    def _fit(self, weights: SwinWeights, *, is_part: bool, **changes: Any) -> dict[str, Tensor]:
        """The values that ``weights`` has for us. ``is_part``: a whole model is being loaded."""
        target = self._load_target()._replace(**changes)
        fitted, summary = fit(weights, target)
        # A finished model is seldom meant to be resized, unlike a starting point.
        level = logging.WARNING if is_part and summary.resized else logging.INFO
        print_log(str(summary), logger="current", level=level)
        _warn(summary.warning)
        return fitted

    def _adapt(
        self, checkpoint: Checkpoint, given: Mapping[str, Any], *, is_part: bool
    ) -> dict[str, Any]:
        """What torch is to load in place of ``given``, and to judge its keys by."""
        weights = self._find_swin(checkpoint)
        if weights.parameters.keys() <= given.keys() and not weights.final_norm:
            # Our own layout, so a key too many or too few is torch's to report.
            strays = {key: given[key] for key in given if key not in weights.parameters}
            return strays | self._fit(replace(weights, others={}), is_part=is_part)
        fitted = self._fit(weights, is_part=is_part)
        # What a whole model's checkpoint lacks counts among its missing keys, in any layout.
        return fitted if is_part else self.state_dict() | fitted

    def _translate(
        self, state_dict: dict[str, Any], prefix: str, origin: Checkpoint, strangers: Sequence[str]
    ) -> None:
        """Replace the entries under ``prefix`` by the backbone's own, or raise.

        ``strangers`` are the keys that belong to no part of the model around the backbone.
        """
        content = {key: value for key, value in state_dict.items() if key.startswith(prefix)}
        given = {key[len(prefix) :]: v for key, v in content.items() if not key.endswith(DERIVED)}
        checkpoint, target = replace(origin, content=content), self._load_target()
        if self._is_ready(given, target, is_part=bool(prefix), is_alone=not strangers):
            check_values(origin.name, {k: v for k, v in given.items() if isinstance(v, Tensor)})
            # V2's weights fit any window, so only buffers or a saved config can show a mismatch.
            shows_window = origin.meta or len(content) > len(given)
            if target.offset_scales and shows_window and given.keys() == target.state.keys():
                with suppress(CheckpointError):  # a modified backbone's own keys
                    _warn(offset_scale_warning(self._find_swin(checkpoint), target))
        elif prefix and not given:
            has = f" It has {modules(strangers)}." if strangers else ""
            raise CheckpointError(
                f"{origin.name} has nothing under {prefix!r}, where the model has a "
                f"{target.architecture}.{has} A Swin backbone's or classifier's weights go in "
                "model.backbone.init_cfg."
            )
        else:
            given = self._adapt(checkpoint, given, is_part=bool(prefix))
        for key in content:
            del state_dict[key]
        state_dict.update({prefix + key: value for key, value in given.items()})

    def _is_ready(
        self, given: Mapping[str, Any], target: Target, *, is_part: bool, is_alone: bool
    ) -> bool:
        """Whether ``given`` can be loaded as it is."""
        state, essential = target.state, target.architecture.shapes().keys()
        if any(key not in state or _shape(given[key]) != _shape(state[key]) for key in given):
            return False
        lacking = state.keys() - given.keys()
        if not lacking or (is_part and lacking.isdisjoint(essential)):
            return True
        # Heads or adapters may be loaded by themselves, on top of a backbone that has its weights.
        return self._has_loaded and is_alone and given.keys().isdisjoint(essential)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # torch and mmengine call this before they touch any of our layers, and then hand each layer
        # its part of this very dict. mmengine only logs what goes into error_msgs, hence raising.
        self._translate(state_dict, prefix, Checkpoint(UNNAMED, {}), strangers=unexpected_keys)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        self._has_loaded = True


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


def _shape(value: Any) -> Any:
    return getattr(value, "shape", None)


def _warn(message: str | None) -> None:
    if message:
        print_log(message, logger="current", level=logging.WARNING)
