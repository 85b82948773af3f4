"""The backbones that run on the real GPU and on the pretend one."""

import torch

from tests.helpers import SMALL

_WIDE = {"embed_dims": 16, "depths": (2, 2), "num_heads": (1, 2), "drop_path_rate": 0.0}
BACKBONES = [
    ("SwinTransformer", SMALL),
    ("SwinTransformerV2", SMALL),
    ("EquivariantSwin", _WIDE),
    ("EquivariantSwin", {**_WIDE, "group": "D1"}),
    ("EquivariantSwinV2", _WIDE),
    ("EquivariantSwin", {**_WIDE, "attention": "coupled"}),
    ("EquivariantSwin", {**_WIDE, "attention": "irrepwise"}),
]


def outputs_and_gradients(model, image):
    maps = model(image)
    loss = sum(each.sin().mean() for each in maps)
    return [*maps, *torch.autograd.grad(loss, list(model.parameters()))]
