"""The arguments of one attention call, as every back end receives them."""

from typing import NamedTuple

from torch import Tensor

from mmswin.ops.geometry import WindowGeometry, crop_bias_table


class AttentionCall(NamedTuple):
    """Checked arguments of ``window_attention``, with the defaults filled in."""

    qkv: Tensor  # [B, H, W, 3C]
    bias_table: Tensor  # [(2 rows - 1)(2 columns - 1), heads], of any floating dtype
    geometry: WindowGeometry
    pad_value: Tensor  # [3C], in the dtype of qkv
    scale: float
    dropout_p: float

    @property
    def heads(self) -> int:
        return self.bias_table.shape[1]

    @property
    def head_dims(self) -> int:
        return self.qkv.shape[3] // (3 * self.heads)

    def for_small_map(self, rule: str) -> "AttentionCall":
        """With the window and shift that one of ``SMALL_MAP_RULES`` leaves on this map."""
        geometry = self.geometry.for_map(self.qkv.shape[1], self.qkv.shape[2], rule)
        table = crop_bias_table(self.bias_table, self.geometry.window, geometry.window)
        return AttentionCall(self.qkv, table, geometry, self.pad_value, self.scale, self.dropout_p)
