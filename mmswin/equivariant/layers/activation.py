"""The nonlinearity: pointwise on a G-set, which the group only permutes."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from mmswin.equivariant.groups import GSet, Representation
from mmswin.equivariant.layers.constant import Constant


class FourierActivation(nn.Module):
    """Inverse Fourier transform, ``activation``, Fourier transform.

    The G-set is ``copies`` of each of ``spaces``. It decides the ``representation`` that goes in
    and comes out, in which an irrep's copies are ordered (space, copy in the space, copy of it).
    """

    def __init__(
        self, spaces: Sequence[tuple[GSet, int]], activation: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.activation = nn.GELU() if activation is None else activation
        self.copies = [copies for _, copies in spaces]
        contents, transforms = zip(*(space.fourier() for space, _ in spaces), strict=True)
        self.transforms = nn.ModuleList(Constant(transform) for transform in transforms)
        shares = [(each * n).multiplicities for each, n in zip(contents, self.copies, strict=True)]
        self.representation = Representation(
            contents[0].group, tuple(map(sum, zip(*shares, strict=True)))
        )
        # The channels are runs, each with one Fourier coefficient of all copies of one space.
        self._space_of_run = [
            space
            for counts in zip(*(each.component_sizes for each in contents), strict=True)
            for space, count in enumerate(counts)
            for _ in range(count)
        ]

    def forward(self, x: Tensor) -> Tensor:
        if len(self.representation.group) == 1:
            return self.activation(x)
        results = []
        for coefficients, constant in zip(self._by_space(x), self.transforms, strict=True):
            transform = cast(Constant, constant).value.to(x.dtype)
            values = self.activation(transform.T @ coefficients.flatten(1))
            results.append(list((transform @ values).view(coefficients.shape).unbind()))
        return torch.cat([results[space].pop(0) for space in self._space_of_run], dim=-1)

    def to_points(self) -> Tensor:
        """The orthogonal matrix from channels to the values at every point of the G-set."""
        channels = torch.eye(self.representation.dim, dtype=torch.float64, device="cpu")
        values = [
            torch.einsum("rp,rxc->pcx", constant.exact, coefficients).flatten(0, 1)
            for coefficients, constant in zip(
                self._by_space(channels), self.transforms, strict=True
            )
        ]
        return torch.cat(values)

    def _by_space(self, x: Tensor) -> list[Tensor]:
        """``[coefficients, ..., copies]`` for each space, which one matrix product transforms."""
        runs = x.split([self.copies[space] for space in self._space_of_run], dim=-1)
        owned = list(zip(self._space_of_run, runs, strict=True))
        return [
            torch.stack([run for owner, run in owned if owner == space])
            for space in range(len(self.copies))
        ]
