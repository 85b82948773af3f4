"""How the DeiT baseline gets its weights: ``init_weights`` and ``load_state_dict``."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mmengine.logging import print_log
from mmengine.model import BaseModule, initialize
from torch import Tensor

from mmswin.backbones.weights import read_pretrained, split_init_cfg
from mmswin.checkpoint.detect import check_values
from mmswin.checkpoint.read import UNNAMED, Checkpoint
from mmswin.checkpoint.vit import ViTTarget, fit_vit
from mmswin.errors import CheckpointError


class CheckedViTLoading(BaseModule):
    """Loads a ViT checkpoint of any known layout completely, or raises and stays as it was."""

    _has_loaded = False

    def reset_parameters(self) -> None:
        raise NotImplementedError

    def _load_target(self) -> ViTTarget:
        raise NotImplementedError

    def init_weights(self) -> None:
        """Load the checkpoint that ``init_cfg`` names, or else initialise for training afresh.

        Weights that have been loaded are never replaced by random ones.
        """
        pretrained, others = split_init_cfg(self.init_cfg)
        if pretrained:
            fitted = self._fit(read_pretrained(pretrained), pretrained.get("prefix"))
            initialize(self, others)
            self.load_state_dict(self.state_dict() | fitted)
        elif not self._has_loaded:
            self.reset_parameters()
            initialize(self, others)
        self._is_init = True

    def _fit(self, checkpoint: Checkpoint, prefix: str | None = None) -> dict[str, Tensor]:
        fitted = fit_vit(checkpoint, self._load_target(), prefix)
        print_log(fitted.summary, logger="current")
        return fitted.tensors

    def _translate(
        self, state_dict: dict[str, Any], prefix: str, origin: Checkpoint, strangers: Sequence[str]
    ) -> None:
        """Replace the entries under ``prefix`` by the backbone's own, or raise."""
        content = {key: value for key, value in state_dict.items() if key.startswith(prefix)}
        own = {prefix + key: value for key, value in self.state_dict().items()}
        if {k: getattr(v, "shape", None) for k, v in content.items()} == {
            k: v.shape for k, v in own.items()
        }:
            check_values(origin.name, content)
        elif content:
            fitted = self._fit(replace(origin, content=content))
            for key in content:
                del state_dict[key]
            # What a whole model's checkpoint lacks of the pyramid counts among its missing keys.
            state_dict.update({} if prefix else own)
            state_dict.update({prefix + key: value for key, value in fitted.items()})
        elif strangers or not self._has_loaded:  # else a head, on top of a loaded backbone
            raise CheckpointError(
                f"{origin.name} has nothing under {prefix!r}, where the model has a DeiT. A ViT "
                "classifier's weights go in model.backbone.init_cfg."
            )

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        *rest: Any,
    ) -> None:
        self._translate(state_dict, prefix, Checkpoint(UNNAMED, {}), strangers=unexpected_keys)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, *rest
        )
        self._has_loaded = True
