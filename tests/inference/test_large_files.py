"""A part of a file on disk is exactly that part of what the reader gives for the whole."""

import os
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from mmswin.data import images
from mmswin.errors import DataError
from mmswin.inference import png, raster
from mmswin.inference.grid import Grid, Window
from mmswin.inference.maps import gdal, windows
from mmswin.inference.pipeline import Pipeline
from mmswin.inference.sources import one_image
from mmswin.inference.tiling import Plan

SIZE, WHOLE = (70, 90), Window(0, 0, 90, 70)
TILER = SimpleNamespace(plan=lambda size, _: Plan(Grid(size, 40, 10)))
OURS = {"type": "mmswin.LoadImage"}
AUTO = {**OURS, "value_range": "auto"}


@pytest.fixture(autouse=True)
def _small_is_large(monkeypatch):
    monkeypatch.setattr(raster, "HELD_PIXELS", 0)
    monkeypatch.setattr(windows, "_STEP_BYTES", 2000)
    monkeypatch.setattr(windows, "_HELD_BYTES", 12_000)  # a tile's rows fit only in 8 bits


def pixels(bands, dtype=np.uint8):
    """Smooth with some noise, so that a PNG writer uses several filters."""
    random = np.random.default_rng(0)
    waves = np.sin(np.indices((*SIZE, bands)).T @ (0.1, 0.07, 1)).T * 0.45 + 0.5
    top = 255 if dtype == np.uint8 else 30000
    return ((waves + random.random(waves.shape) / 50) * top).astype(dtype).squeeze()


def assert_parts_are_exact(file, reader, on_disk=True):
    """Returns where the image has no data."""
    pipeline, before = Pipeline([reader]), set(file.parent.iterdir())
    whole, gaps, _ = pipeline.read(one_image(file))
    gaps = np.zeros(SIZE, bool) if gaps is None else gaps
    with raster.open_raster(one_image(file), pipeline, TILER) as opened:
        assert ("decoded whole" not in str(opened.notes)) == (on_disk and gdal.is_installed())
        assert opened.grid.tile_count == 6
        for tile in (*opened.grid.tiles(), Window(3, 5, 20, 9), Window(0, 6, 50, 66)):
            part = opened.read_with_gaps(tile)
            np.testing.assert_array_equal(part.pixels, whole[tile.slices])
            np.testing.assert_array_equal(part.gaps is not None and part.gaps, gaps[tile.slices])
    assert set(file.parent.iterdir()) == before
    return gaps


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


GAPS = np.tri(*SIZE, -20, dtype=bool)


@pytest.mark.parametrize(
    "layout", [{}, {"compress": "lzw"}, {"tiled": True, "compress": "deflate"}]
)
@pytest.mark.parametrize(
    "mark", ["value", "deep value", "nan", "alpha", "sixth band", "mask", "msk", "index", "sparse"]
)
def test_gaps_are_those_that_gdal_wrote(tmp_path, mark, layout):
    rasterio, file, reader = pytest.importorskip("rasterio"), tmp_path / "a #1?.tif", AUTO
    bands, dtype, fill = {
        "deep value": (3, np.uint16, 65535),
        "nan": (3, np.float32, np.nan),
        "alpha": (4, np.uint8, 0),
        "sixth band": (6, np.uint16, 0),
        "index": (1, np.uint8, 255),
    }.get(mark, (3, np.uint8, 255))
    stored = np.atleast_3d(pixels(bands, dtype))
    stored[GAPS] = fill
    if mark in ("value", "deep value", "index", "sparse"):
        layout = {**layout, "nodata": fill, "sparse_ok": mark == "sparse"}
    form = {"height": SIZE[0], "width": SIZE[1], "count": bands, "dtype": dtype, **layout}
    form |= {"blockxsize": 16, "blockysize": 16, "transform": rasterio.Affine.scale(2, -2)}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=mark != "msk"),
        rasterio.open(file, "w", **form) as out,
    ):
        if mark == "sixth band":
            out.colorinterp = [*out.colorinterp[:5], rasterio.enums.ColorInterp.alpha]
            reader = {**AUTO, "bands": [4, 2, 1]}
        elif mark == "index":
            out.write_colormap(1, {index: (index, 255 - index, 7) for index in range(256)})
        out.write(stored.transpose(2, 0, 1))
        if mark in ("mask", "msk"):
            out.write_mask(~GAPS)
    assert (assert_parts_are_exact(file, reader) == GAPS).all()


def test_a_transparent_colour_and_a_name_that_is_no_text(tmp_path):
    file = tmp_path / os.fsdecode(b"caf\xe9.png")
    Image.fromarray(pixels(3) * ~GAPS[..., None]).save(file, transparency=(0, 0, 0))
    assert (assert_parts_are_exact(file, OURS, on_disk=False) == GAPS).all()
    assert (assert_parts_are_exact(file.rename(tmp_path / "a.png"), OURS) == GAPS).all()


def test_without_rasterio_it_is_decoded_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(gdal, "is_installed", lambda: False)
    Image.fromarray(pixels(3)).save(tmp_path / "a.png")
    assert_parts_are_exact(tmp_path / "a.png", OURS)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_large_file_decodes_to_pillows_pixels(tmp_path, monkeypatch, name):
    monkeypatch.setattr(images, "_LARGE_PIXELS", 0)
    monkeypatch.setattr(images, "_STRIP_PIXELS", 1000)
    Image.fromarray(pixels(3)).save(tmp_path / name)
    np.testing.assert_array_equal(images.read_pixels(tmp_path / name), Image.open(tmp_path / name))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_labels_written_row_by_row_are_an_ordinary_png(tmp_path, dtype):
    labels = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=SIZE).astype(dtype)
    png.write_grey(tmp_path / "a.png", labels, SIZE, labels.dtype)
    assert (np.array(Image.open(tmp_path / "a.png")) == labels).all()
