"""The most general equivariant linear map. By Schur's lemma, it never mixes different irreps."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.equivariant.groups import Representation
from mmswin.errors import ArgumentError


def block_diagonal_linear(x: Tensor, blocks: list[Tensor], bias: Tensor | None = None) -> Tensor:
    """Each block on its own run of channels. ``bias`` is the first block's."""
    # Two axes, because only then does BLAS read a slice of the channels in place.
    pieces = x.reshape(-1, x.shape[-1]).split([block.shape[1] for block in blocks], dim=1)
    results = [
        F.linear(piece, block, None if number else bias)
        for number, (piece, block) in enumerate(zip(pieces, blocks, strict=True))
    ]
    y = torch.cat(results, dim=1) if len(results) > 1 else results[0]
    return y.view(*x.shape[:-1], y.shape[1])


class IrrepLinear(nn.Module):
    """One matrix for each irrep, shared by its components, and a bias on the trivial irrep.

    A complex irrep has two matrices, which act as the real and imaginary part of one.
    """

    def __init__(self, source: Representation, target: Representation, bias: bool = True) -> None:
        super().__init__()
        if source.group != target.group:
            raise ArgumentError(f"No linear layer maps {source.group} to {target.group} features.")
        self.source, self.target = source, target
        self.weights = nn.ParameterDict()
        # The diagonal: each block's irrep name, inputs and outputs.
        self._blocks: list[tuple[str, int, int]] = []
        for (irrep, inputs), outputs in zip(source, target.multiplicities, strict=True):
            if irrep.is_complex:
                self._blocks.append((irrep.name, 2 * inputs, 2 * outputs))
            else:
                self._blocks += [(irrep.name, inputs, outputs)] * irrep.dim
            if inputs and outputs:
                shape = (2, outputs, inputs) if irrep.is_complex else (outputs, inputs)
                self.weights[irrep.name] = nn.Parameter(torch.empty(shape))
        trivial = target.multiplicities[0]
        self.bias = nn.Parameter(torch.empty(trivial)) if bias and trivial else None
        self.reset_parameters()

    def reset_parameters(self, gain: float = 3**-0.5) -> None:
        """Outputs start at ``gain`` times the inputs' size; the default is ``nn.Linear``'s."""
        for name, inputs, _ in dict.fromkeys(self._blocks):
            if name in self.weights:
                nn.init.normal_(self.weights[name], std=gain * inputs**-0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return block_diagonal_linear(x, self.blocks(), self.bias)

    def blocks(self) -> list[Tensor]:
        """The matrices on the diagonal."""
        like = next(self.parameters(), torch.empty(0))
        blocks = []
        for name, inputs, outputs in self._blocks:
            weight = self.weights[name] if inputs and outputs else like.new_zeros(outputs, inputs)
            if weight.ndim == 3:
                real, imaginary = weight
                weight = torch.cat([weight.flatten(0, 1), torch.cat([-imaginary, real])], dim=1)
            blocks.append(weight)
        return blocks

    def dense(self) -> tuple[Tensor, Tensor | None]:
        """The weight and bias of the ``nn.Linear`` that computes the same."""
        weight = torch.block_diag(*self.blocks())
        if self.bias is None:
            return weight, None
        return weight, F.pad(self.bias, (0, len(weight) - len(self.bias)))

    @torch.no_grad()
    def load_dense(self, weight: Tensor, bias: Tensor | None = None) -> None:
        """Take the nearest equivariant map to a dense one: itself, if it is equivariant."""
        rows = weight.split([irrep.dim * count for irrep, count in self.target])
        for number, (irrep, _) in enumerate(self.source):
            if irrep.name in self.weights:
                block = rows[number].split([i.dim * count for i, count in self.source], 1)[number]
                parts = block.unflatten(0, (irrep.dim, -1)).unflatten(2, (irrep.dim, -1))
                nearest = parts.diagonal(dim1=0, dim2=2).mean(-1)
                if irrep.is_complex:
                    nearest = torch.stack([nearest, (parts[1, :, 0] - parts[0, :, 1]) / 2])
                self.weights[irrep.name].copy_(nearest)
        if self.bias is not None:
            self.bias.zero_() if bias is None else self.bias.copy_(bias[: len(self.bias)])

    def extra_repr(self) -> str:
        return f"{self.source} -> {self.target}"
