"""The arguments of one attention call, as every back end receives them."""

from typing import NamedTuple

from torch import Tensor

from mmswin.ops.geometry import WindowGeometry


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
