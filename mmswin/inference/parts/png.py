"""Reading and writing a PNG row by row. Pillow and OpenCV need the whole image in memory."""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from mmswin.data.images import reading
from mmswin.inference.grid import Size, Window
from mmswin.inference.parts.plain import PlainPixels

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
_BLOCK_BYTES = 4 << 20


class Form(NamedTuple):
    bits: int
    colour_type: int = 0  # grey
    palette: bytes = b""  # the chunks that say what the values mean


def write_rows(file: Path, rows: Iterable[bytes], size: Size, form: Form, level: int = 6) -> None:
    header = struct.pack(">IIBB3x", size[1], size[0], form.bits, form.colour_type)
    with file.open("wb") as stream:
        stream.write(_SIGNATURE + _chunk(b"IHDR", header) + form.palette)
        deflate = zlib.compressobj(level)
        for row in rows:
            if data := deflate.compress(b"\0" + row):  # the zero says "not filtered"
                stream.write(_chunk(b"IDAT", data))
        stream.write(_chunk(b"IDAT", deflate.flush()) + _chunk(b"IEND", b""))


def cutter(source: BinaryIO, scratch: BinaryIO) -> Callable[[Window, Path], None] | None:
    """What writes a window to a file. None for a PNG that can only be decoded whole."""
    with reading(source.name):
        width, height, bits, colour_type, interlaced = struct.unpack(
            ">IIBB2xB", b"".join(_contents(source, b"IHDR"))
        )
        if interlaced or bits < 8:
            return None
        contents = {kind: b"".join(_contents(source, kind)) for kind in (b"PLTE", b"tRNS")}
    form = Form(bits, colour_type, b"".join(_chunk(*item) for item in contents.items() if item[1]))
    pixel_bytes = _SAMPLES[colour_type] * bits // 8
    pixels = PlainPixels(scratch, (1, height, width, pixel_bytes), np.dtype(np.uint8))
    for top, block in _blocks(source, (height, width), pixel_bytes):
        pixels.paste(block, top)

    def write(window: Window, file: Path) -> None:
        write_rows(file, (row.tobytes() for row in pixels.cut(window)), window.size, form, level=0)

    return write


def _blocks(source: BinaryIO, size: Size, pixel_bytes: int) -> Iterator[tuple[int, np.ndarray]]:
    """A few decoded rows at a time, each block with the index of its first row."""
    (height, width), row_bytes = size, 1 + size[1] * pixel_bytes
    step = max(_BLOCK_BYTES // row_bytes, 1)
    packed, inflate = _contents(source, b"IDAT"), zlib.decompressobj()
    above = np.zeros((width, pixel_bytes), np.uint8)
    with reading(source.name):
        for top in range(0, height, step):
            data, wanted = bytearray(), min(step, height - top) * row_bytes
            while len(data) < wanted:
                more = inflate.unconsumed_tail or next(packed, b"")
                if not (inflated := inflate.decompress(more, wanted - len(data))) and not more:
                    raise ValueError("the file is truncated")
                data += inflated
            block = _unfiltered(np.frombuffer(data, np.uint8).reshape(-1, row_bytes), above)
            above = block[-1]
            yield top, block
        for _ in packed:  # for the last chunk's checksum
            pass


def _unfiltered(rows: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Filters treat each byte of a pixel apart, so Pillow can undo them as those of a grey PNG."""
    width, pixel_bytes = above.shape
    block = np.empty((len(rows), width, pixel_bytes), np.uint8)
    grey = np.zeros((1 + len(rows), 1 + width), np.uint8)
    grey[1:, 0] = rows[:, 0]  # each row's filter
    for byte in range(pixel_bytes):
        grey[0, 1:], grey[1:, 1:] = above[:, byte], rows[:, 1 + byte :: pixel_bytes]
        stored = zlib.compress(grey.tobytes(), 0)
        block[..., byte] = np.array(Image.frombytes("L", (width, len(grey)), stored, "zip", "L"))[
            1:
        ]
    return block


def _contents(source: BinaryIO, wanted: bytes) -> Iterator[bytes]:
    """What the chunks of one kind hold, in pieces of bounded size."""
    source.seek(len(_SIGNATURE))
    while True:
        length, kind = struct.unpack(">I4s", source.read(8))
        if kind == b"IEND" or (kind == b"IDAT" and wanted != kind):  # the others come before it
            return
        if kind != wanted:
            source.seek(length + 4, 1)
            continue
        checksum = zlib.crc32(kind)
        for start in range(0, length, _BLOCK_BYTES):
            piece = source.read(min(length - start, _BLOCK_BYTES))
            checksum = zlib.crc32(piece, checksum)
            yield piece
        if source.read(4) != struct.pack(">I", checksum):
            raise ValueError("a checksum is wrong")


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
