"""The design that an equivariant model keeps in its state dict.

Shapes cannot tell C4 from D2, or one attention kind from another, so the weights alone would load
into a model that computes something else.
"""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mmswin.checkpoint.detect import DESIGN_KEY, without_wrappers
from mmswin.errors import CheckpointError

Design = TypeVar("Design", bound=tuple[Any, ...])


class StoresDesign(nn.Module):
    """Saves ``design`` itself, since ``to_empty`` or a cast may have spoilt the buffer."""

    design: Any

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars:  # which tracers pass, to get the very tensors
            device = destination[prefix + DESIGN_KEY].device
            destination[prefix + DESIGN_KEY] = encode_design(self.design, device)


def encode_design(design: Any, device: torch.device | None = None) -> Tensor:
    """A named tuple as the bytes of its JSON, since every checkpoint format can hold a tensor."""
    text = json.dumps(design._asdict())
    return torch.tensor(list(text.encode()), dtype=torch.uint8, device=device)


def decode_design(name: str, stored: Tensor, kind: type[Design], model: str) -> Design:
    try:
        # A script that halves or averages checkpoints turns these into floats too.
        return kind(**json.loads(bytes(map(round, stored.tolist()))))
    except (ValueError, TypeError, OverflowError) as error:
        raise CheckpointError(
            f"{name} is not of an {model}, or is damaged, or from a newer mmswin: its "
            f"{DESIGN_KEY} does not fit ({error})."
        ) from error


def find_model(name: str, tensors: Mapping[str, Tensor], prefix: str | None) -> dict[str, Tensor]:
    """The tensors of the one equivariant model among them, without their prefix; or none."""
    tensors = without_wrappers(tensors)
    found = [key.removesuffix(DESIGN_KEY) for key in tensors if key.endswith(DESIGN_KEY)]
    found = [each for each in found if each.removeprefix("module.").startswith(prefix or "")]
    if len(found) > 1:
        raise CheckpointError(f"{name} holds models under {found}. Choose one with prefix=.")
    return {k[len(at) :]: v for at in found for k, v in tensors.items() if k.startswith(at)}


def describe(design: Any, fields: list[str]) -> str:
    return ", ".join(f"{field}={getattr(design, field)!r}" for field in fields)
