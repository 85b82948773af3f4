"""Finding an equivariant model in a checkpoint, by the design that it stores."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from mmswin.checkpoint.design import DESIGN_KEY, as_arguments, decode, decode_ablation
from mmswin.checkpoint.detect import without_wrappers
from mmswin.checkpoint.read import Checkpoint
from mmswin.errors import CheckpointError

Design = TypeVar("Design", bound=tuple[Any, ...])


class Stored(NamedTuple):
    """A checkpoint's tensors: those of the model that has a design, and the rest."""

    prefix: str
    tensors: dict[str, Tensor]  # without the prefix
    others: dict[str, Tensor]

    @property
    def is_swin(self) -> bool:
        return any(key.startswith("stages.") for key in self.tensors)


def read_design(name: str, stored: Tensor, kind: type[Design], model: str) -> Design:
    try:
        return kind(**decode(stored))
    except (ValueError, TypeError) as error:
        raise CheckpointError(
            f"{name} is not of an {model}, or is damaged, or from a newer mmswin: its "
            f"{DESIGN_KEY} does not fit ({error})."
        ) from error


def find_model(name: str, tensors: Mapping[str, Tensor], prefix: str | None) -> dict[str, Tensor]:
    """The tensors of the one equivariant model among them, without their prefix; or none."""
    return stored.tensors if (stored := _split(name, tensors, prefix)) else {}


def find_equivariant(checkpoint: Checkpoint, prefix: str | None) -> Stored | None:
    """None for an ordinary model, and for an ablation, which stores a design too."""
    stored = _split(checkpoint.name, checkpoint.model_tensors(), prefix)
    return None if stored is None or decode_ablation(stored.tensors[DESIGN_KEY]) else stored


def _split(name: str, tensors: Mapping[str, Tensor], prefix: str | None) -> Stored | None:
    tensors = without_wrappers(tensors)
    found = [key.removesuffix(DESIGN_KEY) for key in tensors if key.endswith(DESIGN_KEY)]
    found = [each for each in found if each.removeprefix("module.").startswith(prefix or "")]
    if len(found) > 1:
        raise CheckpointError(f"{name} holds models under {found}. Choose one with prefix=.")
    if not found:
        return None
    (at,) = found
    own = {key[len(at) :]: value for key, value in tensors.items() if key.startswith(at)}
    return Stored(at, own, {key: tensors[key] for key in tensors if not key.startswith(at)})


def describe(design: Any, fields: list[str]) -> str:
    return as_arguments({field: getattr(design, field) for field in fields})
