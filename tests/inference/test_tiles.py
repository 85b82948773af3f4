"""Cutting an image into tiles and joining their results, with models that cannot be wrong."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from mmswin.inference.grid import Grid, Window
from mmswin.inference.masks import Mask
from mmswin.inference.merging import find_objects
from mmswin.inference.objects import Detection
from mmswin.inference.regions import LabelMap, labels_in
from tests.turns import GENERATORS, moved_boxes, odd_sizes

sizes = st.tuples(st.integers(1, 200), st.integers(1, 200))


def box_of(bitmap, left=0, top=0):
    rows, columns = np.nonzero(bitmap)
    corners = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    return np.add(corners, (left, top, left, top)).tolist()


def perfect_detector(numbers, with_masks=True):
    """Finds exactly what a tile shows of each numbered object."""

    def detect(tile):
        for number in np.trim_zeros(np.unique(numbers[tile.slices])):
            bitmap = numbers[tile.slices] == number
            mask = Mask.from_bitmap(bitmap, tile.left, tile.top) if with_masks else None
            yield Detection(0, 1 / (1 + number / 100), box_of(bitmap, tile.left, tile.top), mask)

    return lambda tiles: [list(detect(tile)) for tile in tiles]


def assert_finds_each_once(numbers, grid, with_masks):
    found = find_objects(perfect_detector(numbers, with_masks), grid)
    expected = [numbers == number for number in np.trim_zeros(np.unique(numbers))]
    assert [list(one.box) for one in found] == [box_of(bitmap) for bitmap in expected]
    for one, bitmap in zip(found, expected, strict=True):
        assert not with_masks or (coco_mask.decode(one.mask.as_coco(grid.size)) == bitmap).all()


@given(size=sizes, side=st.integers(32, 90), overlap=st.floats(0.05, 0.5))
def test_every_pixel_is_labelled_by_the_tile_that_it_lies_deepest_in(size, side, overlap):
    grid = Grid(size, side, round(side * overlap))
    places = np.arange(size[0] * size[1]).reshape(size)
    labels = LabelMap((places[tile.slices] for tile in grid.tiles()), grid)
    assert (np.array(list(labels.rows())) == places).all()
    rows, columns = (np.arange(0, length, 3).repeat(2) for length in size)
    assert (labels.sampled(rows, columns) == places[np.ix_(rows, columns)]).all()
    for spans, length in zip((grid.rows, grid.columns), size, strict=True):
        for span in spans:
            assert span.stop - span.start == min(side, length)
            assert span.start == 0 or span.core.start - span.start >= grid.overlap // 2
            assert span.stop == length or span.stop - span.core.stop >= grid.overlap // 2


@given(size=sizes, side=st.integers(32, 90), overlap=st.floats(0.05, 0.5))
def test_the_labels_of_tiles_that_disagree_turn_with_the_image(size, side, overlap):
    def labels(image):
        grid = Grid(image.shape, side, round(side * overlap))
        tiles = (np.full(tile.size, image[tile.slices].sum() % 251, "u1") for tile in grid.tiles())
        return np.vstack(list(LabelMap(tiles, grid).bands()))

    image = np.random.default_rng(0).integers(256, size=size)
    for move in GENERATORS:
        np.testing.assert_equal(labels(move(image)), move(labels(image)))


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), size=odd_sizes(70, 200))
def test_the_objects_of_tiles_that_disagree_turn_with_the_image(seed, size):
    def objects(numbers, noise):
        def detect(tiles):
            for tile, found in zip(tiles, perfect_detector(numbers)(tiles), strict=True):
                doubt = noise[tile.slices].sum() % 1009 / 2000
                yield [one._replace(score=one.score * (1 - doubt)) for one in found]

        found = find_objects(detect, Grid(numbers.shape, 64, 16))
        return [one.score for one in found], [one.box for one in found]

    random, numbers = np.random.default_rng(seed), np.zeros(size, np.uint8)
    for number in range(1, 12):
        (top, left), (height, width) = random.integers(size), random.integers(4, 50, 2)
        numbers[top : top + height, left : left + width] = number
    noise = random.integers(256, size=size)
    scores, boxes = objects(numbers, noise)
    for move in GENERATORS:
        expected = scores, moved_boxes(boxes, size, move).tolist()
        assert objects(move(numbers), move(noise)) == expected


@pytest.mark.parametrize("with_masks", [True, False])
@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), longest=st.sampled_from([12, 40, 150]))
def test_objects_of_any_size_are_found_once_and_whole(with_masks, seed, longest):
    random, numbers = np.random.default_rng(seed), np.zeros((170, 230), np.uint8)
    for number in range(1, 40):
        (top, left), (height, width) = (
            random.integers(numbers.shape),
            random.integers(4, longest, 2),
        )
        place = numbers[top : top + height, left : left + width]
        if not place.any():  # neighbours may touch
            place[:] = number
    assert_finds_each_once(numbers, Grid(numbers.shape, 64, 16), with_masks)


@pytest.mark.parametrize("with_masks", [True, False])
def test_a_slanted_object_across_many_tiles_is_one(with_masks):
    picture = Image.new("L", (260, 200))
    ImageDraw.Draw(picture).line((10, 20, 250, 170), fill=1, width=7)
    assert_finds_each_once(np.array(picture), Grid((200, 260), 64, 16), with_masks)


def test_what_only_a_tiles_edge_suggests_is_dropped():
    def detect(tiles):
        return [[Detection(0, 0.9, [60, 10, 64, 20])] * (tile.left == 0) for tile in tiles]

    assert find_objects(detect, Grid((64, 104), 64, 16)) == []
    assert len(find_objects(detect, Grid.whole((64, 64)))) == 1


def test_a_cut_object_is_looked_at_again_and_takes_the_class_of_the_whole():
    numbers = np.zeros((64, 112), np.uint8)
    numbers[10:30, 36:76] = 1

    def detect(tiles):
        for (one,) in perfect_detector(numbers)(tiles):
            yield [one._replace(label=int(one.box == [36, 10, 76, 30]))]

    assert [one.label for one in find_objects(detect, Grid((64, 112), 64, 16))] == [1]


@given(size=sizes, seed=st.integers(0, 1000), share=st.sampled_from([0, 0.1, 0.9, 1]))
def test_masks_behave_as_bitmaps(size, seed, share):
    random = np.random.default_rng(seed)
    first, second = random.random((2, *size)) < share
    union = Mask.union([Mask.from_bitmap(first), Mask.from_bitmap(second)])
    encoded = coco_mask.encode(np.asfortranarray(first | second, np.uint8))
    assert union.as_coco(size) == {**encoded, "counts": encoded["counts"].decode()}
    window = Window(size[1] // 4, size[0] // 3, size[1] // 2, size[0])
    assert union.within(window).area == (first | second)[window.slices].sum()
    rows, columns = (np.sort(random.integers(length, size=20)) for length in size)
    assert (union.sampled(rows, columns) == (first | second)[np.ix_(rows, columns)]).all()


@pytest.mark.parametrize("align_corners", [False, True])
def test_reduced_logits_are_enlarged_as_mmseg_does_it(align_corners):
    logits = torch.randn(300, 9, 14)  # some classes win only between the cells
    sample = SimpleNamespace(
        seg_logits=SimpleNamespace(data=logits),
        pred_sem_seg=SimpleNamespace(data=logits.argmax(0)[None]),
    )
    expected = F.interpolate(logits[None], (40, 61), None, "bilinear", align_corners)[0].argmax(0)
    segmentor = SimpleNamespace(align_corners=align_corners, out_channels=300)
    assert (labels_in(sample, (40, 61), segmentor) == expected.numpy()).all()
