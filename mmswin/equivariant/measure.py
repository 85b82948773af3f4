"""Measuring how far a model is from equivariant, by running it on moved inputs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmswin.equivariant.groups import Element, Group
from mmswin.equivariant.raster import keeps_pixels, turn_fields, turn_image
from mmswin.equivariant.vit import EquivariantViT

Action = Callable[[Element, Tensor], Tensor]
Outputs = Mapping[str, Tensor]


class Errors(NamedTuple):
    """|f(g x) - g f(x)| / |g f(x)| for each element g and each output."""

    moved: str  # "image" or "samples"
    values: dict[Element, dict[str, float]]

    def is_exact(self, element: Element) -> bool:
        """Whether nothing was interpolated, so that only rounding can excuse an error."""
        return self.moved == "samples" or keeps_pixels(element)


def unchanged(element: Element, output: Tensor) -> Tensor:
    return output


@torch.no_grad()
def randomise(model: nn.Module, seed: int = 0) -> None:
    """Give every parameter a value that matters: a new model's gains and biases hide mistakes."""
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.ndim <= 1:
            parameter.copy_(0.2 * noise + name.endswith("weight"))
        else:
            outputs = parameter.shape[1 if parameter.ndim == 3 else 0]
            parameter.copy_(noise * (outputs / parameter.numel()) ** 0.5)


@torch.no_grad()
def compare(
    run: Callable[[Element], Outputs], actions: Mapping[str, Action], group: Group
) -> dict[Element, dict[str, float]]:
    """``run`` gives the outputs for an input moved by an element; ``actions`` move each output."""
    plain, errors = run(Element()), {}
    for element in group.elements[1:]:
        moved = run(element)
        errors[element] = {
            name: _relative_error(moved[name], actions[name](element, plain[name]))
            for name in plain
        }
    return errors


def classifier_errors(
    classify: Callable[[Tensor], Tensor], images: Tensor, group: Group
) -> list[Errors]:
    def run(element: Element) -> Outputs:
        return {"logits": classify(turn_image(element, images))}

    return [Errors("image", compare(run, {"logits": unchanged}, group))]


def map_errors(name: str, run: Callable[[Tensor], Tensor], images: Tensor, group: Group) -> Errors:
    """For one output that should move as the image does."""
    values = compare(lambda g: {name: run(turn_image(g, images))}, {name: turn_image}, group)
    return Errors("image", values)


def pyramid_errors(backbone: Any, images: Tensor, group: Group) -> Errors:
    """For each of a backbone's maps. Only an equivariant Swin's have orientations to permute."""

    def act(element: Element, maps: Tensor) -> Tensor:
        is_regular = getattr(backbone, "output", None) == "regular" and element in backbone.group
        return (
            turn_fields(backbone.group, element, maps) if is_regular else turn_image(element, maps)
        )

    def run(element: Element) -> Outputs:
        maps = backbone(turn_image(element, images))
        return {f"map {number}": each for number, each in enumerate(maps)}

    return Errors("image", compare(run, defaultdict(lambda: act), group))


def vit_errors(
    classify: Callable[[Tensor], Tensor], vit: EquivariantViT, images: Tensor, group: Group
) -> list[Errors]:
    """The errors of a classifier that contains ``vit``, for a subgroup of the ViT's group."""
    pixels, centres = vit.grid.gsets(group)
    act = vit.representation.act
    actions: dict[str, Action] = {
        "patch tokens": lambda element, x: centres.act(element, act(element, x), axis=1),
        "class token": act,
        "logits": unchanged,
    }

    def outputs(images: Tensor) -> Outputs:
        with recording(vit.norm) as seen:
            logits = classify(images)
        logits = logits if isinstance(logits, Tensor) else logits[-1]  # a backbone by itself
        return {"patch tokens": seen[0][:, 1:], "class token": seen[0][:, 0], "logits": logits}

    def on_samples(element: Element) -> Outputs:
        def move(grid: nn.Module, inputs: Any, patches: Tensor) -> Tensor:
            return centres.act(element, pixels.act(element, patches, axis=2), axis=1)

        with vit.grid.register_forward_hook(move):
            return outputs(images)

    on_image = Errors("image", compare(lambda g: outputs(turn_image(g, images)), actions, group))
    if vit.grid.kind == "square":
        return [on_image]
    return [Errors("samples", compare(on_samples, actions, group)), on_image]


@contextmanager
def recording(module: nn.Module) -> Iterator[list[Any]]:
    """Collect what ``module`` returns."""
    seen: list[Any] = []
    with module.register_forward_hook(lambda module, inputs, output: seen.append(output)):
        yield seen


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    difference = (actual - expected).double().norm()
    return float(difference / expected.double().norm()) if difference else 0.0
