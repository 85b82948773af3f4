"""Results that are known exactly, written as maps and laid over their source by GDAL."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from mmswin.data.images import read_header, read_pixels
from mmswin.inference.grid import Grid, Window
from mmswin.inference.maps import windows
from mmswin.inference.maps.place import is_georeferenced, read_place
from mmswin.inference.masks import Mask
from mmswin.inference.objects import Detection
from mmswin.inference.regions import LabelMap
from mmswin.inference.result import Detections, Segmentation, Subject
from mmswin.inference.sources import Origin
from tests.data.sets import exif

rasterio, shapely = pytest.importorskip("rasterio", "1.4"), pytest.importorskip("shapely")
features, warp = (pytest.importorskip(f"rasterio.{name}") for name in ("features", "warp"))
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

HEIGHT, WIDTH = SIZE = 60, 90
SHAPE = np.zeros(SIZE, np.uint8)  # a ring with an arm, and a piece that touches it at a corner
SHAPE[8:50, 10:70], SHAPE[15:25, 20:35], SHAPE[40:44, 70:85], SHAPE[50:55, 4:10] = 1, 0, 1, 1
CLASSES = ("land", 'say "港口"')
UTM, Affine = "EPSG:32633", rasterio.Affine
NORTH_UP = Affine(0.5, 0, 4e5, 0, -0.5, 5e6)
GRIDS = {
    "north up": (UTM, NORTH_UP),
    "rotated": (UTM, Affine(0.4, 0.35, 4e5, 0.3, -0.45, 5e6)),
    "south up": (UTM, Affine(0.5, 0, 4e5, 0, 0.5, 5e6)),
    "millimetres": (UTM, Affine(0.004, 0, 4e5, 0, -0.004, 5e6)),
    "kilometres": ("EPSG:3035", Affine(2e4, 0, 3e6, 0, -2e4, 5e6)),
    "feet": ("EPSG:2263", Affine(1, 0, 1e6, 0, -1, 2e5)),
    "degrees": ("EPSG:4326", Affine(1e-4, 0, -70, 0, -1e-4, -30)),
    "antimeridian": ("EPSG:32760", Affine(100, 0, 816_500, 0, -100, 8.12e6)),
    "0 to 360": ("EPSG:4326", Affine(0.01, 0, 179.7, 0, -0.01, 10)),
    "pole": ("EPSG:3031", Affine(1000, 0, -50_300, 0, -1000, 30_400)),
}


def write_source(file, **grid):
    form = {"height": HEIGHT, "width": WIDTH, "count": 1, "dtype": "uint8"}
    with rasterio.open(file, "w", **form, **grid) as source:
        source.write(SHAPE, 1)
    return file


def subject(file, classes=CLASSES):
    header = read_header(file)
    assert is_georeferenced(file, header)
    (place, notes), pixels = read_place(file, header), read_pixels(file)
    grid = Grid.whole(pixels.shape[:2])
    return Subject(Origin("out", file), grid, pixels, False, classes, None, tuple(notes), place)


@pytest.fixture(autouse=True)
def _no_picture(monkeypatch):
    for kind in (Detections, Segmentation):
        monkeypatch.setattr(kind, "plot", lambda _: Image.new("L", (1, 1)))


def save_labels(file):
    """Those of a segmentor that gives back the image."""
    about = subject(file)
    Segmentation(about, LabelMap([about.pixels[..., 0]], about.grid)).save(file.parent)
    return rasterio.open(file.parent / "out.labels.tif")


def save_objects(file, *more):
    about = subject(file)
    found = Detection(1, 0.75, [0, 0, 1, 1], Mask.from_bitmap(about.pixels[..., 0] > 0))
    Detections(about, [found, *more], has_masks=True).save(file.parent)
    collection = json.loads((file.parent / "out.pred.geojson").read_bytes())
    assert collection.keys() == {"type", "features"}
    for geometry in filter(None, (feature["geometry"] for feature in collection["features"])):
        shape = shapely.geometry.shape(geometry)
        assert shape.is_valid
        assert shapely.box(-180, -90, 180, 90).covers(shape)
        for part in shapely.get_parts(shape):
            assert part.exterior.is_ccw
            assert not any(hole.is_ccw for hole in part.interiors)
    return collection["features"]


def covered(feature, crs, transform):
    """The pixels whose centres GDAL places inside a feature, with straight edges in degrees."""
    rows, columns = np.indices(SIZE).reshape(2, -1)
    centres = rasterio.transform.xy(transform, rows, columns)
    east, north = np.array(warp.transform(crs, "EPSG:4326", *centres))
    shape = shapely.geometry.shape(feature["geometry"])
    return shapely.intersects_xy(shape, (east + 180) % 360 - 180, north).reshape(SIZE)


@pytest.mark.parametrize("name", GRIDS)
def test_outputs_lie_on_their_source(tmp_path, name):
    crs, transform = GRIDS[name]
    file = write_source(tmp_path / "a.tif", crs=crs, transform=transform)
    with save_labels(file) as labels:
        assert (labels.crs, labels.transform) == (crs, transform)
        assert (labels.read(1) == SHAPE).all()
    outline, box = save_objects(file, Detection(0, 0.5, [2, 3, 88, 21]))
    assert outline["properties"] == {"label": 1, "class": CLASSES[1], "score": 0.75}
    assert (covered(outline, crs, transform) == SHAPE).all()
    assert (covered(box, crs, transform) == np.pad(np.ones((18, 86)), ((3, 39), (2, 2)))).all()
    is_cut = name in ("antimeridian", "0 to 360")
    assert box["geometry"]["type"] == "Multi" * is_cut + "Polygon"
    if name == "rotated":
        assert len(box["geometry"]["coordinates"][0]) == 5


def control_points():
    places = [(row, column) for row in (0, 20, 40, 60) for column in (0, 45, 90)]
    point = rasterio.control.GroundControlPoint
    return [point(r, c, 4e5 + c + r / 3 + r * r / 300, 5e6 - r + c / 4) for r, c in places]


def rpcs():
    def terms(*first):
        return [*first, *[0] * (20 - len(first))]

    return rasterio.rpc.RPC(
        height_off=500,
        height_scale=100,
        lat_off=45,
        lat_scale=3e-4,
        long_off=13,
        long_scale=6e-4,
        line_off=30,
        line_scale=30,
        samp_off=45,
        samp_scale=45,
        line_num_coeff=terms(0, 0.2, -1, 0.1),
        samp_num_coeff=terms(0, 1, 0.2, 0.1, 0.05),
        **dict.fromkeys(("line_den_coeff", "samp_den_coeff"), terms(1)),
    )


@pytest.mark.parametrize("kind", ["gcps", "rpcs", "rpb"])
def test_an_image_that_is_not_rectified_warps_as_its_outputs_do(tmp_path, kind):
    grid = {"gcps": control_points(), "crs": UTM} if kind == "gcps" else {"rpcs": rpcs()}
    file = write_source(
        tmp_path / "a.tif", **grid, **{"profile": "BASELINE"} if kind == "rpb" else {}
    )
    outline = save_objects(file)[0]["geometry"]
    bounds = shapely.geometry.shape(outline).buffer(5e-5).bounds
    fine = rasterio.transform.from_bounds(*bounds, 500, 400)

    def warped(dataset):
        gcps, crs = dataset.gcps
        place = (
            {"gcps": gcps, "src_crs": crs}
            if gcps
            else {"rpcs": dataset.rpcs, "src_crs": "EPSG:4326"}
        )
        target = {"dst_transform": fine, "dst_crs": "EPSG:4326", "RPC_HEIGHT": 500}
        return warp.reproject(dataset.read(1), np.zeros((400, 500), "u1"), **place, **target)[0]

    with rasterio.open(file) as source, save_labels(file) as labels:
        expected = warped(source)
        assert (warped(labels) == expected).all()
    differs = features.rasterize([outline], (400, 500), transform=fine) != expected
    assert expected.mean() > 0.3
    assert not cv2.erode(differs.astype("u1"), np.ones((2, 2))).any()  # a pixel is five of these


@pytest.mark.parametrize(
    ("name", "world", "orientation"),
    [("a.png", "a.pgw", 1), ("a.TIF", "a.TFW", 1), ("a.bmp", "a.wld", 1)]
    + [("a.png", "a.pngw", orientation) for orientation in range(2, 9)],
)
def test_a_world_file_places_the_stored_pixels(tmp_path, name, world, orientation):
    Image.fromarray(SHAPE).save(file := tmp_path / name, exif=exif(orientation))
    (tmp_path / world).write_text("0.5\r\n0\r\n0\r\n-0.5\r\n400000.25\r\n4999999.75\r\n")
    with save_labels(file) as labels:
        assert (labels.crs, labels.transform) == (None, NORTH_UP)
        assert (labels.read(1) == SHAPE).all()
    assert "names no CRS" in subject(file).notes[0]
    (tmp_path / "a.prj").write_text(rasterio.CRS.from_string(UTM).to_wkt(version="WKT1_ESRI"))
    assert (covered(save_objects(file)[0], UTM, NORTH_UP) == SHAPE).all()


@pytest.mark.parametrize("name", ["a.png", "a.jp2"])
def test_other_formats_as_gdal_writes_them(tmp_path, name):
    if name[2:] not in rasterio.drivers.raster_driver_extensions():
        pytest.skip("This GDAL has no driver for it.")
    lossless = {"reversible": True, "quality": 100} if name == "a.jp2" else {}
    file = write_source(tmp_path / name, crs=UTM, transform=NORTH_UP, **lossless)
    assert (covered(save_objects(file)[0], UTM, NORTH_UP) == SHAPE).all()


def test_what_has_no_place_on_earth_says_so(tmp_path):
    site = write_source(tmp_path / "a.tif", crs='LOCAL_CS["site"]', transform=NORTH_UP)
    assert "no GeoJSON" in subject(site).notes[0]
    Detections(subject(site), [], has_masks=False).save(tmp_path)
    assert not list(tmp_path.glob("*.geojson"))

    disc = {"crs": "+proj=geos +h=35786000", "transform": Affine(2e5, 0, -9e6, 0, -2e5, 6e6)}
    (tmp_path / "disc").mkdir()
    file = write_source(tmp_path / "disc/a.tif", **disc)
    beyond, inside = save_objects(file, Detection(0, 0.5, [40, 25, 50, 25]))
    assert (beyond["geometry"], inside["geometry"]["type"]) == (None, "Polygon")

    Image.fromarray(SHAPE).save(tmp_path / "b.png")
    (tmp_path / "b.pgw").write_text("not numbers")
    assert "cannot be read" in subject(tmp_path / "b.png").notes[0]


@pytest.mark.parametrize(("classes", "dtype"), [(255, np.uint8), (300, np.uint16)])
def test_labels_are_tiled_compressed_and_coloured(tmp_path, classes, dtype):
    names, grid = tuple(f"class {label}" for label in range(classes)), Grid((700, 300), 128, 32)
    about = subject(write_source(tmp_path / "a.tif", crs=UTM, transform=NORTH_UP), names)
    palette = [(label % 256, label // 256, 99) for label in range(classes)]
    expected = (np.arange(700 * 300).reshape(700, 300) // 7 % classes).astype(dtype)
    expected[:5] = np.iinfo(dtype).max
    found = LabelMap((expected[tile.slices] for tile in grid.tiles()), grid)
    Segmentation(about._replace(grid=grid, palette=palette), found).save(tmp_path)
    with rasterio.open(tmp_path / "out.labels.tif") as labels:
        assert (labels.block_shapes, labels.compression.name) == ([(256, 256)], "deflate")
        assert (labels.read(1) == expected).all()
        assert (labels.read_masks(1) == 0).sum() == 5 * 300
        assert [colour[:3] for colour in labels.colormap(1).values()][:classes] == palette
        assert tuple(json.loads(labels.tags(1)["classes"])) == names


@pytest.mark.parametrize("way", [".ovr", ".msk", ".aux.xml", "tag"])
def test_gdal_opens_no_file_that_an_image_names(tmp_path, caplog, capfd, way):
    other = write_source(tmp_path / "other.tif")
    file = write_source(tmp_path / "a.tif", crs=UTM, transform=NORTH_UP)
    header, beside = read_header(file), tmp_path / f"a.tif{way}"
    if way == "tag":
        with rasterio.open(file, "r+") as dataset:
            dataset.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=other)
    elif way == ".aux.xml":
        item = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{other}</MDI></Metadata>'
        beside.write_text(f"<PAMDataset>{item}</PAMDataset>")
    else:
        pytest.importorskip("rasterio.shutil").copy(other, beside, driver="VRT")

    def opens_more(action):
        caplog.clear()
        with caplog.at_level("DEBUG", "rasterio"), rasterio.Env(CPL_DEBUG=True):
            action()
        said = caplog.text + capfd.readouterr().err
        return "succeeds as VRT" in said or "other.tif" in said

    def ours():
        assert read_place(file, header)[0].transform == NORTH_UP
        with windows.opened(file, header, [0]) as cut:
            assert way == "tag" or (cut(Window(0, 0, WIDTH, HEIGHT))[0][..., 0] == SHAPE).all()

    assert opens_more(lambda: rasterio.open(file).files)
    assert not opens_more(ours)
