"""What the DeiT baseline adds to Swin's layers: global attention, and a pyramid from one scale."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class GlobalAttention(nn.Module):
    """Every token of ``[B, 1, L, C]`` attends to all of them."""

    def __init__(self, channels: int, num_heads: int, attn_drop: float, proj_drop: float) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.attn_drop_rate = attn_drop
        self.qkv = nn.Linear(channels, 3 * channels)
        self.proj = nn.Linear(channels, channels)
        self.proj_drop = nn.Dropout(proj_drop)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(x[:, 0]).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        dropout = self.attn_drop_rate if self.training else 0.0
        query, key, value = heads.unbind()
        mixed = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        return self.proj_drop(self.proj(mixed.transpose(1, 2).flatten(2)))[:, None]

    def extra_repr(self) -> str:
        return f"num_heads={self.num_heads}"


class Deconvolution(nn.ConvTranspose2d):
    """Doubles a map's size, channel by channel. It starts as bilinear interpolation."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 4, stride=2, padding=1, groups=channels, bias=False)

    def reset_parameters(self) -> None:
        with torch.no_grad():
            taps = self.weight.new_tensor([0.25, 0.75, 0.75, 0.25])
            self.weight.copy_(taps[:, None] * taps)


def make_resampler(level: int, channels: int) -> nn.Sequential:
    """From the patches' grid to one of the pyramid's four levels, of which it is the third."""
    if level == 3:
        return nn.Sequential(nn.MaxPool2d(2, ceil_mode=True))
    return nn.Sequential(*(Deconvolution(channels) for _ in range(2 - level)))
