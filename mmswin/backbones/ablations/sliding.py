"""Sliding windows: each token attends to the window that is centred on it."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mmswin.backbones.ablations.terms import AblatedAttention
from mmswin.ops.tracing import is_tracing, is_transforming

# The most keys and values, in numbers, that are gathered at once.
_CPU_BUDGET, _DEVICE_BUDGET = 1 << 22, 1 << 26
# A true minus infinity would give NaN for a tile's tokens that lie wholly off the map.
_MASK = -1e4


class SlidingAttention(AblatedAttention):
    """The window has odd sides, and is cut off at the map's edges.

    Gathering each token's window would copy the map 49 times. So a tile of tokens shares the keys
    around it, and a mask leaves each token its own. A large map is worked through in bands of
    rows, which the backward pass computes again.
    """

    tile = 7  # 1 is the naive way

    @property
    def offsets(self) -> int:
        return self.geometry.window[0] * self.geometry.window[1]

    @property
    def reach(self) -> int:
        return self.geometry.window[0] // 2

    @property
    def span(self) -> int:
        """The side of the keys that a tile shares."""
        return self.tile + 2 * self.reach

    def forward(self, x: Tensor) -> Tensor:
        qkv, _ = self.project(x)
        bias, nothing = self._tile_bias(), qkv[:, :0]
        if is_tracing() or is_transforming() or (rows := self._band_rows(qkv)) >= qkv.shape[1]:
            return self.project_out(self._attend_in_tiles(qkv, bias))
        bands = (nothing, *qkv.split(rows, 1), nothing)
        attended = [
            checkpoint(self._attend_in_band, *around, bias, use_reentrant=False)
            if torch.is_grad_enabled()
            else self._attend_in_band(*around, bias)
            for around in zip(bands, bands[1:], bands[2:], strict=False)
        ]
        return self.project_out(torch.cat(attended, 1))

    def _band_rows(self, qkv: Tensor) -> int:
        batch, _, width, _ = qkv.shape
        budget = _CPU_BUDGET if qkv.device.type == "cpu" else _DEVICE_BUDGET
        tile_row = max(batch, 1) * -(-width // self.tile) * self.span**2 * 2 * self.channels
        # A window may reach into the next band, but no further.
        return max(budget // tile_row, -(-self.reach // self.tile), 1) * self.tile

    def _attend_in_band(self, above: Tensor, band: Tensor, below: Tensor, bias: Tensor) -> Tensor:
        above, below = above[:, max(above.shape[1] - self.reach, 0) :], below[:, : self.reach]
        rows = torch.cat([above, band, below], 1)
        return self._attend_in_tiles(rows, bias, above.shape[1], below.shape[1])

    def _attend_in_tiles(self, qkv: Tensor, bias: Tensor, above: int = 0, below: int = 0) -> Tensor:
        """The first ``above`` and last ``below`` rows serve only as keys and values."""
        batch, rows, width, _ = qkv.shape
        height, tile = rows - above - below, self.tile
        heads, dims = self.num_heads, self.channels // self.num_heads
        down, across = (height + tile - 1) // tile, (width + tile - 1) // tile
        tops = above + tile * torch.arange(down, device=qkv.device)
        lefts = tile * torch.arange(across, device=qkv.device)
        queries, _ = _squares(tops, lefts, tile, rows, width)
        keys, is_off_map = _squares(tops - self.reach, lefts - self.reach, self.span, rows, width)

        # Tiles count as heads, so that all images share one bias.
        parts = qkv.reshape(batch, rows * width * 3 * heads, dims)
        head = torch.arange(heads, device=qkv.device)[:, None]
        query, key, value = (
            parts.index_select(1, ((3 * tokens[:, None] + part) * heads + head).flatten()).view(
                batch, down * across * heads, side**2, dims
            )
            for part, (tokens, side) in enumerate(((queries, tile), *2 * [(keys, self.span)]))
        )
        bias = torch.where(is_off_map[:, None, None], _MASK, bias)
        attended = self.attend(query, key, value, bias.flatten(0, 1)[None])

        attended = attended.reshape(batch, down, across, heads, tile, tile, dims)
        attended = attended.permute(0, 1, 4, 2, 5, 3, 6)
        whole_tiles = attended.reshape(batch, down * tile, across * tile, self.channels)
        return whole_tiles[:, :height, :width]

    def _tile_bias(self) -> Tensor:
        """``[heads, tile², span²]``. As in Swin's table, an offset is query minus key."""
        grid = self.bias_table().t().unflatten(1, self.geometry.window)
        grid = F.pad(grid, 4 * [self.tile - 1], value=_MASK)
        keys = torch.arange(self.span, device=grid.device)
        offset = keys[: self.tile, None] - keys + self.span - 1
        index = offset[:, None, :, None] * grid.shape[2] + offset[None, :, None, :]
        bias = grid.flatten(1).index_select(1, index.flatten())
        return bias.view(self.num_heads, self.tile**2, self.span**2)

    def extra_repr(self) -> str:
        return f"heads={self.num_heads}, window={self.geometry.window}"


def _squares(
    tops: Tensor, lefts: Tensor, side: int, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """``[squares, side²]``: the nearest token to each place, and whether it is off the map."""
    steps = torch.arange(side, device=tops.device)
    row = (tops[:, None] + steps)[:, None, :, None]
    column = (lefts[:, None] + steps)[None, :, None, :]
    token = row.clamp(min=0).clamp(max=height - 1) * width + column.clamp(min=0).clamp(
        max=width - 1
    )
    is_off_map = (row < 0) | (row >= height) | (column < 0) | (column >= width)
    return token.reshape(-1, side**2), is_off_map.reshape(-1, side**2)
