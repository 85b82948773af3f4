"""Group linear layers in the Fourier domain, for inference. ``csrc/fourier.cpp`` has the method."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from mmswin.errors import ArgumentError
from mmswin.ops.native import library
from mmswin.ops.native.kernels import active_library, dense, empty, optional, sizes

_MOST_ORIENTATIONS = 8


class Layer(NamedTuple):
    matrices: Tensor  # [matrices, outputs, inputs]
    bias: Tensor | None  # [outputs]


class Norm(NamedTuple):
    weight: Tensor
    bias: Tensor
    eps: float
    joint: bool


class Place(NamedTuple):
    """Where one orientation lies in ``[orientations * B, H, W, c]``, and how it is flipped."""

    position: int
    flips_rows: bool
    flips_columns: bool


def fourier_layers(
    x: Tensor,
    transform: Tensor,
    entries: Sequence[Sequence[int]],
    layers: Sequence[Layer],
    norm: Norm | None = None,
    residual: Tensor | None = None,
    sources: Sequence[Place] | None = None,
    targets: Sequence[Place] | None = None,
) -> Tensor:
    """``residual + layers(norm(x))``, with a GELU between two layers.

    A layer applies ``transform`` over the orientations, takes coefficient b to a by its matrix
    number ``entries[a][b]`` (none if -1), transforms back and adds its bias. ``x`` and the result
    are ``[B, H, W, orientations * c]``, or else laid out as ``sources`` and ``targets`` say.
    """
    size = len(entries)
    if size not in (2, 4, _MOST_ORIENTATIONS) or len(layers) not in (1, 2):
        raise ArgumentError(f"Cannot run {len(layers)} layers on {size} orientations.")
    (matrices, middle, inputs), (_, outputs, _) = (
        sizes("matrices", each.matrices, 3) for each in (layers[0], layers[-1])
    )
    if any(len(row) != size or min(row) < -1 or not 0 <= max(row) < matrices for row in entries):
        raise ArgumentError(f"entries must be square, and point into {matrices} matrices.")
    images, height, width, _ = sizes("x", x, 4)
    grid = (images // size if sources else images, height, width)
    out = empty(x, *_shape(grid, size, outputs, targets))

    first = _addresses(layers[0], matrices, middle, inputs)
    second = _addresses(layers[1], matrices, outputs, middle) if layers[1:] else (None, None)
    affine = [dense("the norm", each, (inputs,)) for each in norm[:2]] if norm else [None, None]
    shape = library.FourierShape(
        *grid,
        size,
        inputs,
        middle if len(layers) == 2 else 0,
        outputs,
        0 if norm is None else 1 if norm.joint else size,
        *_layout(sources, size),
        *_layout(targets, size),
        *(entry for row in entries for entry in row),
    )
    active_library().run(
        "fourier_layers",
        shape,
        norm.eps if norm else 0.0,
        dense("x", x, _shape(grid, size, inputs, sources)),
        dense("transform", transform, (size, size)),
        *affine,
        *first,
        *second,
        optional("residual", residual, out.shape),
        dense("out", out, out.shape),
    )
    return out


def _shape(
    grid: Sequence[int], size: int, fields: int, places: Sequence[Place] | None
) -> tuple[int, ...]:
    return (size * grid[0], *grid[1:], fields) if places else (*grid, size * fields)


def _layout(places: Sequence[Place] | None, size: int) -> list[int]:
    """``FourierLayout`` in ``csrc/kernels.h``."""
    if places and sorted(place.position for place in places) != list(range(size)):
        raise ArgumentError(f"Each of {size} orientations needs a place of its own; got {places}.")
    numbers = [int(value) for place in places or () for value in place]
    return [bool(places), *numbers, *[0] * (3 * _MOST_ORIENTATIONS - len(numbers))]


def _addresses(layer: Layer, *shape: int) -> tuple[int, int | None]:
    return dense("matrices", layer.matrices, shape), optional("bias", layer.bias, shape[1:2])
