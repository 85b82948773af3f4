"""The picture of a pixel's attention: the image, and each stage's two windows or each block."""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse, Patch, Rectangle

from mmswin.explain.attention.patches import PatchView
from mmswin.explain.attention.views import View
from mmswin.inference.fonts import with_font
from mmswin.inference.grid import Window
from mmswin.inference.raster import Raster
from mmswin.inference.thumbnail import picture_size, thumbnail

_GRID_COLOURS = {False: "#4dd2ff", True: "#7dff6b"}  # by whether the windows are shifted
_HEAT = colormaps["inferno"]
_PANEL_INCHES = 2.8
_WINDOWS_ACROSS = 2.4


def draw_windows(raster: Raster, x: int, y: int, views: list[View], file: Path) -> None:
    stages = [list(alike) for _, alike in itertools.groupby(views, lambda view: view.stage)]
    point = np.array([y + 0.5, x + 0.5])
    figure, cells = _frame(raster, point, len(stages), "heads and blocks")
    for column, alike in enumerate(stages, start=1):
        low, high = _surroundings(alike, point)
        for row, view in enumerate(alike):
            panel = figure.add_subplot(cells[row, column])
            _show(panel, raster, point, low, np.minimum(high, view.end), in_colour=False)
            panel.set(xlim=(low[1], high[1]), ylim=(high[0], low[0]))
            panel.patch.set(hatch="///", edgecolor="grey")
            _overlay(panel, view)

    keys = [
        *(
            Line2D([], [], color=_GRID_COLOURS[shifted], label=f"{kind} windows")
            for shifted, kind in ((False, "unshifted"), (True, "shifted"))
        ),
        Patch(facecolor="white", edgecolor="grey", hatch="///", label="padding"),
    ]
    figure.legend(handles=keys, loc="center", bbox_to_anchor=(0.25, 0.05), ncols=3, frameon=False)
    figure.savefig(file)


def draw_patches(raster: Raster, x: int, y: int, views: list[PatchView], file: Path) -> None:
    point = np.array([y + 0.5, x + 0.5])
    figure, cells = _frame(raster, point, len(views), "heads")
    for column, view in enumerate(views, start=1):
        low, high = view.centres.min(0) - view.spacing / 2, view.centres.max(0) + view.spacing / 2
        rows = {"the patch": view.weights, "the class token": view.class_weights}
        for row, (token, weights) in enumerate(rows.items()):
            panel = figure.add_subplot(cells[row, column])
            _show(panel, raster, point, low, high, in_colour=False)
            shapes = [_patch_shape(view, centre) for centre in view.centres]
            colours = _HEAT(weights / (weights.max() or 1), alpha=0.65)
            panel.add_collection(PatchCollection(shapes, facecolors=colours, antialiaseds=False))
            panel.set_title(f"Block {column}, from {token}\npeak {weights.max():.1%}", fontsize=10)
    figure.savefig(file)


def _patch_shape(view: PatchView, centre: np.ndarray) -> Patch:
    if view.is_square:
        return Rectangle(tuple((centre - view.spacing / 2)[::-1]), *view.spacing[::-1])
    return Ellipse(tuple(centre[::-1]), *view.spacing[::-1])


def _frame(raster: Raster, point: np.ndarray, columns: int, averaged: str) -> tuple[Figure, Any]:
    """The whole image and the colour bar, beside two rows of empty cells from column 1 on."""
    figure = Figure((_PANEL_INCHES * (max(columns, 2) + 1.6), _PANEL_INCHES * 2.6), dpi=100)
    cells = figure.add_gridspec(2, columns + 1, width_ratios=[1.6] + [1] * columns)
    cells.update(left=0.04, right=0.99, top=0.91, bottom=0.14, wspace=0.22, hspace=0.3)
    whole = figure.add_subplot(cells[:, 0])
    _show(whole, raster, point, np.zeros(2), np.array(raster.grid.size), in_colour=True)
    title, font = with_font(f"{raster.origin.name[-40:]} at {int(point[1])},{int(point[0])}")
    whole.set_title(title, fontproperties=FontProperties(fname=font, size=11), parse_math=False)
    scale = figure.colorbar(
        ScalarMappable(cmap=_HEAT), figure.add_axes((0.56, 0.06, 0.38, 0.018)), location="bottom"
    )
    scale.set_ticks([0, 1], labels=["0", "peak"])
    scale.set_label(f"weight, as the mean of {averaged}", labelpad=-8)
    return figure, cells


def _surroundings(alike: list[View], point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a view that holds a stage's windows, and stays on its padded map."""
    first = alike[0]
    start = np.array([edges[0] for edges in first.grid])
    stop = np.max([[edges[-1] for edges in view.grid] for view in alike], axis=0)
    side = np.minimum(_WINDOWS_ACROSS * first.token_size * first.weights.shape, stop - start)
    low = np.clip(point - side / 2, start, stop - side)
    return low, low + side


def _show(
    panel: Any,
    raster: Raster,
    point: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    in_colour: bool,
) -> None:
    height, width = raster.grid.size
    part = Window(*map(math.floor, low[::-1]), *map(math.ceil, high[::-1]))
    part = part.shared_with(Window(0, 0, width, height))
    pixels = thumbnail(raster.read, part, picture_size(part.size, 1, 600)) / 255
    if not in_colour:  # so that the only colours are the weights'
        pixels[:] = 0.8 * pixels.mean(axis=2, keepdims=True)
    panel.imshow(pixels, extent=(part.left, part.right, part.bottom, part.top))
    panel.plot(*point[::-1], "o", markersize=6, color="red", markeredgecolor="white", zorder=5)
    panel.locator_params(nbins=4, integer=True)
    panel.tick_params(labelsize=8)


def _overlay(panel: Any, view: View) -> None:
    peak, (tops, lefts) = view.weights.max(), view.places
    shown = np.argwhere(view.weights > 1e-20)  # not those that the shift mask hides
    squares = [Rectangle((lefts[c], tops[r]), *view.token_size[::-1]) for r, c in shown]
    colours = _HEAT(view.weights[tuple(shown.T)] / peak, alpha=0.65)
    panel.add_collection(PatchCollection(squares, facecolors=colours, antialiaseds=False))
    (ys, xs), colour = view.grid, _GRID_COLOURS[view.is_shifted]
    panel.hlines(ys, xs[0], xs[-1], colour, linewidth=1.3)
    panel.vlines(xs, ys[0], ys[-1], colour, linewidth=1.3)
    panel.add_patch(
        Rectangle(tuple(view.token[::-1]), *view.token_size[::-1], fill=False, color="white")
    )
    panel.set_title(
        f"Stage {view.stage + 1}, {'shifted' if view.is_shifted else 'unshifted'}\n"
        f"peak {peak:.1%}" + (f", {view.on_padding:.0%} on padding" * (view.on_padding >= 0.005)),
        fontsize=10,
    )
