"""Turning and sampling images. Points are (row, column) in pixels, from the image's centre."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.equivariant.groups import Element, Group
from mmswin.errors import ArgumentError
from mmswin.ops.precision import at_least_float32


def keeps_pixels(element: Element) -> bool:
    """Whether the element maps a square raster onto itself."""
    return element.angle % 90 == 0


def square_group(name: str | Group) -> Group:
    """The named group, which must map a square raster onto itself."""
    group, square = Group.named(name), Group.named("D4")
    if not group <= square:
        raise ArgumentError(
            f"group='{group}' does not map pixels onto pixels. Use one of "
            f"{', '.join(map(str, square.subgroups()))}, or for a classifier mmswin.EquivariantViT."
        )
    return group


def turn_fields(group: Group, element: Element, maps: Tensor) -> Tensor:
    """Apply an element to ``[B, C, H, W]`` maps whose channels are (orientation, field)."""
    sources = [group.index(element.inverse() * each) for each in group.elements]
    return turn_image(element, maps.unflatten(1, (len(group), -1))[:, sources].flatten(1, 2))


def turn_image(element: Element, images: Tensor) -> Tensor:
    """Apply an element to the last two axes: exactly if it keeps pixels, else bilinearly."""
    if keeps_pixels(element):
        flipped = images.flip(-1) if element.mirrored else images
        return flipped.rot90(int(element.angle // 90), (-2, -1))
    size = images.shape[-1]
    if images.ndim != 4 or images.shape[-2] != size:
        raise ArgumentError(f"'{element}' needs square [B, C, H, W] images; got {images.shape}.")
    sources = square_points(size).view(size, size, 2) @ element.matrix()
    return sample(images, sources.to(images.device))


def sample(images: Tensor, points: Tensor) -> Tensor:
    """``[B, C, size, size]`` images at ``[M, N, 2]`` points, bilinearly: ``[B, C, M, N]``."""
    precise = at_least_float32(images)
    places = points.flip(-1).to(precise.dtype) * (2 / images.shape[-1])
    places = places.expand(images.shape[0], -1, -1, -1)
    sampled = F.grid_sample(precise, places, padding_mode="border", align_corners=False)
    return sampled.to(images.dtype)


def square_points(side: int) -> Tensor:
    """The pixels of a square, row by row."""
    steps = torch.arange(side, dtype=torch.float64, device="cpu") - (side - 1) / 2
    return torch.cartesian_prod(steps, steps)
