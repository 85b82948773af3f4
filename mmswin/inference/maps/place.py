"""Where an image lies on the Earth."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile

from mmswin.data import tiff
from mmswin.data.images import Header, reading, turn_of
from mmswin.inference.grid import Size
from mmswin.inference.maps import gdal

_ALIAS, _NOTES = "image", ".tif.aux.xml"
_DEGREES = "EPSG:4326"
_START_BYTES = 2**20
_JPEG2000_MARKS = (bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03"), b"gml.data")  # GeoJP2, GMLJP2
_NOTED_PLACES = (b"<GeoTransform", b"<GCPList", b'domain="RPC"', b"<SourceGCPs")


class Place(NamedTuple):
    """rasterio's values for the stored pixels. It has a transform, control points or RPCs."""

    size: Size  # upright
    orientation: int
    crs: Any  # None if it names none
    transform: Any
    gcps: Sequence[Any]
    rpcs: Any

    @property
    def is_on_earth(self) -> bool:
        """Whether a part of it has a longitude and latitude."""
        fractions = np.mgrid[0:1:5j, 0:1:5j].reshape(2, -1).T
        return bool(np.isfinite(self.lon_lat(fractions * self.size[::-1])).all(axis=1).any())

    def lon_lat(self, points: np.ndarray) -> np.ndarray:
        """Of ``[N, 2]`` places x, y in the upright image, in WGS 84; not finite where none is."""
        if self.crs is None:
            return np.full(points.shape, np.nan)
        with gdal.environment() as rasterio:
            return _in_degrees(self.crs, np.column_stack(self._projected(rasterio, points)))

    def _projected(self, rasterio: Any, points: np.ndarray) -> tuple[Any, Any]:
        swaps, mirrors, flips = turn_of(self.orientation)
        stored = np.where((mirrors, flips), self.size[::-1] - points, points)
        columns, rows = stored.T[::-1] if swaps else stored.T
        if self.transform:
            return tuple(
                np.reshape(self.transform[:6], (2, 3)) @ [columns, rows, np.ones_like(rows)]
            )
        if self.gcps:
            with rasterio.transform.GCPTransformer(self.gcps) as transformer:
                return transformer.xy(rows, columns, offset="ul")
        with rasterio.transform.RPCTransformer(self.rpcs) as transformer:
            return transformer.xy(rows, columns, np.full(len(rows), self.rpcs.height_off), "ul")


def _in_degrees(crs: Any, points: np.ndarray) -> np.ndarray:
    """One point off the Earth, as at a weather satellite's horizon, can fail the whole call."""
    from rasterio._err import CPLE_AppDefinedError, CPLE_NotSupportedError
    from rasterio.warp import transform

    try:
        return np.column_stack(transform(crs, _DEGREES, *points.T))
    except CPLE_NotSupportedError:  # a site's own grid, or another planet
        pass
    except CPLE_AppDefinedError:
        if len(points) > 1:
            return np.vstack([_in_degrees(crs, half) for half in np.array_split(points, 2)])
    return np.full(points.shape, np.nan)


def is_georeferenced(path: Path, header: Header) -> bool:
    """Needs no rasterio, so that tiling does not depend on it, and its lack can be reported."""
    with reading(path):
        if header.format == "TIFF" and tiff.is_georeferenced(path):
            return True
        if header.format == "JPEG2000" and _holds(path, *_JPEG2000_MARKS):
            return True
        return any(
            _holds(file, *_NOTED_PLACES) if ending == _NOTES else ending != ".prj"
            for ending, file in _sidecars(path)
        )


def _holds(file: Path, *marks: bytes) -> bool:
    with file.open("rb") as stream:
        start = stream.read(_START_BYTES)
    return any(mark in start for mark in marks)


def _sidecars(path: Path) -> Iterator[tuple[str, Path]]:
    """The plain files beside an image that can place it, each after the ending that GDAL knows."""
    own = path.suffix.lower()
    endings = dict.fromkeys((f"{own[:2]}{own[-1:]}w", f"{own}w", ".wld"), ".wld")
    endings |= {each: each for each in (".prj", ".rpb", "_rpc.txt")}
    names = {f"{path.name}.aux.xml": _NOTES}
    for ending, known in endings.items():
        names |= dict.fromkeys((path.stem + ending, path.stem + ending.upper()), known)
    for name, known in names.items():
        if os.path.isfile(file := path.with_name(name)):
            yield known, file


def read_place(path: Path, header: Header) -> tuple[Place | None, list[str]]:
    """Of a file that ``is_georeferenced``, with what the user should know about it."""
    if not gdal.is_installed():
        return None, [f"its results keep its place only with rasterio. {gdal.HOW_TO_INSTALL}"]
    with reading(path):
        place = _read(path, header)
    if place is None:
        return None, ["its georeferencing cannot be read, so its results have none"]
    if not place.is_on_earth:
        lack = "names no CRS" if place.crs is None else "has no longitude and latitude in its CRS"
        return place, [f"it {lack}, so it gets no GeoJSON; `rio edit-info` sets a CRS"]
    if not (place.transform or place.gcps):
        height = f"{place.rpcs.height_off:g} m"
        return place, [f"its RPCs place it as if all lay at {height}; orthorectify it for relief"]
    return place, []


class _Stated(NamedTuple):
    """What one file, or those beside it, say of a place."""

    crs: Any = None
    transform: Any = None
    gcps: Sequence[Any] = ()
    rpcs: Any = None


def _read(path: Path, header: Header) -> Place | None:
    """As in GDAL, NAME.aux.xml outranks the image's own tags, and those outrank a world file."""
    files = dict(reversed(list(_sidecars(path))))
    own, beside = _stated_in(path, header.format), _stated_beside(files)
    is_noted = _NOTES in files and _holds(files[_NOTES], *_NOTED_PLACES)
    stated = (beside, own) if is_noted else (own, beside)
    rpcs = beside.rpcs or own.rpcs
    if grid := next((each for each in stated if each.transform or each.gcps), None):
        crs = (grid.crs if grid.gcps else beside.crs or own.crs) or _crs_in(files.get(".prj"))
        return Place(header[1::-1], header.orientation, crs, grid.transform, grid.gcps, rpcs)
    return rpcs and Place(header[1::-1], header.orientation, _DEGREES, None, (), rpcs)


def _stated_in(path: Path, format: str) -> _Stated:
    def opener(name: str, mode: str = "rb") -> BinaryIO:
        """Python opens it, since GDAL takes no name that is not UTF-8."""
        if name != _ALIAS:
            raise FileNotFoundError(name)
        return path.open("rb")

    if format not in ("TIFF", "JPEG2000"):
        return _Stated()
    with (
        gdal.without_sidecars() as rasterio,
        suppress(rasterio.errors.RasterioIOError),  # conda's GDAL may lack JPEG 2000
        rasterio.open(_ALIAS, driver=gdal.DRIVERS[format], opener=opener) as dataset,
    ):
        return _stated_by(dataset)
    return _Stated()


def _stated_beside(files: dict[str, Path]) -> _Stated:
    """GDAL reads copies of them beside a blank image, where it can find no others."""
    if not files:
        return _Stated()
    with tempfile.TemporaryDirectory() as folder, gdal.environment() as rasterio:
        tifffile.imwrite(blank := Path(folder, f"{_ALIAS}.tif"), np.zeros((1, 1), np.uint8))
        for ending, file in files.items():
            shutil.copyfile(file, Path(folder, _ALIAS + ending))
        with rasterio.open(blank, driver="GTiff") as dataset:
            return _stated_by(dataset)


def _stated_by(dataset: Any) -> _Stated:
    transform, (gcps, their_crs) = dataset.transform, dataset.gcps
    if not (transform.is_identity or transform.is_degenerate):
        return _Stated(dataset.crs, transform, (), dataset.rpcs)
    if len(gcps) >= 3:
        return _Stated(their_crs, None, gcps, dataset.rpcs)
    return _Stated(dataset.crs, None, (), dataset.rpcs)


def _crs_in(file: Path | None) -> Any:
    """Many programs put a .prj beside a world file, though GDAL does not look for it."""
    with gdal.environment() as rasterio, suppress(rasterio.errors.CRSError):
        return file and rasterio.CRS.from_wkt(file.read_text("utf-8-sig", "replace"))
    return None
