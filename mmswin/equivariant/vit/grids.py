"""Where the ViT's patches lie. Every pixel is a patch's centre plus an offset within a patch."""

import math

import torch
from torch import Tensor, nn

from mmswin.equivariant.groups import Group, GSet
from mmswin.equivariant.layers.constant import Constant
from mmswin.equivariant.raster import sample, square_points
from mmswin.errors import ArgumentError, require_choice

# The symmetry of each lattice. Rings are laid out to suit any group.
LATTICES = {"square": Group.named("D4"), "hexagonal": Group.named("D6")}


def choose_grid(grid: str, group: Group) -> str:
    """The grid's full name. ``'auto'`` is the first one that has the group's symmetry."""
    require_choice("grid", grid, ("auto", *LATTICES, "hex", "rings"))
    suitable = [*(name for name, symmetry in LATTICES.items() if group <= symmetry), "rings"]
    grid = {"auto": suitable[0], "hex": "hexagonal"}.get(grid, grid)
    if grid not in suitable:
        nearest = min(
            LATTICES[grid].subgroups(),
            key=lambda each: (
                (each.axis is None) != (group.axis is None),
                abs(each.n - group.n),
                -each.n,
            ),
        )
        raise ArgumentError(
            f"A {grid} grid lacks the symmetry of group='{group}'. Use grid='{suitable[0]}', or "
            f"keep the grid and use group='{nearest}' or another subgroup of {LATTICES[grid]}."
        )
    return grid


class Grid(nn.Module):
    """Cuts ``[B, C, size, size]`` images into ``[B, patches, pixels, C]``.

    A square grid takes the pixels as they are. The others sample bilinearly within the image's
    inscribed circle, with about as many patches and pixels as the square grid of the same sizes.
    """

    def __init__(self, kind: str, group: Group, img_size: int, patch_size: int) -> None:
        super().__init__()
        self.kind, self.img_size, self.patch_size = kind, img_size, patch_size
        if kind == "square":
            self.offsets = square_points(patch_size)
            self.centres = square_points(_patches_per_side(img_size, patch_size)) * patch_size
            self.places = None
        else:
            radius, layers = patch_size // 2, img_size // (2 * patch_size)
            if radius < 1 or layers < 1:
                raise ArgumentError(
                    f"A {kind} grid needs a patch_size from 2 to half of img_size={img_size}; got "
                    f"{patch_size}."
                )
            if kind == "hexagonal":
                offsets = _hexagon(radius, (1, 0), (0, 1))
                centres = _hexagon(layers, (radius, radius), (-radius, 2 * radius))
            else:
                offsets, centres = _rings(radius, group), _rings(layers, group) * radius * 3**0.5
            spacing = (img_size - 1) / 2 / (centres[:, None] + offsets).norm(dim=-1).max()
            self.offsets, self.centres = offsets * spacing, centres * spacing
            # bfloat16 would move a sample by up to a quarter of a pixel.
            self.places = Constant(self.centres[:, None] + self.offsets, precise=True)

    def forward(self, images: Tensor) -> Tensor:
        if self.places is None:
            side = (self.img_size // self.patch_size, self.patch_size)
            cells = images.unflatten(3, side).unflatten(2, side).permute(0, 2, 4, 3, 5, 1)
            return cells.flatten(3, 4).flatten(1, 2)
        return sample(images, self.places.value).permute(0, 2, 3, 1)

    def gsets(self, group: Group) -> tuple[GSet, GSet]:
        """How the group permutes the pixels of a patch, and the patches."""
        return GSet.of_points(group, self.offsets), GSet.of_points(group, self.centres)

    def extra_repr(self) -> str:
        return f"{self.kind}, {len(self.centres)} patches of {len(self.offsets)} pixels"


def _patches_per_side(img_size: int, patch_size: int) -> int:
    if img_size % patch_size:
        below = img_size // patch_size * patch_size
        sizes = " or ".join(str(size) for size in (below, below + patch_size) if size)
        divisors = (d for d in range(1, img_size + 1) if img_size % d == 0)
        nearest = min(divisors, key=lambda divisor: abs(divisor - patch_size))
        raise ArgumentError(
            f"Square patches of patch_size={patch_size} do not fill img_size={img_size}. Use "
            f"img_size={sizes}, or patch_size={nearest}."
        )
    return img_size // patch_size


def _hexagon(radius: int, first: tuple[int, int], second: tuple[int, int]) -> Tensor:
    """A hexagon of a lattice with two given steps, along unit axes that are 60 degrees apart."""
    cells = square_points(2 * radius + 1)
    axes = cells.new_tensor([[1, 0], [0.5, 3**0.5 / 2]])
    return cells[cells.sum(1).abs() <= radius] @ cells.new_tensor([first, second]) @ axes


def _rings(count: int, group: Group) -> Tensor:
    """A centre and rings of radius 1, 2, ..., with points about 1 apart and on each mirror line."""
    points = [(0.0, 0.0)]
    for radius in range(1, count + 1):
        around = group.n * max(round(2 * math.pi * radius / group.n), 1)
        for step in range(around):
            angle = math.radians(group.axis or 0) + 2 * math.pi * step / around
            points.append((radius * math.cos(angle), radius * math.sin(angle)))
    return torch.tensor(points, dtype=torch.float64, device="cpu")
