"""Every ordinary form of an image gives the clean file's pixels, or says why it cannot."""

import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from mmswin.data.bands import BandReader
from mmswin.data.images import UnreadableError, read_header
from mmswin.data.transforms import LoadImage
from tests.data.sets import exif

RGB = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
GREY = RGB[..., 0]
DEEP = RGB.astype(np.uint16) * 257


def pillow(pixels, **options):
    return lambda path: Image.fromarray(pixels).save(path, **options)


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


COLOUR_FORMS = {
    "a.png": pillow(RGB),
    "é b.TIF": pillow(RGB, compression="tiff_lzw"),
    "a.bmp": pillow(RGB),
    "png.jpg": pillow(RGB, format="PNG"),
    "rgba.png": pillow(np.dstack([RGB, GREY])),
    "rgba.tif": pillow(np.dstack([RGB, GREY])),
    "deep.png": lambda path: cv2.imwrite(str(path), DEEP[..., ::-1]),
    "deep.tif": tiff(DEEP, photometric="rgb"),
    "planes.tif": tiff(np.moveaxis(RGB, -1, 0), photometric="rgb", planarconfig="separate"),
    "pages.tif": tiff(np.moveaxis(RGB, -1, 0), photometric="minisblack"),
}
GREY_FORMS = {
    "a.png": pillow(GREY),
    "alpha.png": pillow(RGB[..., :2]),
    "palette.png": lambda path: Image.fromarray(GREY).convert("P").save(path),
    "deep.png": pillow(DEEP[..., 0]),
    "deep.tif": tiff(DEEP[..., 0]),
    "big-endian.tif": tiff(DEEP[..., 0], byteorder=">"),
    "float.tif": tiff(DEEP[..., 0].astype(np.float32)),
    "signed.tif": tiff(DEEP[..., 0].astype(np.int32)),
}


@pytest.mark.parametrize("name", COLOUR_FORMS)
def test_colour_forms(tmp_path, name):
    COLOUR_FORMS[name](tmp_path / name)
    np.testing.assert_array_equal(BandReader().read(tmp_path / name), RGB)


@pytest.mark.parametrize("name", GREY_FORMS)
def test_grey_forms(tmp_path, name):
    GREY_FORMS[name](tmp_path / name)
    np.testing.assert_array_equal(BandReader().read(tmp_path / name), np.dstack([GREY] * 3))
    np.testing.assert_array_equal(BandReader(channels=1).read(tmp_path / name), GREY[..., None])


@pytest.mark.parametrize("suffix", [".JPG", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_pillows(tmp_path, suffix, orientation):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(RGB).save(path, exif=exif(orientation))
    with open(path, "rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file))
    assert read_header(path)[:2] == expected.size
    np.testing.assert_array_equal(BandReader().read(path), expected)


def test_the_transform_equals_the_stock_one_on_an_ordinary_photo(tmp_path):
    from mmcv.transforms import LoadImageFromFile

    Image.fromarray(RGB).save(tmp_path / "a.png")
    ours, stock = (
        load({"img_path": str(tmp_path / "a.png")}) for load in (LoadImage(), LoadImageFromFile())
    )
    np.testing.assert_equal(ours, stock)


def test_bands_are_chosen_and_scaled_each_by_its_range_and_gaps_become_zero(tmp_path):
    cube = np.arange(5, dtype=np.float32) * 100 + np.zeros((6, 7, 1), np.float32)
    cube[0, 0], cube[0, 1] = np.nan, -9999
    tifffile.imwrite(tmp_path / "a.tif", cube, photometric="minisblack", planarconfig="contig")
    reader = BandReader(bands=[5, 2], value_range=[(0, 800), (50, 75)], to_float32=True)
    pixels = reader.read(tmp_path / "a.tif")
    np.testing.assert_allclose(pixels[1:], np.broadcast_to([127.5, 510], (5, 7, 2)), rtol=1e-6)
    assert not pixels[0, :2].any()
    with pytest.raises(UnreadableError, match="bands is 5, and 3 are needed"):
        BandReader().read(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_a_truncated_file_is_refused_by_its_header(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    Image.fromarray(np.tile(RGB, (4, 4, 1))).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UnreadableError, match=r"cut\.\w+: it is damaged"):
        read_header(path)


def test_bytes_behind_a_whole_jpeg_do_no_harm(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes() + b"a camera's video")
    assert read_header(tmp_path / "b.jpg") == read_header(tmp_path / "a.jpg")


def test_too_many_pixels_are_refused_without_decoding(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", 50_000, 50_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(UnreadableError, match=r"50,000x50,000 pixels.*limit"):
        read_header(tmp_path / "a.png")


@given(name=st.sampled_from(sorted(COLOUR_FORMS)), keep=st.floats(0, 1))
def test_a_file_cut_anywhere_is_read_rightly_or_refused(tmp_path, name, keep):
    path = tmp_path / name
    COLOUR_FORMS[name](path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])
    try:
        pixels = BandReader().read(path)
    except UnreadableError:
        return
    np.testing.assert_array_equal(pixels, RGB)
