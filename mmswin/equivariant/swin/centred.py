"""Heads with invariant scores, as in the equivariant ViT.

All orientations share such a head's windows, so the windows must be symmetric themselves: one lies
in the middle of each axis, and whole ones follow outward.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.equivariant.groups import Group, GSet
from mmswin.equivariant.layers import Constant
from mmswin.equivariant.raster import square_points
from mmswin.equivariant.swin.fields import FieldDropout, MakeLinear
from mmswin.ops import WindowGeometry, window_attention
from mmswin.ops.fusion import apply_linear
from mmswin.ops.tracing import cached_constant, may_vary

# The operator has no mask, so each head gets one more channel, in which every query holds this and
# an empty slot's key its negative. Their score is below -16,000, whose exponential is exactly zero.
_REPULSION = 128.0


def centred_windows(length: int, window: int, shifted: bool) -> list[int]:
    """The widths of the windows along an axis. Of the two partitions, the shifted has more."""
    widest = min(length, window)
    partitions = []
    for middle in (widest - (length - widest) % 2, length % 2):
        whole, rest = divmod((length - middle) // 2, window)
        side = [window] * whole + [rest]
        partitions.append([width for width in (*reversed(side), middle, *side) if width])
    return sorted(partitions, key=len)[shifted]


def offset_orbits(group: Group, window: int) -> Tensor:
    """For each offset in a window, the number of its orbit: its row of the bias table."""
    offsets = GSet.of_points(group, square_points(2 * window - 1))
    return offsets.action.amin(0).unique(return_inverse=True)[1]


def head_shares(group: Group, kind: str) -> list[int]:
    """How many of a field's values, or of their Fourier coefficients, go to the same heads."""
    content, _ = GSet.of_cosets(group, "C1").fourier()
    return [len(group)] if kind == "coupled" else [irrep.dim * n for irrep, n in content]


class CentredAttention(nn.Module):
    """A ``'coupled'`` head takes whole fields; an ``'irrepwise'`` one takes one irrep of them."""

    def __init__(
        self,
        group: Group,
        fields: int,
        num_heads: int,
        kind: str,
        geometry: WindowGeometry,
        make_linear: MakeLinear,
        *,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        attn_drop_rate: float = 0.0,
        proj_drop_rate: float = 0.0,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.num_heads, self.kind, self.geometry, self.backend = num_heads, kind, geometry, backend
        self.qk_scale, self.attn_drop_rate = qk_scale, attn_drop_rate
        _, transform = GSet.of_cosets(group, "C1").fourier()
        self.transform = None if kind == "coupled" else Constant(transform)
        self._shares = head_shares(group, kind)

        orbits = offset_orbits(group, geometry.window[0])
        self.orbit_of_offset = Constant(orbits)
        table = torch.empty(len(orbits.unique()), num_heads * len(self._shares))
        self.relative_position_bias_table = nn.Parameter(table)
        self.qkv = make_linear(fields, 3 * fields, qkv_bias)
        self.proj = make_linear(fields, fields, True)
        self.proj_drop = FieldDropout(len(group), proj_drop_rate)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.trunc_normal_(self.relative_position_bias_table, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        attended = torch.cat([self._attend(part, table) for part, table in self.project(x)], dim=3)
        if self.transform is not None:
            attended = self.transform.value.T.to(attended.dtype) @ attended
        return self.proj_drop(apply_linear(self.proj, attended.flatten(3), self.backend))

    def project(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each share: its ``[B, H, W, share, 3 * fields]``, and its heads' bias table."""
        qkv = apply_linear(self.qkv, x, self.backend).unflatten(-1, (sum(self._shares), -1))
        if self.transform is not None:
            qkv = self.transform.value.to(qkv.dtype) @ qkv
        tables = self.relative_position_bias_table[self.orbit_of_offset.value]
        return [*zip(qkv.split(self._shares, dim=3), tables.split(self.num_heads, 1), strict=True)]

    def by_head(self, qkv: Tensor) -> Tensor:
        """A share's projection as ``[B, H, W, 3, heads, channels]``."""
        return qkv.unflatten(-1, (3, self.num_heads, -1)).movedim(3, 5).flatten(5)

    def _attend(self, qkv: Tensor, table: Tensor) -> Tensor:
        """``[B, H, W, share, 3 * fields]`` to ``[B, H, W, share, fields]``."""
        geometry, backend = self.geometry, self.backend
        share, window, by_head = qkv.shape[3], geometry.window[0], self.by_head(qkv)
        scale = self.qk_scale or by_head.shape[-1] ** -0.5
        mark, empty = _marks(qkv, self.num_heads, int(by_head.shape[-1]), float(scale), qkv.dtype)
        tokens = torch.cat([by_head, mark.expand(*by_head.shape[:-1], 1)], dim=-1).flatten(3)

        lay_out = _lay_out_any_size if may_vary(*qkv.shape[1:3]) else _lay_out
        laid_out, rows, columns = lay_out(tokens, empty, window, geometry.shift[0] > 0)
        attended = window_attention(
            laid_out,
            table,
            WindowGeometry(geometry.window),
            pad_value=empty,
            scale=scale,
            dropout_p=self.attn_drop_rate if self.training else 0.0,
            backend=backend,
        )[:, rows[:, None], columns]
        values = attended.unflatten(-1, (self.num_heads, -1))[..., :-1]
        return values.unflatten(-1, (share, -1)).transpose(3, 4).flatten(4)

    def extra_repr(self) -> str:
        return f"{self.kind}, heads={self.num_heads}, window={self.geometry.window}"


@cached_constant
def _marks(
    device: torch.device, heads: int, head_dims: int, scale: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The last channel of a real token's query, key and value, and a whole empty token."""
    part = torch.arange(3, device=device).view(3, 1, 1)
    query, key = ((part == each).to(dtype) for each in (0, 1))
    empty = F.pad((key * (-_REPULSION / scale)).expand(3, heads, 1), (head_dims, 0))
    return query * _REPULSION, empty.flatten()


def _lay_out(
    tokens: Tensor, empty: Tensor, window: int, shifted: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """A map whose windows all have the full width, and the rows and columns of its real tokens."""
    rows, tall = _slots(tokens, int(tokens.shape[1]), window, shifted)
    columns, wide = _slots(tokens, int(tokens.shape[2]), window, shifted)
    laid_out = empty.expand(tokens.shape[0], tall, wide, -1).clone()
    laid_out[:, rows[:, None], columns] = tokens
    return laid_out, rows, columns


@cached_constant
def _slots(device: torch.device, length: int, window: int, shifted: bool) -> tuple[Tensor, int]:
    """Where each position goes on an axis whose windows all have the full width, and its length."""
    widths = centred_windows(length, window, shifted)
    runs = [(0, 0)]  # ranges of slots; only a narrow window ends one
    for number, width in enumerate(widths):
        start = runs.pop()[0] if runs[-1][1] == number * window else number * window
        runs.append((start, number * window + width))
    return torch.cat([torch.arange(*run, device=device) for run in runs]), len(widths) * window


def _lay_out_any_size(
    tokens: Tensor, empty: Tensor, window: int, shifted: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """``_lay_out`` without a branch on a size, on a map that either partition fits on."""
    (batch, height, width, channels), device = tokens.shape, tokens.device
    rows, columns = (_slots_any_size(n, window, shifted, device) for n in (height, width))
    tall, wide = ((2 * ((n // 2 + window - 1) // window) + 1) * window for n in (height, width))
    places, count = (rows[:, None] * wide + columns).reshape(-1), height * width
    source = places.new_zeros(tall * wide).scatter(
        0, places, torch.arange(count, device=device) + 1
    )
    cells = torch.cat([empty.expand(batch, 1, channels), tokens.reshape(batch, count, channels)], 1)
    return cells[:, source.reshape(tall, wide)], rows, columns


def _slots_any_size(length: int, window: int, shifted: bool, device: torch.device) -> Tensor:
    """The windows of ``centred_windows``. A narrow first one lies at the end of its slots."""
    positions = torch.arange(length, device=device)
    size = positions.new_zeros(1) + length
    widest = size.clamp(max=window)
    middles = (widest - (size - widest) % 2, size % 2)
    counts = [2 * (((size - each) // 2 + window - 1) // window) + each.sign() for each in middles]
    takes_first = counts[0] > counts[1] if shifted else counts[0] <= counts[1]
    middle = torch.where(takes_first, middles[0], middles[1])
    side = (size - middle) // 2
    return positions + -side % window + (positions >= side + middle).long() * (-middle % window)
