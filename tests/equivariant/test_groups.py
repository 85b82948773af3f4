import itertools

import pytest
import torch

from mmswin.equivariant.groups import Element, Group, GSet, Representation, irreps_of
from mmswin.equivariant.raster import turn_image
from mmswin.errors import ArgumentError
from tests.equivariant.helpers import GROUPS, generators

WITH_TILTED = [*GROUPS, "D1@90", "D2@45", "D3@30", "D1@180/7"]


@pytest.mark.parametrize("name", WITH_TILTED)
def test_products_follow_the_matrices_and_irreps_follow_the_products(name):
    group = Group.named(name)
    assert str(group) == name
    for a, b in itertools.product(group.elements, generators(group)):
        assert a * b in group
        assert a * a.inverse() == Element()
        assert torch.allclose(a.matrix() @ b.matrix(), (a * b).matrix())
        for irrep in irreps_of(group):
            assert torch.allclose(irrep.matrix(a) @ irrep.matrix(b), irrep.matrix(a * b))


@pytest.mark.parametrize("name", WITH_TILTED)
def test_the_irreps_are_irreducible_distinct_and_all_there_are(name):
    group = Group.named(name)
    irreps = irreps_of(group)
    characters = torch.stack([i.matrices().diagonal(dim1=1, dim2=2).sum(1) for i in irreps])
    lengths = torch.tensor([2.0 if irrep.is_complex else 1.0 for irrep in irreps]).double()
    assert torch.allclose(characters @ characters.T / len(group), lengths.diag())
    assert Representation.regular(group).dim == len(group)


@pytest.mark.parametrize("name", ["C1", "C12", "D1", "D4", "D5", "D6", "D2@45"])
def test_the_subgroups_are_all_that_two_elements_generate(name):
    group, generated = Group.named(name), set()
    for pair in itertools.combinations_with_replacement(group.elements, 2):
        members = set(pair)
        while (more := members | {a * b for a in members for b in pair}) != members:
            members = more
        generated.add(frozenset(members))
    assert {frozenset(each.elements) for each in group.subgroups()} == generated
    assert len(group.subgroups()) == len(generated)


@pytest.mark.parametrize("name", GROUPS)
def test_the_fourier_transform_of_every_coset_space_is_orthogonal_and_equivariant(name):
    group = Group.named(name)
    for subgroup in group.subgroups():
        space = GSet.of_cosets(group, subgroup)
        content, transform = space.fourier()
        assert len(space) == len(group) // len(subgroup) == content.dim
        assert torch.allclose(transform @ transform.T, torch.eye(len(space)).double())
        values = torch.randn(len(space), dtype=torch.float64)
        for element in generators(group):
            moved = transform @ space.act(element, values)
            assert torch.allclose(moved, content.act(element, transform @ values))


@pytest.mark.parametrize("name", ["C4", "C6", "C12", "D4", "D5", "D6"])
def test_a_restricted_representation_is_the_same_action_in_another_basis(name):
    large = Representation.regular(Group.named(name), 2)
    for subgroup in large.group.subgroups():
        small, basis = large.restrict(subgroup, parts=2)
        assert small == Representation.regular(subgroup, large.dim // len(subgroup))
        for element in subgroup.elements:
            assert torch.allclose(basis @ large.matrix(element) @ basis.T, small.matrix(element))


def test_elements_move_images_as_their_names_say():
    image = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    moved = {str(each): turn_image(each, image).tolist() for each in Group.named("D4").elements}
    assert moved["turn 90"] == [[2, 4], [1, 3]]
    assert moved["mirror 0"] == [[2, 1], [4, 3]]
    assert moved["mirror 90"] == [[3, 4], [1, 2]]
    assert moved["mirror 45"] == [[1, 3], [2, 4]]


def test_interpolated_turns_agree_with_exact_ones():
    rows, columns = torch.meshgrid(torch.arange(9.0), torch.arange(9.0), indexing="ij")
    ramp = (rows + 3 * columns)[None, None]  # which bilinear sampling reproduces
    thrice = ramp
    for _ in range(3):
        thrice = turn_image(Element(30), thrice)
    assert torch.allclose(thrice[..., 3:6, 3:6], turn_image(Element(90), ramp)[..., 3:6, 3:6])


@pytest.mark.parametrize("name", ["D0", "C", "O2", "C4@45", "D4@", "D1@1/0", 4, None])
def test_other_names_are_refused(name):
    with pytest.raises(ArgumentError, match="names no group"):
        Group.named(name)


def test_points_without_the_symmetry_are_refused():
    with pytest.raises(ArgumentError, match="turn 90"):
        GSet.of_points(Group.named("C4"), torch.tensor([[1.0, 0.0], [-1.0, 0.0]]))
