from pathlib import Path

import numpy as np
import pytest

from mmswin.inference import drawing
from mmswin.inference.grid import Grid
from mmswin.inference.masks import Mask
from mmswin.inference.objects import Detection
from mmswin.inference.raster import Raster

PALETTE = np.array([(200, 0, 0), (0, 200, 0)], np.uint8)


def canvas(pixels):
    raster = Raster(Path(), lambda window: pixels[window.slices], Grid.whole(pixels.shape[:2]), [])
    return drawing.Canvas(raster, ["a", "b"], PALETTE)


@pytest.mark.parametrize("unit", [4, 40, 200])  # enlarged, as it is, and reduced
def test_objects_and_regions_are_drawn_where_they_are(unit, monkeypatch):
    monkeypatch.setattr(drawing, "_LONGEST_SIDE", 600)
    blue = np.broadcast_to(np.array([100, 0, 0], np.uint8), (6 * unit, 12 * unit, 3))
    mask = Mask.from_bitmap(np.ones((2 * unit, unit), bool), 8 * unit, 3 * unit)
    found = Detection(1, 0.9, np.multiply([7, 3, 10, 5], unit), mask)
    regions = canvas(blue)
    labels = (regions.rows[:, None] >= 3 * unit) & (regions.columns >= 8 * unit)
    for picture, around in (
        (canvas(blue).objects([found]), (0, 0, 100)),
        (regions.regions(labels.astype(np.uint8)), (100, 0, 50)),
    ):
        assert picture.width == {4: 480, 40: 480, 200: 600}[unit]
        step = picture.width / 12
        assert picture.getpixel((8.15 * step, 3.2 * step)) == (0, 100, 50)
        assert picture.getpixel((7.85 * step, 4.7 * step)) == around
        assert picture.getpixel((9.5 * step, 2.2 * step)) == around


def test_a_deep_image_is_stretched_to_be_seen():
    ramp = np.linspace(1000, 1400, 500 * 500).reshape(500, 500, 1).repeat(5, 2).astype(np.uint16)
    picture = np.array(canvas(ramp).objects([]))
    assert picture[[0, 250, 499], 0].tolist() == [[0] * 3, [128] * 3, [255] * 3]
