"""The architecture that a set of tensors implies, and the tensors that an architecture needs."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

FIRST_ATTENTION = "stages.0.blocks.0.attn.w_msa."
BIAS_TABLE = "relative_position_bias_table"

Shape = tuple[int, ...]


class Architecture(NamedTuple):
    """What the parameters' names and shapes show. The fields are the backbones' arguments."""

    version: int
    embed_dims: int
    depths: tuple[int, ...]
    num_heads: tuple[int, ...]
    mlp_ratio: float
    patch_size: tuple[int, int]
    in_channels: int
    qkv_bias: bool
    patch_norm: bool
    use_abs_pos_embed: bool

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> "Architecture":
        """Raises ``KeyError`` for a tensor that it needs, ``ValueError`` for a senseless shape."""
        version = 2 if FIRST_ATTENTION + "logit_scale" in tensors else 1
        width, in_channels, rows, columns = tensors["patch_embed.projection.weight"].shape
        depths: Counter[int] = Counter()
        for key in tensors:
            if block := re.match(r"stages\.(\d+)\.blocks\.(\d+)\.", key):
                depths[int(block[1])] = max(depths[int(block[1])], int(block[2]) + 1)
        stages = range(max(depths) + 1)
        name, axis = (BIAS_TABLE, 1) if version == 1 else ("logit_scale", 0)
        heads = [tensors[f"stages.{i}.blocks.0.attn.w_msa.{name}"].shape[axis] for i in stages]
        # The last stage shows a fractional ratio best, since widths are rounded down.
        hidden, channels = tensors[f"stages.{stages[-1]}.blocks.0.ffn.layers.0.0.weight"].shape
        return cls(
            version=version,
            embed_dims=width,
            depths=tuple(depths[i] for i in stages),
            num_heads=tuple(heads),
            mlp_ratio=_shortest_ratio(hidden, channels),
            patch_size=(rows, columns),
            in_channels=in_channels,
            qkv_bias=FIRST_ATTENTION + ("qkv.bias" if version == 1 else "q_bias") in tensors,
            patch_norm="patch_embed.norm.weight" in tensors,
            use_abs_pos_embed="absolute_pos_embed" in tensors,
        )

    def __str__(self) -> str:
        depths, heads = ("/".join(map(str, values)) for values in (self.depths, self.num_heads))
        return f"Swin V{self.version} (width {self.embed_dims}, depths {depths}, heads {heads})"

    def shapes(self) -> dict[str, Shape]:
        """Every parameter but the output norms. -1 stands for a length that may be anything."""
        width = self.embed_dims
        shapes = _layer("patch_embed.projection", width, self.in_channels, *self.patch_size)
        if self.patch_norm:
            shapes |= _layer("patch_embed.norm", width)
        if self.use_abs_pos_embed:
            shapes["absolute_pos_embed"] = (1, -1, width)
        for stage, (depth, heads) in enumerate(zip(self.depths, self.num_heads, strict=True)):
            channels = width << stage
            block = self._block_shapes(channels, heads)
            for index in range(depth):
                shapes |= {f"stages.{stage}.blocks.{index}.{key}": block[key] for key in block}
            if stage < len(self.depths) - 1:
                merging = f"stages.{stage}.downsample"
                shapes[f"{merging}.reduction.weight"] = (2 * channels, 4 * channels)
                if self.patch_norm:
                    shapes |= _layer(f"{merging}.norm", (4 if self.version == 1 else 2) * channels)
        return shapes

    def _block_shapes(self, channels: int, heads: int) -> dict[str, Shape]:
        attention = _layer("proj", channels, channels) | {"qkv.weight": (3 * channels, channels)}
        if self.version == 1:
            attention[BIAS_TABLE] = (-1, heads)
            biases = {"qkv.bias": (3 * channels,)}
        else:
            attention |= _layer("cpb_mlp.0", 512, 2)
            attention |= {"cpb_mlp.2.weight": (heads, 512), "logit_scale": (heads, 1, 1)}
            biases = {"q_bias": (channels,), "v_bias": (channels,)}
        if self.qkv_bias:
            attention |= biases
        hidden = int(self.mlp_ratio * channels)
        return {
            **_layer("norm1", channels),
            **{f"attn.w_msa.{key}": shape for key, shape in attention.items()},
            **_layer("norm2", channels),
            **_layer("ffn.layers.0.0", hidden, channels),
            **_layer("ffn.layers.1", channels, hidden),
        }


def table_window(table: Tensor) -> int | None:
    """The side of the window that a bias table is for, or None if that window is not square."""
    side = math.isqrt(len(table))
    return (side + 1) // 2 if side * side == len(table) and side % 2 else None


def _layer(name: str, *weight: int) -> dict[str, Shape]:
    return {f"{name}.weight": weight, f"{name}.bias": weight[:1]}


def _shortest_ratio(hidden: int, channels: int) -> float:
    """The ratio with the fewest decimals that makes ``hidden`` of ``channels``."""
    for scale in (10**decimals for decimals in range(8)):
        ratio = -(-hidden * scale // channels) / scale
        if int(ratio * channels) == hidden:
            return int(ratio) if ratio.is_integer() else ratio
    return (hidden + 0.5) / channels
