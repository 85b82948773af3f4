import numpy as np
import pytest

from mmswin.inference import drawing
from mmswin.inference.colours import class_colours
from mmswin.inference.masks import Mask
from mmswin.inference.objects import Detection

PALETTE = np.array([(200, 0, 0), (0, 200, 0)], np.uint8)


def canvas(pixels):
    drawable = drawing.canvas_pixels(lambda window: pixels[window.slices], pixels.shape[:2])
    return drawing.Canvas(drawable, pixels.shape[:2], ["a", "b"], PALETTE)


@pytest.mark.parametrize("unit", [4, 40, 200])  # enlarged, as it is, and reduced
def test_objects_and_regions_are_drawn_where_they_are(unit, monkeypatch):
    monkeypatch.setattr(drawing, "_LONGEST_SIDE", 600)
    blue = np.broadcast_to(np.array([100, 0, 0], np.uint8), (6 * unit, 12 * unit, 3))
    mask = Mask.from_bitmap(np.ones((2 * unit, unit), bool), 8 * unit, 3 * unit)
    found = Detection(1, 0.9, np.multiply([7, 3, 10, 5], unit), mask)
    regions = canvas(blue)
    labels = (regions.rows[:, None] >= 3 * unit) & (regions.columns >= 8 * unit)
    for picture, inside, around in (
        (canvas(blue).objects([found]), (127, 19, 69), (0, 0, 100)),
        (regions.regions(labels.astype(np.uint8)), (0, 100, 50), (100, 0, 50)),
    ):
        assert picture.width == {4: 480, 40: 480, 200: 600}[unit]
        step = picture.width / 12
        assert picture.getpixel((8.15 * step, 3.2 * step)) == inside
        assert picture.getpixel((7.85 * step, 4.7 * step)) == around
        assert picture.getpixel((9.5 * step, 2.2 * step)) == around


def test_a_deep_image_is_stretched_to_be_seen():
    ramp = np.linspace(1000, 1400, 500 * 500).reshape(500, 500, 1).repeat(5, 2).astype(np.uint16)
    picture = np.array(canvas(ramp).objects([]))
    assert picture[[0, 250, 499], 0].tolist() == [[0] * 3, [128] * 3, [255] * 3]


def test_each_instance_of_a_class_has_its_own_colour():
    square = np.ones((40, 40), bool)
    found = [
        Detection(0, 0.9, [left, 200, left + 40, 240], Mask.from_bitmap(square, left, 200))
        for left in range(0, 600, 50)
    ]
    picture = canvas(np.zeros((480, 600, 3), np.uint8)).objects(found)
    for offset in (0, 20):  # on the box, and inside the mask
        assert len({picture.getpixel((one.box[0] + offset, 230)) for one in found}) == 12


def test_only_a_background_is_painted_black():
    palette = [(0, 0, 0), (255, 38, 38), (0, 0, 0), (9, 9, 9), (0, 0, 0)]
    colours = class_colours(["membrane", "cell", "0", "background_tree", "_Background_"], palette)
    assert colours[[1, 4]].tolist() == [[255, 38, 38], [0, 0, 0]]
    assert (colours[:4].max(axis=1) > 150).all()
    assert len(np.unique(colours, axis=0)) == 5
