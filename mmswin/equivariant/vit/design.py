"""The settings that decide which function a ViT's weights compute."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from mmswin.backbones.arguments import integer, positive
from mmswin.equivariant.groups import Group
from mmswin.equivariant.layers import ATTENTION_KINDS
from mmswin.equivariant.vit.grids import choose_grid
from mmswin.errors import ArgumentError, require_choice

GSetChoice = str | Sequence[str] | Mapping[str, int]


class Design(NamedTuple):
    """``EquivariantViT``'s arguments with every default filled in. Checkpoints store it."""

    group: str
    restricted_from: list[str]
    grid: str
    img_size: int
    patch_size: int
    in_channels: int
    embed_dims: int
    depth: int
    num_heads: int
    attention: str
    gset: dict[str, int]

    @property
    def lineage(self) -> list[Group]:
        """The group that the model was designed for, then each that it was restricted to."""
        return [Group.named(name) for name in (*self.restricted_from, self.group)]

    def restricted_to(self, subgroup: str | Group) -> "Design":
        if (smaller := self.lineage[-1].subgroup(subgroup)) == self.lineage[-1]:
            return self
        _require_coupled(self.attention)
        return self._replace(
            group=str(smaller), restricted_from=[*self.restricted_from, self.group]
        )


def complete(
    *,
    group: str | Group,
    restricted_from: str | Sequence[str] | None,
    grid: str,
    img_size: int,
    patch_size: int | None,
    in_channels: int,
    embed_dims: int | None,
    depth: int,
    num_heads: int,
    attention: str,
    gset: GSetChoice,
    mlp_ratio: float,
) -> Design:
    """Check the arguments, and fill in the defaults."""
    require_choice("attention", attention, ATTENTION_KINDS)
    lineage = _lineage(group, restricted_from)
    if len(lineage) > 1:
        _require_coupled(attention)
    root = lineage[0]
    grid = choose_grid(grid, root)
    img_size, num_heads = _side(img_size), integer("num_heads", num_heads)
    embed_dims = _width(embed_dims, root, num_heads)
    return Design(
        group=str(lineage[-1]),
        restricted_from=[str(each) for each in lineage[:-1]],
        grid=grid,
        img_size=img_size,
        patch_size=_patch_size(patch_size, img_size, grid),
        in_channels=integer("in_channels", in_channels),
        embed_dims=embed_dims,
        depth=integer("depth", depth),
        num_heads=num_heads,
        attention=attention,
        gset=_coset_spaces(gset, root, positive("mlp_ratio", mlp_ratio) * embed_dims),
    )


def _lineage(group: Any, restricted_from: Any) -> list[Group]:
    parents = restricted_from if isinstance(restricted_from, list | tuple) else [restricted_from]
    lineage = [Group.named(each, "restricted_from") for each in parents if each is not None]
    lineage.append(Group.named(group))
    for larger, smaller in pairwise(lineage):
        larger.subgroup(smaller, "group")
    return list(dict.fromkeys(lineage))


def _require_coupled(attention: str) -> None:
    if attention != "coupled":
        raise ArgumentError(
            "Only a model with attention='coupled' can be restricted: under a subgroup, an "
            "irrep-wise head spans several irreps, or shares its irrep with heads of other sizes."
        )


def _side(img_size: Any) -> int:
    if isinstance(img_size, list | tuple) and len(img_size) == 2 and img_size[0] == img_size[1]:
        img_size = img_size[0]
    return integer("img_size (the side of a square)", img_size)


def _width(embed_dims: int | None, group: Group, num_heads: int) -> int:
    unit = len(group) * num_heads
    if embed_dims is None:
        # The default model has (72 width^2 + 1024 width) / |G| weights; this makes them 470,000.
        return unit * max(round((81 * len(group) ** 0.5 - 7) / unit), 1)
    if (width := integer("embed_dims", embed_dims)) % unit:
        below = width // unit * unit
        nearest = " or ".join(str(each) for each in (below, below + unit) if each)
        raise ArgumentError(
            f"embed_dims={width} is not a multiple of {unit}: each of the {num_heads} heads takes "
            f"whole fields of {len(group)} channels, the size of {group}. Use embed_dims={nearest}."
        )
    return width


def _patch_size(patch_size: int | None, img_size: int, grid: str) -> int:
    if patch_size is not None:
        return integer("patch_size", patch_size)
    wanted = min(max(img_size // 8, 2), 16)
    fitting = [size for size in range(wanted // 2 + 1, 2 * wanted) if img_size % size == 0]
    if grid != "square" or not fitting:
        return wanted
    return min(fitting, key=lambda size: abs(size - wanted))


def _coset_spaces(gset: Any, group: Group, hidden: float) -> dict[str, int]:
    """The copies of G/H for each H, in the order of the group's subgroups."""
    names = [gset] if isinstance(gset, str | Group) else gset
    if not isinstance(names, list | tuple | Mapping) or not names:
        raise ArgumentError(
            f"gset must name subgroups, like 'C1', ['C1', 'D1'] or dict(C1=8, D1=4); got {gset!r}."
        )
    subgroups = [group.subgroup(name, "gset") for name in names]
    if isinstance(names, Mapping):
        counts = [integer(f"gset[{name!r}]", count) for name, count in names.items()]
    else:
        points = sum(len(group) // len(subgroup) for subgroup in subgroups)
        counts = [max(round(hidden / points), 1)] * len(subgroups)
    pairs = list(zip(subgroups, counts, strict=True))
    return {
        str(each): sum(count for subgroup, count in pairs if subgroup == each)
        for each in group.subgroups()
        if each in subgroups
    }
