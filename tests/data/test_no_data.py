"""Pixels without data are not counted, measured or trained on."""

import json

import numpy as np
import pytest
import tifffile
from mmcv.transforms import LoadImageFromFile

from mmswin.data import levels
from mmswin.data.bands import BandReader, read_gaps
from mmswin.data.lists import write_list
from mmswin.data.options import ReadOptions, Task
from mmswin.data.reading import read_dataset
from mmswin.data.transforms import LoadImage, LoadMaskAnnotations
from mmswin.errors import DataError
from tests.data import sets

GAPS = np.zeros((sets.HEIGHT, sets.WIDTH), bool)
GAPS[:, 18:] = True
OPACITY = np.where(GAPS, 0, 255).astype(np.uint8)


def write_tiff(file, pixels, no_data=None):
    file.parent.mkdir(exist_ok=True)
    tags = [] if no_data is None else [(42113, "s", 0, str(no_data))]
    tifffile.imwrite(file, pixels, photometric="rgb" if pixels.ndim == 3 else None, extratags=tags)


def write_marked(file, pixels, mark):
    """Returns the values that it has outside its gaps."""
    dtype, fill = {"value": ("u1", 255), "deep": ("u2", 65535), "nan": ("f4", np.nan)}.get(
        mark, ("u1", 7)
    )
    pixels = pixels.astype(dtype) // 2 + 100
    pixels[GAPS] = fill
    if mark == "alpha":
        sets.save(file.with_suffix(".png"), np.dstack([pixels, OPACITY]))
    else:
        write_tiff(file, pixels, fill if mark in ("value", "deep") else None)
    if mark == "msk":
        write_tiff(file.with_suffix(".tif.msk"), OPACITY)
    elif mark == "aux":
        note = '<PAMRasterBand band="1"><NoDataValue>7.0E+00</NoDataValue></PAMRasterBand>'
        file.with_suffix(".tif.aux.xml").write_text(f"<PAMDataset>{note}</PAMDataset>")
    return pixels[~GAPS]


@pytest.mark.parametrize("mark", ["value", "deep", "nan", "alpha", "msk", "aux"])
def test_labels_and_values_under_gaps_do_not_count(tmp_path, mark):
    values, labels = [], np.array([sets.labels(seed) for seed in range(3)])
    for seed, own in enumerate(labels):
        values += list(write_marked(tmp_path / f"images/{seed}.tif", sets.photo(seed), mark))
        sets.save(tmp_path / f"masks/{seed}.png", np.where(GAPS & (own == 0), 9, own))
    dataset = read_dataset(tmp_path, split=False)
    assert dataset.classes == ["0", "1", "2"]
    for sample, own in zip(dataset.samples, labels, strict=True):
        sample.split = "train"
        assert sample.amounts() == {str(n): (own[~GAPS] == n).sum() for n in np.unique(own[~GAPS])}

    mean, std = levels.mean_and_std(dataset, BandReader(value_range=(0, 255), to_float32=True))
    np.testing.assert_allclose([mean, std], [np.mean(values, 0), np.std(values, 0)], rtol=1e-4)
    assert levels.value_range(dataset, BandReader()) == (
        (100, 227) if mark in ("deep", "nan") else None
    )

    listed = write_list(dataset, dataset.samples, "all", tmp_path / "work_dirs")
    listing = json.loads(listed.read_text())["data_list"][0]
    entry = {key: str(tmp_path / listing[key]) for key in ("img_path", "seg_map_path")}
    for reader in [LoadImage(value_range="auto")] + [LoadImageFromFile()] * (mark == "alpha"):
        loaded = LoadMaskAnnotations(*dataset.coding)(reader(dict(entry)))
        assert (loaded["gt_seg_map"] == np.where(GAPS, 255, labels[0])).all()
        assert loaded["img"][~GAPS].min() == 100  # a fill value has not set the scale


def test_cut_outs_whose_background_is_transparent_are_refused(tmp_path):
    for seed in range(3):
        sets.save(tmp_path / f"images/{seed}.png", np.dstack([sets.photo(seed), OPACITY]))
        sets.save(tmp_path / f"masks/{seed}.png", OPACITY)
    with pytest.raises(DataError, match="have 0 only where the images are transparent"):
        read_dataset(tmp_path, split=False)


def test_a_pixel_has_data_if_any_of_the_bands_in_use_has(tmp_path):
    pixels = np.ones((4, 4, 3), np.uint8)
    pixels[0], pixels[1, :, :2] = 0, 0
    write_tiff(tmp_path / "a.tif", pixels, 0)
    assert read_gaps(tmp_path / "a.tif")[:, 0].tolist() == [True, False, False, False]
    assert read_gaps(tmp_path / "a.tif", [2, 1])[:, 0].tolist() == [True, True, False, False]
    sets.save(tmp_path / "infrared.png", np.dstack([sets.photo(), OPACITY]))
    assert read_gaps(tmp_path / "infrared.png", [4, 1, 2]) is None


def test_objects_in_gaps_and_empty_images_are_left_out(tmp_path):
    sets.write_coco(tmp_path)
    for stem, opacity in (("a", OPACITY), ("c", 0 * OPACITY)):
        sets.save(tmp_path / f"images/{stem}.png", np.dstack([sets.photo(), opacity]))
    dataset = read_dataset(tmp_path, split=False)
    assert [dict(sample.amounts()) for sample in dataset.samples] == [{"cat": 1}, {"dog": 1}]
    assert sets.problems(dataset) == [("NO_DATA", "images/c.png"), ("UNSEEN", "images/a.png")]
    painted = read_dataset(tmp_path, task=Task.SEGMENTATION, split=False)
    assert painted.samples[0].amounts() == {"background": 18 * 32 - 80, "cat": 80}


@pytest.mark.parametrize(
    ("dtype", "fill", "ignore", "classes"),
    [
        ("u1", 255, None, ["0", "128"]),
        ("u1", 255, "none", ["0", "128", "255"]),
        ("u1", 0, None, ["0", "128"]),
        ("f4", np.nan, None, ["0", "128"]),
        ("f4", -3.4e38, None, ["0", "128"]),
    ],
)
def test_a_masks_own_no_data_value(tmp_path, dtype, fill, ignore, classes):
    for seed in range(3):
        sets.save(tmp_path / f"images/{seed}.png", sets.photo(seed))
        mask = np.where(GAPS, fill, sets.labels(seed, 2) * 128.0).astype(dtype)
        write_tiff(tmp_path / f"masks/{seed}.tif", mask, fill)
    dataset = read_dataset(tmp_path, ReadOptions(ignore=ignore), split=False)
    assert dataset.classes == classes
    is_ignored = dataset.coding.read(tmp_path / "masks/0.tif") == 255
    assert (is_ignored == (GAPS & (fill != 0 and not ignore))).all()
    assert bool(sets.problems(dataset)) == (fill == 0)
