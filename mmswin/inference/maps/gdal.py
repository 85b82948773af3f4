"""Opening a user's image in GDAL, so that it reads that image and nothing else.

Left alone, GDAL tries every driver on a file and on the masks and overviews beside it, and some
formats, such as VRT, name further files or addresses.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from typing import Any

from mmswin.errors import SetupError

HOW_TO_INSTALL = "Run `pip install 'rasterio>=1.4'`."
DRIVERS = {"TIFF": "GTiff", "PNG": "PNG", "JPEG2000": "JP2OpenJPEG"}  # by Pillow's names
_CACHE_BYTES = 16 * 2**20  # in place of a twentieth of the machine's memory


@cache
def is_installed() -> bool:
    try:
        version = metadata.version("rasterio")
    except metadata.PackageNotFoundError:
        return False
    return tuple(map(int, re.findall(r"\d+", version)[:2])) >= (1, 4)


@contextmanager
def environment(**options: Any) -> Iterator[Any]:
    """rasterio itself, under these options of GDAL's."""
    try:
        import rasterio
    except ImportError as error:  # such as a GDAL that has been replaced under it
        raise SetupError(f"rasterio cannot be imported: {error}. Install it again.") from error

    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, **options), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        yield rasterio


def without_sidecars(**options: Any) -> Any:
    return environment(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_PAM_ENABLED=False, **options)


def names_other_file(dataset: Any) -> bool:
    """GDAL would open it, with any driver, if it looked for overviews."""
    return dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS") is not None
