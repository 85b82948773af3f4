"""Several models' predictions for every turn of an image, each turned back for comparison."""

from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib import colormaps
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from torch import Tensor

from mmswin.equivariant.groups import Group
from mmswin.equivariant.raster import turn_image
from mmswin.errors import ArgumentError
from mmswin.explain.equivariance.subject import Subject, standardised

_CHANGED = torch.tensor([0.9, 0.1, 0.1])
_WITHOUT_REDS = [0, 1, 4, 5, 8, 9, 10, 11, 14, 15, 16, 17, 18, 19]  # of tab20


def require_target(file: Path, image: Path | None) -> None:
    """Refuse before the slow part, so that no result is lost to a picture that cannot be saved."""
    if file.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ArgumentError(f"--out {file} must end in a picture format, such as .png or .pdf.")
    if not file.parent.is_dir():
        raise ArgumentError(f"--out {file}: there is no folder {file.parent}. Make it first.")
    if image and image.exists() and file.exists() and file.samefile(image):
        raise ArgumentError(f"--out {file} would overwrite --image. Choose another name.")


@torch.no_grad()
def draw(subjects: Sequence[Subject], pixels: Tensor, group: Group, file: Path) -> None:
    rows = [("Input", [(_photo(turn_image(g, pixels)), str(g)) for g in group.elements])]
    for subject in subjects:
        name = "Ordinary" if len(subject.group) == 1 else f"Equivariant, {subject.group}"
        weights = "" if subject.checkpoint else "\nrandom weights"
        cells = (_labels if subject.is_segmentor else _features)(subject, pixels, group)
        rows.append((name + weights, cells))

    figure = Figure(figsize=(1.9 * len(group) + 0.6, 2.1 * len(rows) + 0.4), layout="constrained")
    for line, (name, cells) in zip(figure.subplots(len(rows), len(group)), rows, strict=True):
        line[0].set_ylabel(name)
        for axes, (picture, caption) in zip(line, cells, strict=True):
            axes.imshow(picture.float().numpy(), interpolation="nearest")
            axes.set(xticks=[], yticks=[])
            axes.set_title(caption, fontsize=10)
    what = "Labels; red ones differ from the first" if subjects[-1].is_segmentor else "Features"
    figure.supxlabel(f"{what}. Each is turned back to the first input's orientation.", fontsize=10)
    try:
        figure.savefig(file, dpi=110)
    except (OSError, ValueError) as error:
        raise ArgumentError(f"Cannot write --out {file}: {error}") from error


def _photo(pixels: Tensor) -> Tensor:
    colours = pixels[0].flip(0) if pixels.shape[1] == 3 else pixels[0, :1].expand(3, -1, -1)
    return _stretched(colours.permute(1, 2, 0), colours)


def _stretched(values: Tensor, reference: Tensor) -> Tensor:
    low, high = reference.aminmax()
    return ((values - low) / (high - low).clamp(min=1e-12)).clamp(0, 1)


def _labels(subject: Subject, pixels: Tensor, group: Group) -> list[tuple[Tensor, str]]:
    labels = []
    for element in group.elements:
        logits = turn_image(element.inverse(), subject.segment(turn_image(element, pixels)))[0]
        if len(logits) == 1:  # a probability
            logits = torch.cat(
                [torch.full_like(logits, subject.model.decode_head.threshold), logits]
            )
        if not subject.checkpoint:  # or one class would win everywhere
            logits = logits - logits.mean((1, 2), keepdim=True)
        labels.append(logits.argmax(0))
    palette = torch.tensor(colormaps["tab20"](_WITHOUT_REDS)[:, :3])
    cells = []
    for each in labels:
        changed = each != labels[0]
        colours = palette[each % len(palette)]
        picture = colours + 0.7 * changed[..., None] * (_CHANGED - colours)
        cells.append((picture, f"{changed.double().mean():.1%} differ"))
    return cells


def _features(subject: Subject, pixels: Tensor, group: Group) -> list[tuple[Tensor, str]]:
    """Three fields of the second map as colours, each averaged over its orientations."""
    orientations = len(subject.group) if getattr(subject.backbone, "output", "") == "regular" else 1
    maps = []
    for element in group.elements:
        outputs = subject.backbone(turn_image(element, standardised(pixels)))
        fields = outputs[:2][-1][0].unflatten(0, (orientations, -1)).mean(0)
        maps.append(turn_image(element.inverse(), fields[torch.arange(3) % len(fields)]))
    centre = maps[0].mean((1, 2), keepdim=True)
    return [
        (
            _stretched((each - centre).permute(1, 2, 0), maps[0] - centre),
            f"error {(each - maps[0]).norm() / maps[0].norm():.1g}",
        )
        for each in maps
    ]
