"""Giving each orientation its own frame.

No shifted partition into windows of 7 is symmetric, and neither is padding at the bottom and right.
But g op(g^-1 x_g) is equivariant for any op at all, so each orientation is turned upright first.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from mmswin.equivariant.groups import Group
from mmswin.ops.permutation import Permutation
from mmswin.ops.tracing import cached_constant, is_tracing


class Frames(NamedTuple):
    """Each g^-1 is flips, and then perhaps a transposition, which would change the map's shape.

    So only the flips are carried out, and the orientations go in one or two batches.
    """

    flips: tuple[tuple[int, ...], ...]  # for each orientation, axes of [B, H, W, C]
    batches: tuple[tuple[int, ...], ...]  # the orientations that are then upright; the others

    def enter(self, x: Tensor) -> list[Tensor]:
        """``[B, H, W, orientations * c]`` to batches of ``[orientations * B, H, W, c]``."""
        if _gathers(x):
            batch, height, width, channels = x.shape
            rows = x.reshape(-1, channels // len(self.flips))
            entered = _permutation(x, self, batch, height, width).apply(rows)
            return list(entered.view(-1, height, width, rows.shape[1]).chunk(len(self.batches)))
        return self._enter_by_flips(x)

    def _enter_by_flips(self, x: Tensor) -> list[Tensor]:
        parts = x.unflatten(-1, (len(self.flips), -1)).unbind(-2)
        return [torch.cat([self._flip(g, parts[g]) for g in batch]) for batch in self.batches]

    def leave(self, batches: Sequence[Tensor]) -> Tensor:
        """The inverse of ``enter``."""
        if _gathers(batches[0]):
            x = torch.cat(list(batches)) if len(batches) > 1 else batches[0]
            size = (len(x) // len(self.flips), *x.shape[1:3])
            return _permutation(x, self, *size).undo(x.flatten(0, 2)).view(*size, -1)
        parts = {
            g: self._flip(g, part)
            for members, x in zip(self.batches, batches, strict=True)
            for g, part in zip(members, x.unflatten(0, (len(members), -1)).unbind(), strict=True)
        }
        return torch.cat([parts[g] for g in range(len(self.flips))], dim=-1)

    def apply(self, operation: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """g operation(g^-1 x_g) for every orientation g."""
        upright, *others = self.enter(x)
        transposed = [operation(each.transpose(1, 2)).transpose(1, 2) for each in others]
        return self.leave([operation(upright), *transposed])

    def _flip(self, orientation: int, x: Tensor) -> Tensor:
        return x.flip(self.flips[orientation]) if self.flips[orientation] else x


def _gathers(x: Tensor) -> bool:
    """A GPU would wait for the launch of each flip, so one gather does them all."""
    return x.is_cuda and not is_tracing() and x.numel() > 0


@cached_constant
def _permutation(device: torch.device, frames: Frames, *size: int) -> Permutation:
    """What ``enter`` does to a row for each orientation of each token of ``[B, H, W]`` maps."""
    numbers = torch.arange(math.prod(size) * len(frames.flips), device=device)
    entered = torch.cat(frames._enter_by_flips(numbers.view(*size, -1))).flatten()
    return Permutation.of(entered, numbers, len(numbers))


@cache
def frames_of(group: Group) -> Frames:
    matrices = [element.matrix().round().tolist() for element in group.elements]
    flips = [tuple(axis for axis in (1, 2) if sum(each[axis - 1]) < 0) for each in matrices]
    upright = tuple(g for g, each in enumerate(matrices) if each[0][0])
    transposed = tuple(g for g, each in enumerate(matrices) if not each[0][0])
    return Frames(tuple(flips), (upright, transposed) if transposed else (upright,))
