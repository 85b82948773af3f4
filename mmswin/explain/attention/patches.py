"""A pixel's attention in the equivariant ViT, where each patch attends to all the others."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmswin.equivariant.layers import EquivariantAttention
from mmswin.equivariant.vit import EquivariantViT
from mmswin.explain.attention.sight import Sight


class PatchView(NamedTuple):
    """The mean over one block's heads. Pairs are (y, x), in the image's pixels."""

    block: int
    centres: np.ndarray  # [patches, 2]
    spacing: np.ndarray  # between neighbours
    is_square: bool
    patch: int  # the one that attends
    weights: np.ndarray  # the rest of 1 is on the class token
    class_weights: np.ndarray  # where the class token attends, which decides the prediction

    def as_record(self) -> dict[str, Any]:
        return {
            "block": self.block + 1,
            "centres_y": self.centres[:, 0].round(3).tolist(),
            "centres_x": self.centres[:, 1].round(3).tolist(),
            "patch": self.patch,
            "weights": self.weights.round(7).tolist(),
            "class_weights": self.class_weights.round(7).tolist(),
        }


def patch_views(vit: EquivariantViT, sight: Sight) -> list[PatchView]:
    """Run the ViT, and follow the patch whose centre is nearest the pixel."""
    centres = vit.grid.centres.numpy() + vit.design.img_size / 2
    patch = int(np.linalg.norm(centres - sight.point, axis=1).argmin())
    spacing = float(torch.pdist(vit.grid.centres).min()) if centres[1:].size else 2 * centres[0]
    layout = sight.origin + centres / sight.scale, spacing / sight.scale, vit.grid.kind == "square"
    views: list[PatchView] = []

    def note(layer: EquivariantAttention, inputs: tuple[Tensor]) -> None:
        own, of_class = _weights(layer, inputs[0], [1 + patch, 0])[:, 1:]
        views.append(PatchView(len(views), *layout, patch, own, of_class))

    with ExitStack() as hooks, torch.no_grad():
        for block in vit.blocks:
            hooks.enter_context(block.get_submodule("attn").register_forward_pre_hook(note))
        vit(sight.inputs[None])
    return views


def _weights(layer: EquivariantAttention, x: Tensor, tokens: list[int]) -> np.ndarray:
    scores = [
        query[0, :, tokens] @ key[0].mT / key.shape[-1] ** 0.5
        for (query, key, _), _ in layer.project(x)
    ]
    return torch.cat(scores).double().softmax(-1).mean(0).numpy(force=True)
