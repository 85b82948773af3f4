import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mmswin.equivariant.groups import Element, Group, GSet, Representation, irreps_of
from mmswin.equivariant.layers import (
    EquivariantAttention,
    EquivariantBlock,
    FourierActivation,
    GSetLinear,
    Invariants,
    IrrepLinear,
    IrrepNorm,
)
from tests.equivariant.helpers import EXACT, GROUPS, error, generators, scramble


def uneven(group, start=0):
    """A representation with different numbers of copies, some of them none."""
    return Representation(group, tuple((start + i) % 3 for i in range(len(irreps_of(group)))))


def every_coset_space(group):
    return [(GSet.of_cosets(group, each), 1 + i % 2) for i, each in enumerate(group.subgroups())]


def worst_error(layer, source, target):
    x = torch.randn(2, 5, source.dim, dtype=torch.float64)
    return max(
        error(layer(source.act(each, x)), target.act(each, layer(x)) if target else layer(x))
        for each in generators(source.group)
    )


@pytest.mark.parametrize("name", GROUPS)
def test_every_layer_is_equivariant(name):
    group = Group.named(name)
    regular, source, target = Representation.regular(group, 4), uneven(group, 2), uneven(group, 1)
    activation = FourierActivation(every_coset_space(group))
    layers = [
        (IrrepLinear(source, target), source, target),
        (IrrepNorm(source), source, source),
        (activation, activation.representation, activation.representation),
        (EquivariantAttention(regular, 2, "coupled"), regular, regular),
        (EquivariantAttention(regular, 2, "irrepwise"), regular, regular),
        (Invariants(source), source, None),
    ]
    for layer, before, after in layers:
        assert worst_error(scramble(layer), before, after) < EXACT, layer


@pytest.mark.parametrize("name", ["C1", "C5", "D4", "D6"])
def test_a_linear_map_from_a_gset_is_equivariant(name):
    group = Group.named(name)
    space, target = GSet.of_cosets(group, group.subgroups()[:2][-1]), Representation.regular(group)
    layer, x = scramble(GSetLinear(space, 3, target)), torch.randn(4, len(space), 3).double()
    for each in group.elements:
        assert error(layer(space.act(each, x, axis=1)), target.act(each, layer(x))) < EXACT


def test_stochastic_depth_drops_whole_images_and_keeps_the_symmetry():
    group = Group.named("D4")
    tokens = Representation.regular(group, 2)
    parts = EquivariantAttention(tokens, 1), FourierActivation(every_coset_space(group))
    block = scramble(EquivariantBlock(*parts, lambda: IrrepNorm(tokens), drop_path_rate=0.5))
    x = torch.randn(32, 5, tokens.dim).double()

    def run(x):
        torch.manual_seed(1)
        return block(x)

    untouched = (run(x) == x).flatten(1).all(1)
    assert 0 < untouched.sum() < 16
    for each in generators(group):
        assert error(run(tokens.act(each, x)), tokens.act(each, run(x))) < EXACT


def test_the_plausible_shortcuts_are_not_equivariant():
    tokens = Representation.regular(Group.named("D4"), 2)
    linear, bias = scramble(IrrepLinear(tokens, tokens)), torch.randn(16).double()
    quarter_turn = torch.block_diag(torch.eye(8), torch.kron(Element(90).matrix(), torch.eye(4)))
    shortcuts = {
        "a complex term on a real irrep": lambda x: linear(x) + linear(x) @ quarter_turn.T,
        "a bias on every irrep": lambda x: linear(x) + bias,
        "GELU on irrep coefficients": F.gelu,
        "a plain LayerNorm": lambda x: F.layer_norm(x, (16,)),
    }
    assert worst_error(linear, tokens, tokens) < EXACT
    for name, shortcut in shortcuts.items():
        assert worst_error(shortcut, tokens, tokens) > 0.1, name


@pytest.mark.parametrize("name", GROUPS)
def test_linear_layers_span_every_equivariant_map(name):
    group = Group.named(name)
    source, target = Representation.regular(group), uneven(group, 1)
    layer = IrrepLinear(source, target, bias=False)
    parameters = sum(parameter.numel() for parameter in layer.parameters())
    draws = torch.stack([scramble(layer).dense()[0].flatten() for _ in range(parameters + 3)])
    by_characters = sum(source.matrix(g).trace() * target.matrix(g).trace() for g in group.elements)
    assert torch.linalg.matrix_rank(draws) == parameters == round(float(by_characters) / len(group))


@pytest.mark.parametrize("name", ["C3", "C4", "D4"])
def test_the_dense_form_computes_the_same_and_loading_one_projects_it(name):
    group = Group.named(name)
    source, target = uneven(group, 2), Representation.regular(group, 2)
    layer, x = scramble(IrrepLinear(source, target)), torch.randn(3, source.dim).double()
    assert error(F.linear(x, *layer.dense()), layer(x)) < EXACT

    weight = torch.randn(target.dim, source.dim).double()
    averaged = sum(target.matrix(g) @ weight @ source.matrix(g).T for g in group.elements)
    layer.load_dense(weight)
    assert error(layer.dense()[0], averaged / len(group)) < EXACT


@pytest.mark.parametrize("name", ["C1", "C4", "C5", "D1", "D4", "D6"])
def test_one_head_reproduces_an_ordinary_head_with_equivariant_weights(name):
    group = Group.named(name)
    space, fields = GSet.of_cosets(group, "C1"), 3
    width = len(group) * fields
    ordinary = scramble(nn.MultiheadAttention(width, 1, batch_first=True))
    channels = torch.arange(width).view(len(group), fields)
    permutations = [channels[row].flatten() for row in space.action]
    weights = [*ordinary.in_proj_weight.data.chunk(3), ordinary.out_proj.weight.data]
    biases = [*ordinary.in_proj_bias.data.chunk(3), ordinary.out_proj.bias.data]
    for weight, bias in zip(weights, biases, strict=True):
        weight.copy_(sum(weight[p][:, p] for p in permutations) / len(group) ** 0.5)
        bias.copy_(sum(bias[p] for p in permutations) / len(group))

    def fourier(copies):
        return torch.kron(space.fourier()[1], torch.eye(copies).double())

    ours = EquivariantAttention(Representation.regular(group, fields), 1).double()
    # Ours orders a coefficient's channels (copy in the field, query/key/value, field).
    by_part = torch.block_diag(*[fourier(fields)] * 3).view(3, width, -1)
    sizes = ours.proj.source.component_sizes
    to_qkv = torch.cat([part.flatten(0, 1) for part in by_part.split(sizes, dim=1)])
    basis = fourier(fields)
    ours.qkv.load_dense(to_qkv @ ordinary.in_proj_weight @ basis.T, to_qkv @ ordinary.in_proj_bias)
    ours.proj.load_dense(basis @ weights[3] @ basis.T, basis @ biases[3])

    x = torch.randn(2, 7, width).double()
    assert error(ours(x @ basis.T) @ basis, ordinary(x, x, x)[0]) < EXACT


def test_on_regular_fields_the_norm_and_nonlinearity_are_the_ordinary_ones():
    group = Group.named("D6")
    activation = FourierActivation([(GSet.of_cosets(group, "C1"), 3)]).double()
    to_points, x = activation.to_points(), torch.randn(4, 36).double()
    norm = IrrepNorm(activation.representation).double()
    assert error(norm(x @ to_points) @ to_points.T, F.layer_norm(x, (36,))) < EXACT
    assert error(activation(x @ to_points) @ to_points.T, F.gelu(x)) < EXACT


def test_an_irrepwise_head_sees_only_its_own_irrep():
    tokens = Representation.regular(Group.named("D4"), 2)
    x = torch.randn(1, 5, 16).double()
    changed = torch.cat([x[..., :8], torch.randn(1, 5, 8)], dim=-1)
    for kind, is_apart in [("irrepwise", True), ("coupled", False)]:
        layer = scramble(EquivariantAttention(tokens, 2, kind))
        assert torch.allclose(layer(x)[..., :8], layer(changed)[..., :8]) == is_apart
