"""A segmentor's labels as a GeoTIFF on the grid of their source."""

import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmswin.data.images import upright
from mmswin.inference.maps import gdal
from mmswin.inference.maps.place import Place
from mmswin.inference.regions import LabelMap, no_label
from mmswin.wording import warn

_BLOCK = 256
_LAYOUT = {"tiled": True, "blockxsize": _BLOCK, "blockysize": _BLOCK, "compress": "deflate"}
_OPPOSITE_TURNS = {6: 8, 8: 6}  # every other orientation undoes itself


def write_labels(
    file: Path, labels: LabelMap, place: Place, classes: Sequence[str], colours: np.ndarray
) -> None:
    """GDAL compresses them in memory: it would only log that a disk is full."""
    height, width = labels.size[:: -1 if place.orientation >= 5 else 1]
    form = {"height": height, "width": width, "count": 1, "dtype": labels.dtype, **_LAYOUT}
    with gdal.without_sidecars() as rasterio, rasterio.MemoryFile() as memory:
        form |= _grid(place, rasterio)
        with memory.open(driver="GTiff", nodata=no_label(labels.dtype), **form) as output:
            output.write_colormap(1, dict(enumerate(map(tuple, colours.tolist()))))
            output.update_tags(1, classes=json.dumps(list(classes)))
            rows = _stored_rows(labels, place.orientation)
            for top in range(0, height, _BLOCK):  # whole blocks, so that each is compressed once
                part = np.array(list(itertools.islice(rows, _BLOCK)))
                output.write(part, 1, window=((top, top + len(part)), (0, width)))
        with memory.open(driver="GTiff") as written:
            if place.transform and place.crs and not written.crs:
                warn(f"A GeoTIFF cannot hold the labels' CRS, which is {place.crs.to_string()}")
        memory.seek(0)
        with file.open("wb") as stream:
            shutil.copyfileobj(memory, stream)


def _grid(place: Place, rasterio: Any) -> dict[str, Any]:
    if place.transform:
        return {"transform": place.transform, "crs": place.crs, "rpcs": place.rpcs}
    if place.gcps:
        return {"gcps": place.gcps, "crs": place.crs or rasterio.CRS(), "rpcs": place.rpcs}
    return {"rpcs": place.rpcs}


def _stored_rows(labels: LabelMap, orientation: int) -> Iterator[np.ndarray]:
    """GDAL knows no EXIF rotation, so the grid is that of the stored pixels."""
    if orientation == 1:
        return labels.rows()
    whole = np.vstack(list(labels.bands()))
    return iter(upright(whole, _OPPOSITE_TURNS.get(orientation, orientation)))
