"""Writing a PNG row by row. Pillow and OpenCV need the whole image in memory."""

import struct
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mmswin.inference.grid import Size


def write_grey(file: Path, rows: Iterable[np.ndarray], size: Size, dtype: np.dtype) -> None:
    header = struct.pack(">IIB4x", size[1], size[0], 8 * dtype.itemsize)
    with file.open("wb") as stream:
        stream.write(b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", header))
        deflate = zlib.compressobj(3)
        for row in rows:
            stored = row.astype(dtype.newbyteorder(">")).tobytes()
            if data := deflate.compress(b"\0" + stored):  # the zero says "not filtered"
                stream.write(_chunk(b"IDAT", data))
        stream.write(_chunk(b"IDAT", deflate.flush()) + _chunk(b"IEND", b""))


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
