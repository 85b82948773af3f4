"""A segmentor's labels for a whole image, one row of tiles at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from mmswin.inference.grid import Grid, Window

_VALUES_AT_ONCE = 2**18


def label_rows(
    segment: Callable[[Window], np.ndarray], grid: Grid, dtype: np.dtype
) -> Iterator[np.ndarray]:
    """Each row of labels, from the top. A pixel's comes from the tile that it lies deepest in."""
    for row in grid.rows:
        band = np.empty((len(row.core), grid.size[1]), dtype)
        for column in grid.columns:
            tile = Window(column.start, row.start, column.stop, row.stop)
            core = Window(column.core.start, row.core.start, column.core.stop, row.core.stop)
            labels = segment(tile)[core.counted_from(tile.left, tile.top).slices]
            band[:, core.left : core.right] = labels
        yield from band


def labels_in(sample: Any, tile: Window, threshold: float | None) -> np.ndarray:
    """A tile's labels at its own size. ``threshold`` is that of a head with a single logit."""
    labels = sample.pred_sem_seg.data[0].long()
    if tuple(labels.shape) == tile.size:
        return labels.numpy()
    logits = sample.seg_logits.data
    if len(logits) == 1:
        logits = torch.cat([torch.full_like(logits, threshold or 0.0), logits])
    present = labels.unique()
    logits = logits[present][None].float()

    # Bilinear, as mmseg does it, but across first and then down, a few rows at a time.
    (height, width), last = tile.size, logits.shape[2] - 1
    enlarged = np.empty(tile.size, np.min_scalar_type(int(present.max())))
    sources = ((torch.arange(height) + 0.5) * (last + 1) / height - 0.5).clamp(0, last)
    step = max(_VALUES_AT_ONCE // (width * len(present)), 1)
    for top in range(0, height, step):
        rows = sources[top : top + step]
        near = logits[:, :, int(rows[0]) : int(rows[-1]) + 2]
        wide = F.interpolate(near, (near.shape[2], width), mode="bilinear")[0].permute(1, 2, 0)
        above = rows.long() - int(rows[0])
        below = (above + 1).clamp(max=len(wide) - 1)
        mixed = wide[above].lerp_(wide[below], rows.frac()[:, None, None])
        enlarged[top : top + step] = present.numpy()[mixed.numpy().argmax(axis=2)]
    return enlarged
