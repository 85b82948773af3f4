"""Finding an equivariant model in a checkpoint, by the design that it stores."""

from collections.abc import Mapping
from typing import Any, TypeVar

from torch import Tensor

from mmswin.checkpoint.design import DESIGN_KEY, as_arguments, decode
from mmswin.checkpoint.detect import without_wrappers
from mmswin.errors import CheckpointError

Design = TypeVar("Design", bound=tuple[Any, ...])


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
    tensors = without_wrappers(tensors)
    found = [key.removesuffix(DESIGN_KEY) for key in tensors if key.endswith(DESIGN_KEY)]
    found = [each for each in found if each.removeprefix("module.").startswith(prefix or "")]
    if len(found) > 1:
        raise CheckpointError(f"{name} holds models under {found}. Choose one with prefix=.")
    return {k[len(at) :]: v for at in found for k, v in tensors.items() if k.startswith(at)}


def describe(design: Any, fields: list[str]) -> str:
    return as_arguments({field: getattr(design, field) for field in fields})
