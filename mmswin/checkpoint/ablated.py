"""The design that one of the paper's ablations stores beside its weights."""

import json
from typing import Any

import torch
from torch import Tensor

# Backbone arguments, as JSON gives them back. An ordinary Swin's design is empty.
Design = dict[str, Any]

ABLATION_ARGUMENTS = frozenset(
    ("attn_method", "performer_features", "use_query_key", "use_rel_pos_bias")
)
# These are stored too, since the shapes need not show them.
SIZES = ("num_heads", "window_size")


def encode(design: Design) -> Tensor:
    return torch.tensor(list(json.dumps(design).encode()), dtype=torch.uint8)


def decode(stored: Any) -> Design:
    """Empty for anything but an ablation's design; ``find_swin`` refuses any other."""
    try:
        # A script that halves or averages checkpoints turns these into floats too.
        design = json.loads(bytes(map(round, stored.tolist())))
        return design if set(SIZES) < design.keys() <= {*SIZES, *ABLATION_ARGUMENTS} else {}
    except (AttributeError, TypeError, ValueError, OverflowError, NotImplementedError):
        return {}


def describe(design: Design, other: Design) -> str:
    """In words, with only those sizes in which it differs from ``other``."""
    if not design:
        return "an ordinary Swin"
    shown = {k: v for k, v in design.items() if k not in SIZES or other.get(k, v) != v}
    return f"the ablation {spell(shown)}"


def spell(design: Design) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in design.items())
