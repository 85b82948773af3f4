"""Writing an equivariant Swin's tied weights out as ordinary ones."""

import math
from collections.abc import Sequence
from copy import deepcopy
from os import PathLike
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from mmswin.backbones import SwinTransformer
from mmswin.checkpoint.design import DESIGN_KEY
from mmswin.equivariant.groups import Group
from mmswin.equivariant.raster import turn_image
from mmswin.equivariant.swin.fields import FieldNorm
from mmswin.equivariant.swin.linear import GroupLinear
from mmswin.equivariant.swin.weights import Design
from mmswin.errors import ArgumentError

Model = TypeVar("Model", bound=nn.Module)


class StockSwin(NamedTuple):
    """An unmodified Swin. It equals its source where both sides divide by ``size_multiple``."""

    arguments: dict[str, Any]
    state_dict: dict[str, Tensor]
    size_multiple: int

    def build(self) -> SwinTransformer:
        model = SwinTransformer(**self.arguments).to(next(iter(self.state_dict.values())))
        model.load_state_dict(self.state_dict)
        return model

    def save(self, path: str | PathLike[str]) -> None:
        """A file for the ``init_cfg`` of mmdet's or mmseg's Swin. Its ``meta`` has the rest."""
        state = {f"backbone.{key}": value.cpu() for key, value in self.state_dict.items()}
        meta = {"backbone": self.arguments, "size_multiple": self.size_multiple}
        torch.save({"state_dict": state, "meta": meta}, path)


@torch.no_grad()
def with_dense_layers(model: Model) -> Model:
    """Replace the layers, in place."""
    plain: nn.Module
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, GroupLinear):
                weight, bias = layer.dense()
                plain = nn.Linear(weight.shape[1], len(weight), bias is not None, device="meta")
            elif isinstance(layer, FieldNorm) and layer.joint:
                weight, bias = layer.per_channel()
                plain = nn.LayerNorm(len(weight), layer.eps, device="meta")
            else:
                continue
            trains = layer.weight.requires_grad
            plain.weight = nn.Parameter(weight.contiguous(), trains)
            plain.bias = None if bias is None else nn.Parameter(bias, trains)  # type: ignore[assignment]
            setattr(parent, name, plain.train(layer.training))
    return model


@torch.no_grad()
def to_stock(
    model: SwinTransformer, design: Design, output: str, heads: Sequence[int]
) -> StockSwin:
    """``model`` is an equivariant Swin, with this many ``heads`` for each orientation."""
    if reasons := _obstacles(model, design, output):
        raise ArgumentError(
            f"No ordinary Swin computes what this model does: {'; '.join(reasons)}. to_dense() "
            "works for every model and size."
        )
    group, state = Group.named(design.group), with_dense_layers(deepcopy(model)).state_dict()
    del state[DESIGN_KEY]
    for key, value in state.items():
        if key.endswith("bias_table"):
            side = math.isqrt(len(value))
            state[key] = _turned_copies(group, value.T.unflatten(1, (side, side))).flatten(1).T
        elif key == "patch_embed.projection.weight":
            state[key] = _turned_copies(group, value)
        elif key == "patch_embed.projection.bias":
            state[key] = value.repeat(len(group))
        elif ".qkv." in key:  # from (orientation, query/key/value, field)
            state[key] = value.unflatten(0, (len(group), 3, -1)).transpose(0, 1).flatten(0, 2)
        elif ".downsample." in key:  # each orientation read the four corners in its own order
            parts = zip(group.elements, value.chunk(len(group), dim=-1), strict=True)
            corners = [turn_image(g, part.unflatten(-1, (-1, 2, 2))) for g, part in parts]
            state[key] = torch.cat(corners, dim=-3).flatten(-3)
    stages = range(len(model.stages))
    multiple = math.lcm(*(math.lcm(*model.patch_size) * model.window_sizes[i] << i for i in stages))
    state = {key: value.contiguous() for key, value in state.items()}
    return StockSwin(_stock_arguments(model, len(group), heads), state, multiple)


def _turned_copies(group: Group, images: Tensor) -> Tensor:
    return torch.cat([turn_image(element, images) for element in group.elements])


def _obstacles(model: SwinTransformer, design: Design, output: str) -> list[str]:
    pairs = zip(model.window_sizes, model.shift_sizes, strict=True)
    found = {
        "an odd window has no symmetric shifted partition, so it needs an even window_size": any(
            window % 2 for window in model.window_sizes
        ),
        "its shift is neither 0 nor half the window": any(s not in (0, w // 2) for w, s in pairs),
        "its heads are not attention='oriented'": design.attention != "oriented",
        "its norms are not norm='joint'": design.norm != "joint",
        "its output is not output='regular'": output != "regular",
        "it has absolute positions": model.use_abs_pos_embed,
        "its mergings' stride is not 2": any(stride != 2 for stride in model.merge_strides),
        "V2's network for the position bias cannot be turned": model.version != 1,
    }
    return [reason for reason, applies in found.items() if applies]


def _stock_arguments(
    model: SwinTransformer, orientations: int, heads: Sequence[int]
) -> dict[str, Any]:
    """mmdet's arguments, and ours beyond them only where the model needs them."""
    windows, fields = model.window_sizes, model.num_features[0] // orientations
    patch = model.patch_size[0] if len(set(model.patch_size)) == 1 else model.patch_size
    hidden = int(model.mlp_ratio * fields)
    if hidden != model.mlp_ratio * fields:
        raise ArgumentError(f"mlp_ratio={model.mlp_ratio} gives an ordinary Swin other widths.")
    ratio = model.mlp_ratio
    arguments = {
        "embed_dims": model.num_features[0],
        "depths": model.depths,
        "num_heads": tuple(orientations * count for count in heads),
        "window_size": windows[0] if len(set(windows)) == 1 else windows,
        "patch_size": patch,
        "strides": (patch, *model.merge_strides),
        "mlp_ratio": int(ratio) if ratio.is_integer() else ratio,
        "act_cfg": dict(model.act_cfg),
        "norm_cfg": dict(model.norm_cfg),
    }
    same = ("in_channels", "out_indices", "qkv_bias", "qk_scale", "patch_norm", "drop_path_rate")
    beyond = {
        "shift_size": (model.shift_sizes, tuple(window // 2 for window in windows)),
        "small_map": (model.small_map, "shift"),
        "norm_indices": (model.norm_indices, model.out_indices),
    }
    arguments |= {name: getattr(model, name) for name in same}
    return arguments | {name: value for name, (value, usual) in beyond.items() if value != usual}
