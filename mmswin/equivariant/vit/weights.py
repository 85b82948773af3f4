"""Fitting stored weights to a ViT, or refusing them."""

from collections.abc import Mapping

from torch import Tensor

from mmswin.checkpoint.design import DESIGN_KEY, encode
from mmswin.checkpoint.detect import check_values
from mmswin.equivariant.stored import describe, read_design
from mmswin.equivariant.vit.design import Design
from mmswin.equivariant.vit.restriction import restrict_weights
from mmswin.errors import CheckpointError


def fit_weights(
    name: str, given: Mapping[str, Tensor], design: Design, own: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """``given`` as weights for ``design``, whose state dict is ``own``. The head stays as it is."""
    if DESIGN_KEY not in given:
        raise CheckpointError(
            f"{name} lacks {DESIGN_KEY}, so it is not the state of an EquivariantViT. Load one "
            "that such a model saved, whole. If its keys have another prefix, name it in init_cfg."
        )
    stored = read_design(name, given[DESIGN_KEY], Design, "EquivariantViT")
    _require_ancestor(name, stored, design)
    body = [key for key in own if key != DESIGN_KEY and not key.startswith("head.")]
    head = {key: value for key, value in given.items() if key.startswith("head.")}
    weights = {key: given[key] for key in given if key != DESIGN_KEY and key not in head}
    check_values(name, {**weights, **head})
    if stored != design:
        try:
            weights = restrict_weights(weights, stored, design)
        except RuntimeError as error:
            raise CheckpointError(
                f"{name} is not a whole model of {stored.group}. {error}"
            ) from None
    for key in body:
        if key not in weights or weights[key].shape != own[key].shape:
            raise CheckpointError(f"{name} lacks {key}, or has it in another shape. Save it again.")
    return {**weights, **head, DESIGN_KEY: encode(design._asdict())}


def _require_ancestor(name: str, stored: Design, design: Design) -> None:
    """Refuse unless ``design`` is ``stored``, or a restriction of it."""
    is_ancestor = design.lineage[: len(stored.lineage)] == stored.lineage
    differing = [
        field
        for field in Design._fields
        if getattr(stored, field) != getattr(design, field)
        and not (is_ancestor and field in ("group", "restricted_from"))
    ]
    if not differing:
        return
    theirs, ours = describe(stored, differing), describe(design, differing)
    remedy = "Build the model with those arguments."
    if not is_ancestor and design.lineage[-1] <= stored.lineage[-1]:
        lineage = [*stored.restricted_from, stored.group]
        remedy += f" To go on with less symmetry, set restricted_from={lineage!r}."
    raise CheckpointError(f"{name} is of a ViT with {theirs}, but this one has {ours}. {remedy}")
