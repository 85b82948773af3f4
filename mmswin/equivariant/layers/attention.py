"""Self-attention whose heads are subspaces that the group preserves, so scores are invariant."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.equivariant.groups import Representation
from mmswin.equivariant.layers.linear import IrrepLinear
from mmswin.errors import ArgumentError, require_choice

ATTENTION_KINDS = ("coupled", "irrepwise")


class EquivariantAttention(nn.Module):
    """Global attention over ``[B, tokens, channels]``.

    A ``'coupled'`` head takes an equal share of every irrep. An ``'irrepwise'`` head takes copies
    of one irrep, and each irrep has ``num_heads`` of them. No head splits a copy.
    """

    def __init__(
        self, representation: Representation, num_heads: int, kind: str = "coupled"
    ) -> None:
        super().__init__()
        require_choice("attention", kind, ATTENTION_KINDS)
        if any(count % num_heads or not count for count in representation.multiplicities):
            raise ArgumentError(f"{num_heads} heads cannot each have a share of {representation}.")
        self.num_heads, self.kind = num_heads, kind
        # An irrep's copies are ordered (query/key/value, head, copy).
        self.qkv = IrrepLinear(representation, representation * 3)
        self.proj = IrrepLinear(representation, representation)
        self._sizes = representation.component_sizes
        dims = [irrep.dim for irrep, _ in representation]
        self._components_together = [sum(dims)] if kind == "coupled" else dims

    def forward(self, x: Tensor) -> Tensor:
        results: list[Tensor] = []
        for (query, key, value), widths in self.project(x):
            attended = F.scaled_dot_product_attention(query, key, value)
            results += attended.transpose(1, 2).split(widths, dim=-1)
        return self.proj(torch.cat([each.flatten(2) for each in results], dim=-1))

    def project(self, x: Tensor) -> list[tuple[tuple[Tensor, ...], list[int]]]:
        """For each set of heads: queries, keys and values, and the widths of a head's parts."""
        components = [
            component.unflatten(-1, (3, self.num_heads, size // self.num_heads))
            for component, size in zip(
                self.qkv(x).split([3 * size for size in self._sizes], dim=-1),
                self._sizes,
                strict=True,
            )
        ]
        sets = []
        for count in self._components_together:
            together, components = components[:count], components[count:]
            joined = torch.cat(together, dim=-1) if count > 1 else together[0]
            sets.append((joined.permute(2, 0, 3, 1, 4).unbind(), [t.shape[-1] for t in together]))
        return sets

    def extra_repr(self) -> str:
        return f"{self.kind}, heads={self.num_heads}"
