import numpy as np
import torch

import mmswin

GROUPS = [f"{kind}{n}" for kind in "CD" for n in range(1, 13)]
EXACT = 1e-10


def generators(group):
    """The smallest turn, and the first mirror if there is one."""
    return [group.elements[1 % group.n], *group.elements[group.n : group.n + 1]]


def error(actual, expected):
    assert expected.norm() > 0
    return float((actual - expected).detach().norm() / expected.detach().norm())


def scramble(module):
    """Randomise every parameter, in float64: default norms and biases hide missing ties."""
    module.double()
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            parameter.normal_(std=0.5 if parameter.ndim == 1 else parameter.shape[-1] ** -0.5)
            parameter += parameter.ndim == 1 and name.endswith("weight")
    return module


def small_swin(group="D4", version=1, **changes):
    kind = mmswin.EquivariantSwin if version == 1 else mmswin.EquivariantSwinV2
    sizes = {"embed_dims": 16, "depths": (2, 2), "num_heads": (1, 16), "drop_path_rate": 0}
    model = scramble(kind(group, **{"mlp_ratio": 2, **sizes, **changes})).eval()
    for parameter in model.parameters():
        if parameter.ndim == 3:  # a group linear layer sums over this axis too
            parameter.data /= len(parameter) ** 0.5
    return model


def turned(element, maps, group=None):
    """NumPy's flip and turn. With a group, orientation g of the maps also goes to element * g."""
    array = maps.detach().numpy()
    array = np.rot90(array[..., ::-1] if element.mirrored else array, element.angle // 90, (2, 3))
    if group is not None:
        parts = np.split(array, len(group), axis=1)
        moved = {element * g: part for g, part in zip(group.elements, parts, strict=True)}
        array = np.concatenate([moved[g] for g in group.elements], axis=1)
    return torch.from_numpy(array.copy())
