"""The design that an equivariant or ablated model stores beside its weights, as JSON in a buffer.

Shapes cannot tell C4 from D2, or a sliding window of 7 from a shifted one of 4. So the weights
alone would load into a model that computes something else.
"""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

# A model's arguments, as JSON gives them back. An ordinary Swin's design is empty.
Design = Mapping[str, Any]

DESIGN_KEY = "stored_design"
ABLATION_ARGUMENTS = frozenset(
    ("attn_method", "performer_features", "use_query_key", "use_rel_pos_bias")
)
# An ablation stores these too, since its shapes need not show them.
ABLATION_SIZES = ("num_heads", "window_size")


class StoresDesign(nn.Module):
    """Saves the design itself and not the buffer, which ``to_empty`` or a cast may have spoilt."""

    _design: Design | None = None

    def store_design(self, design: Design) -> None:
        self._design = design
        self.register_buffer(DESIGN_KEY, encode(design))

    def restore_design(self) -> None:
        if self._design is not None:
            self.get_buffer(DESIGN_KEY).copy_(encode(self._design))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._design is not None and not keep_vars:  # tracers want the buffer itself
            device = destination[prefix + DESIGN_KEY].device
            destination[prefix + DESIGN_KEY] = encode(self._design, device)


def encode(design: Design, device: torch.device | None = None) -> Tensor:
    """The bytes of the design's JSON, since every checkpoint format can hold a tensor."""
    return torch.tensor(list(json.dumps(design).encode()), dtype=torch.uint8, device=device)


def decode(stored: Any) -> Design:
    """Raises ``ValueError`` for anything that ``encode`` did not make."""
    try:
        # A script that halves or averages checkpoints turns the bytes into floats too.
        return {**json.loads(bytes(map(round, stored.tolist())))}
    except (AttributeError, TypeError, OverflowError, NotImplementedError) as error:
        raise ValueError(str(error)) from error


def decode_ablation(stored: Any) -> Design:
    """Empty for anything but an ablation's design."""
    try:
        design = decode(stored)
    except ValueError:
        return {}
    is_ablation = set(ABLATION_SIZES) < design.keys() <= {*ABLATION_SIZES, *ABLATION_ARGUMENTS}
    return design if is_ablation else {}


def describe_ablation(design: Design, other: Design) -> str:
    """In words, with only those sizes in which it differs from ``other``."""
    if not design:
        return "an ordinary Swin"
    shown = {k: v for k, v in design.items() if k not in ABLATION_SIZES or other.get(k, v) != v}
    return f"the ablation {as_arguments(shown)}"


def as_arguments(design: Design) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in design.items())
