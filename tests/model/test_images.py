"""An image's result depends on the image alone: not on its format, and not on the disk."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, features

import mmswin
from mmswin.data.images import read_pixels
from mmswin.errors import ArgumentError, DataError
from mmswin.inference.options import PredictOptions
from mmswin.inference.predictor import Predictor
from mmswin.inference.tiling import Tiler
from mmswin.runs.trained import load_trained
from tests.model import runs
from tests.model.runs import assert_same, scene

IMAGE = scene(100)[0]
DEEP = np.round(IMAGE * (4095 / 255)).astype(np.uint16)
WRITERS = {
    "alpha.tif": lambda file: tifffile.imwrite(
        file, np.dstack([IMAGE, IMAGE[..., :1] // 3]), photometric="rgb", extrasamples=[2]
    ),
    "grey_bands.tif": lambda file: tifffile.imwrite(
        file, IMAGE, photometric="minisblack", planarconfig="contig"
    ),
    "planes.tif": lambda file: tifffile.imwrite(
        file, IMAGE.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
    "12_bits.png": lambda file: cv2.imwrite(file, DEEP[..., ::-1]),
    "16_bits.tif": lambda file: tifffile.imwrite(file, IMAGE.astype(np.uint16) * 257),
    "floats.tif": lambda file: tifffile.imwrite(file, IMAGE.astype("f4") / 255, photometric="rgb"),
    "lossless.jp2": lambda file: Image.fromarray(IMAGE).save(file),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_plain_images_result(segmentor, detector, name):
    WRITERS[name](name)
    for model in (segmentor.model, detector.model):
        assert_same(model.predict(name, 0), model.predict(IMAGE, 0))


def test_deep_arrays_and_other_bands(segmentor):
    predict = segmentor.model.predict
    for array in (DEEP, IMAGE / 255, IMAGE.astype(np.int64)):
        assert_same(predict(array), predict(IMAGE))
    five = np.dstack([DEEP[..., :2], DEEP[..., ::-1]]) + 1000
    assert_same(predict(five, bands=[5, 4, 3], value_range=(1000, 5095)), predict(IMAGE))


def test_a_scale_that_is_guessed_is_said_and_does_not_jump(segmentor):
    predict, ringing = segmentor.model.predict, IMAGE / 255
    ringing[0, 0] = 1.01, -0.01, 1
    assert (predict(ringing).label_map == predict(IMAGE).label_map).mean() > 0.99
    assert predict(DEEP).notes == ("its values are taken to run from 0 to 4095 (value_range)",)
    with pytest.raises(DataError, match="not normalised, or name black and white with value_range"):
        predict((IMAGE - 120.0) / 58)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_model_that_learned_from_opencvs_dark_pixels_is_tested_on_them(scenes, is_recorded):
    for file in shutil.copytree(scenes, Path("deep")).glob("images/*/*.png"):
        cv2.imwrite(str(file), cv2.imread(str(file)).astype(np.uint16) * 64)
    changes = {"data_root": "deep", "train_cfg.max_iters": 2, **runs.SMALL["cfg_options"]}
    trained = mmswin.train(runs.SEGMENTOR, cfg_options=changes)
    content = torch.load(trained.checkpoint, weights_only=False)
    if not is_recorded:
        del content["meta"]["training_images"]
    torch.save(content, "a.pth")
    model = mmswin.load("a.pth")
    assert model.test() == trained.metrics != model.test(value_range=(0, 4095))


def test_a_planar_tiff_of_one_deep_band_is_read():
    tifffile.imwrite("a.tif", DEEP[..., 0], extratags=[(285, "H", 1, 2)], metadata=None)
    content = Path("a.tif").read_bytes()  # tifffile itself will not write tag 284 for one band
    Path("a.tif").write_bytes(content.replace(b"\x1d\x01\x03\x00\x01", b"\x1c\x01\x03\x00\x01"))
    assert Image.open("a.tif").tag_v2[284] == 2
    assert (read_pixels("a.tif") == DEEP[..., :1]).all()


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_jpeg_that_is_half_zeros_is_reported(segmentor, ending):
    Image.fromarray(scene(0, (200, 200))[0]).save("a.jpg")
    content = Path("a.jpg").read_bytes()
    Path("a.jpg").write_bytes(content[: len(content) // 2] + bytes(len(content) // 2) + ending)
    with pytest.raises(DataError, match=r"a\.jpg: it is damaged"):
        segmentor.model.predict("a.jpg")


def test_no_image_in_a_folder_is_passed_over(segmentor, cli):
    Path("in").mkdir()
    Image.fromarray(IMAGE).save("in/a.jp2")
    Path("in/c.heic").write_bytes(b"\0\0\0\x18ftypheic")
    if has_avif := "avif" in features.get_supported():
        Image.fromarray(IMAGE).save("in/b.avif")
    output = cli("predict", segmentor.folder, "in", fails=True)
    assert "c.heic: that format is not supported" in output
    assert [Path(f"predictions/{name}.labels.png").exists() for name in "ab"] == [True, has_avif]


def test_a_large_image_gets_what_test_gives_wherever_the_data_is(capsys):
    data = runs.write_masks(Path("data"), range(3))
    mmswin.train(runs.SEGMENTOR, data, steps=1, work_dir="run", **runs.SMALL)
    large = scene(100, (480, 480))[0]
    before = mmswin.load("run").predict(large)
    shutil.rmtree(data)
    capsys.readouterr()
    after = mmswin.load("run").predict(large)
    assert_same(after, before)
    assert "tiles" not in after.as_dict()
    (line,) = capsys.readouterr().err.splitlines()
    assert "7.5 times more than the training images were" in line
    assert line.endswith("try tile=64")


def test_a_georeferenced_scene_is_tiled_at_the_training_scale(segmentor):
    rows = [[scene(100 + 3 * row + column) for column in range(3)] for row in range(3)]
    image, labels = (np.vstack([np.hstack([s[at] for s in row]) for row in rows]) for at in (0, 1))
    model = segmentor.model
    result = model.predict(runs.write_geotiff("scene.tif", image))
    assert result.as_dict()["tiles"] == {"side": 64, "overlap": 16, "scale": 1.5}
    assert (result.label_map == labels).mean() > 0.85
    assert_same(model.predict(image, tile=True), result)
    assert_same(model.predict(image, tile=64), result)
    assert_same(model.predict("scene.tif", tile=0), model.predict(image))
    assert_same(model.predict(runs.write_geotiff("chip.tif", IMAGE)), model.predict(IMAGE))
    assert (model.predict(image, tile=True, tta=True).label_map == labels).mean() > 0.85


def test_the_evidence_for_tiling(segmentor):
    def plan(size, changes=None, **keywords):
        options, trained = PredictOptions(**keywords), load_trained(segmentor.folder, None, changes)
        grid = Tiler(Predictor(trained, options), options).plan(size).grid
        return (grid.side, grid.scale) if grid.tile_count > 1 else None

    assert plan((10_000, 10_000)) is None
    assert plan((10_000, 10_001)) == (64, 1.5)
    assert plan((10_000, 10_001), tile=False) is None
    assert plan((2, 30_000)) is None
    assert plan((600, 600), tile_scale=1) == (96, 1)
    assert plan((500, 600), tile=384) == (384, 0.25)
    doubles = {"test_dataloader.dataset.pipeline.1": {"scale": None, "scale_factor": 2.0}}
    assert plan((1024, 1024), doubles) is None
    assert plan((1025, 1025), doubles) == (512, 2)
    for wrong in ({"tile": -5}, {"tile": 0.5}, {"tile_scale": np.nan}, {"tile_overlap": 1}):
        with pytest.raises(ArgumentError, match="--tile"):
            plan((600, 600), **wrong)
