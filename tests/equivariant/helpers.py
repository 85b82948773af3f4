import torch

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
