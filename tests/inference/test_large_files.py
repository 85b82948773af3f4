"""A part of a file on disk is exactly that part of what the reader gives for the whole."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from mmswin.errors import DataError
from mmswin.inference import raster
from mmswin.inference.grid import Grid
from mmswin.inference.parts import png
from mmswin.inference.pipeline import Pipeline
from mmswin.inference.sources import one_image
from mmswin.inference.tiling import Plan

SIZE = (70, 90)
TILER = SimpleNamespace(plan=lambda size, _: Plan(Grid(size, 40, 10)))
OURS = {"type": "mmswin.LoadImage"}
AUTO = {**OURS, "value_range": "auto"}


@pytest.fixture(autouse=True)
def _small_is_large(monkeypatch):
    monkeypatch.setattr(raster, "HELD_PIXELS", 0)
    monkeypatch.setattr(png, "_BLOCK_BYTES", 2000)


def pixels(bands, dtype=np.uint8):
    """Smooth with some noise, so that a PNG writer uses several filters."""
    random = np.random.default_rng(0)
    waves = np.sin(np.indices((*SIZE, bands)).T @ (0.1, 0.07, 1)).T * 0.45 + 0.5
    top = 255 if dtype == np.uint8 else 30000
    return ((waves + random.random(waves.shape) / 50) * top).astype(dtype).squeeze()


def assert_parts_are_exact(file, reader, on_disk=True):
    pipeline = Pipeline([reader])
    whole = pipeline.read(one_image(file))[0]
    with raster.open_raster(one_image(file), pipeline, TILER, file.parent) as opened:
        assert ("decoded whole" not in str(opened.notes)) == on_disk
        assert opened.grid.tile_count == 6
        for tile in opened.grid.tiles():
            np.testing.assert_array_equal(opened.read(tile), whole[tile.slices])
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("reader", [AUTO, OURS])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "1", 1, 3, 4])
def test_png(tmp_path, mode, reader):
    file = tmp_path / "a.png"
    if isinstance(mode, int):  # 16 bits
        cv2.imwrite(str(file), pixels(mode, np.uint16), [cv2.IMWRITE_PNG_COMPRESSION, 9])
    else:
        Image.fromarray(pixels(4)).convert(mode).save(file)
    assert_parts_are_exact(file, reader, on_disk=mode != "1")


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"byteorder": ">", "bigtiff": True},
        {"tile": (32, 64)},
        {"tile": (16, 16), "compression": "zlib", "planarconfig": "separate"},
        {"rowsperstrip": 8, "compression": "zlib"},
        {"planarconfig": "separate"},
    ],
)
@pytest.mark.parametrize(
    ("bands", "dtype", "reader"),
    [
        (3, np.uint8, AUTO),
        (3, np.uint16, OURS),
        (6, np.int16, {**OURS, "channels": 6, "value_range": (0, 30000)}),
        (5, np.float32, {**OURS, "bands": [5, 2], "to_float32": True}),
    ],
)
def test_tiff(tmp_path, layout, bands, dtype, reader):
    stored = np.moveaxis(pixels(bands, dtype), 2, 0 if "planarconfig" in layout else 2)
    colours = "rgb" if bands == 3 else "minisblack"
    options = {"planarconfig": "contig", "photometric": colours, **layout}
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert_parts_are_exact(tmp_path / "a.tif", reader)


@pytest.mark.parametrize("reader", [AUTO, OURS])
@pytest.mark.parametrize("mode", ["L", "P", "RGBA"])
def test_tiff_with_lzw(tmp_path, mode, reader):
    pytest.importorskip("imagecodecs")
    Image.fromarray(pixels(4)).convert(mode).save(tmp_path / "a.tif", compression="tiff_lzw")
    assert_parts_are_exact(tmp_path / "a.tif", reader)


def test_a_dark_tile_of_a_deep_scene_stays_dark(tmp_path):
    scene = np.full(SIZE, 200, np.uint16)
    scene[-1, -1] = 4000
    tifffile.imwrite(tmp_path / "a.tif", scene)
    assert_parts_are_exact(tmp_path / "a.tif", AUTO)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_turned_image_is_decoded_whole_and_upright(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(pixels(3).swapaxes(0, 1)).save(tmp_path / name, exif=exif)
    assert_parts_are_exact(tmp_path / name, OURS, on_disk=False)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("is_cut", [True, False])
def test_a_damaged_file_is_refused_by_its_own_name(tmp_path, name, is_cut):
    file = tmp_path / name
    if name == "a.tif":
        tifffile.imwrite(file, pixels(3), tile=(32, 32), compression="zlib")
    else:
        Image.fromarray(pixels(3)).save(file)
    content = file.read_bytes()
    file.write_bytes(content[:5000] + (b"" if is_cut else bytes(50) + content[5050:]))
    with pytest.raises(DataError, match=f"{name}: it is damaged"):
        assert_parts_are_exact(file, OURS)
    with pytest.raises(DataError, match=f"{name}: it is damaged"):
        raster.open_raster(one_image(file), Pipeline([AUTO]), TILER, tmp_path).__enter__()
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("dtype", [">u1", ">u2"])
def test_labels_written_row_by_row_are_an_ordinary_png(tmp_path, dtype):
    labels = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=SIZE).astype(dtype)
    form = png.Form(8 * labels.itemsize)
    png.write_rows(tmp_path / "a.png", (row.tobytes() for row in labels), SIZE, form)
    assert (np.array(Image.open(tmp_path / "a.png")) == labels).all()
