"""What Swin and DeiT share as OpenMMLab backbones: initialising, loading and freezing."""

from typing import Any, ClassVar, TypeVar

from mmengine.model import BaseModule, initialize
from torch import Tensor, nn

from mmswin.backbones.weights import Loader, read_pretrained, split_init_cfg
from mmswin.checkpoint.design import StoresDesign
from mmswin.checkpoint.read import UNNAMED, Checkpoint
from mmswin.errors import ArgumentError

Self = TypeVar("Self", bound="Backbone")

_UNDECAYED = (
    *("absolute_pos_embed", "relative_position_bias_table", "cpb_mlp"),
    *("logit_scale", "cls_token"),
)


class Backbone(BaseModule, StoresDesign):
    """Loads a checkpoint of any known layout completely, or raises and stays as it was."""

    loader: ClassVar[type[Loader]]
    in_channels: int
    frozen_stages: int
    has_loaded = False

    @property
    def out_channels(self) -> tuple[int, ...]:
        """The channels of each output, for a neck's ``in_channels``."""
        raise NotImplementedError

    def init_weights(self) -> None:
        """Load the checkpoint that ``init_cfg`` names, or else initialise for training afresh.

        Weights that have been loaded are never replaced by random ones.
        """
        pretrained, others = split_init_cfg(self.init_cfg)
        if pretrained:
            fitted = self.loader(self).fit(read_pretrained(pretrained), pretrained.get("prefix"))
            initialize(self, others)
            self.load_state_dict(self.state_dict() | fitted)
        elif not self.has_loaded:
            self.reset_parameters()
            initialize(self, others)
        self._is_init = True

    def reset_parameters(self) -> None:
        """Initialise as the authors do for training from scratch."""
        self.has_loaded = False
        self.restore_design()
        module: Any
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
            elif module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()

    def no_weight_decay(self) -> set[str]:
        """What the recipes exempt from decay: norms, positions, V2's scale and class tokens."""
        return {
            name
            for name, _ in self.named_parameters()
            for part in name.split(".")
            if part.startswith("norm") or part in _UNDECAYED
        }

    def train(self: Self, mode: bool = True) -> Self:
        super().train(mode)
        self._freeze_stages()
        return self

    def _frozen_modules(self) -> list[nn.Module]:
        raise NotImplementedError

    def _freeze_stages(self) -> None:
        if self.frozen_stages < 0:
            return
        for module in self._frozen_modules():
            module.eval().requires_grad_(False)
        for name in ("absolute_pos_embed", "cls_token"):  # they count with the embedding
            if hasattr(self, name):
                getattr(self, name).requires_grad_(False)

    def _check_input(self, x: Tensor) -> None:
        if x.ndim != 4 or x.shape[1] != self.in_channels or x.shape[2] == 0 or x.shape[3] == 0:
            raise ArgumentError(
                f"{type(self).__name__} takes [batch, {self.in_channels}, height, width] images "
                f"of at least 1x1 pixels; got {list(x.shape)}. in_channels sets the channel count."
            )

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
        self.loader(self).translate(state_dict, prefix, Checkpoint(UNNAMED, {}), unexpected_keys)
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        self.has_loaded = True
