"""A contact sheet: a few images with their labels drawn on, as training will see them."""

import math
from collections import Counter
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmswin.data.bands import BandReader, read_gaps
from mmswin.data.colours import Colour, palette
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.findings import Fault
from mmswin.data.images import UnreadableError
from mmswin.data.levels import value_range
from mmswin.data.masks import IGNORED_LABEL
from mmswin.data.shapes import Runs, corners
from mmswin.errors import ArgumentError
from mmswin.wording import shown

_CELLS, _COLUMNS = 12, 4
_SIDE, _GAP, _LINE = 384, 8, 20  # in pixels: a cell, the space around it, a line of text
_LEGEND_ENTRIES = 48
_OPACITY = 0.45
_WORTH_SEEING = (Fault.TURNED, Fault.MASK_RESIZED, Fault.SMEARED, Fault.NO_MASK, Fault.CLIPPED)


def place_sheet(folder: Path, out: Path | None) -> Path:
    """The sheet's file. Among the data, it could replace an image or be taken for one."""
    root = folder.expanduser().resolve()
    file = (out or Path("work_dirs", "check-data")).expanduser()
    if file.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        file /= f"{root.name}.png"
    target = file.resolve()
    if target.is_relative_to(root) and "work_dirs" not in target.relative_to(root).parts:
        raise ArgumentError(f"--out {shown(file)} lies among the data. Choose a place outside it.")
    return file


def draw_sheet(dataset: Dataset, file: Path) -> bool:
    """Whether there was anything to draw."""
    if not dataset.samples:
        return False
    painter = _Painter(dataset)
    samples = _choose(dataset)
    cells = []
    for sample in samples:
        try:
            cells.append(painter.cell(sample))
        except UnreadableError as error:
            dataset.findings.add(Fault.UNREADABLE, sample.file, error.reason)
    width = _GAP + _COLUMNS * (_SIDE + _GAP)
    legend = painter.legend({name for sample in samples for name in sample.amounts()}, width)
    step = _SIDE + _LINE + _GAP
    sheet = Image.new(
        "RGB", (width, legend.height + math.ceil(len(cells) / _COLUMNS) * step), "white"
    )
    sheet.paste(legend)
    for index, cell in enumerate(cells):
        row, column = divmod(index, _COLUMNS)
        sheet.paste(cell, (_GAP + column * (_SIDE + _GAP), legend.height + row * step))
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(file, compress_level=1)
    except OSError as error:
        raise ArgumentError(
            f"Cannot write {shown(file)}: {error.strerror}. Choose another --out."
        ) from error
    return True


def _choose(dataset: Dataset) -> list[Sample]:
    """Corrected or turned images, then one of each class from the rarest on, then any others."""
    samples = dataset.samples
    position = {file: at for at, s in enumerate(samples) for file in (s.file, s.mask)}
    corrected = {fault: file for fault, file, _ in reversed(dataset.findings.problems)}
    chosen = [position[corrected[f]] for f in _WORTH_SEEING if corrected.get(f, "") in position]
    chosen += [at for at, s in enumerate(samples) if s.header.orientation != 1][:2]
    images_with: Counter[str] = Counter()
    first: dict[str, int] = {}
    for at, sample in enumerate(samples):
        for name in sample.amounts():
            images_with[name] += 1
            first.setdefault(name, at)
    chosen += [first[name] for name in sorted(first, key=images_with.__getitem__)]
    chosen = list(dict.fromkeys(chosen))[: _CELLS - 2]
    others = np.setdiff1d(np.arange(len(samples)), chosen)
    parts = np.array_split(others, _CELLS - len(chosen))
    return [samples[at] for at in sorted([*chosen, *(part[-1] for part in parts if len(part))])]


class _Painter:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._colours = dict(zip(dataset.classes, palette(dataset), strict=True))
        bands = dataset.bands or ([1, 2, 3][: dataset.channels] if dataset.channels != 3 else None)
        bands = bands and (bands[:3] if len(bands) >= 3 else bands[:1] * 3)
        span = value_range(dataset, BandReader(bands=bands))
        self._reader = BandReader(bands=bands, value_range=span or (0, 255))
        # Pillow's own font has no accents.
        font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        self._font = ImageFont.truetype(str(font), 13)

    def cell(self, sample: Sample) -> Image.Image:
        zoom = _SIDE / max(sample.header[:2])
        size = max(1, round(sample.header.width * zoom)), max(1, round(sample.header.height * zoom))
        whole = self._reader.read_unscaled(self._dataset.root / sample.file).pixels
        step = max(1, int(0.25 / zoom))
        pixels = np.ascontiguousarray(self._reader.scale(whole[::step, ::step]))
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        if sample.mask:
            self._paint_mask(pixels, sample)
        self._paint_outlines(pixels, sample, zoom)
        cell = Image.new("RGB", (_SIDE, _SIDE + _LINE), "white")
        cell.paste(Image.fromarray(pixels), (0, _LINE))
        draw = ImageDraw.Draw(cell)
        tagged: dict[str, tuple[float, float]] = {}
        for instance in sample.instances:
            x, y, width, height = (zoom * number for number in instance.box)
            colour = self._colours[instance.name]
            draw.rectangle((x, y + _LINE, x + width, y + height + _LINE), outline=colour)
            tagged.setdefault(instance.name, (x, max(y + 4, _LINE)))
        for name, corner in tagged.items():  # once each, as more would hide the picture
            self._tag(draw, corner, name, self._colours[name])
        if sample.label is not None:
            self._tag(draw, (0, _LINE), sample.label, self._colours[sample.label])
        name = shown(sample.file)
        while self._font.getlength(f"{sample.split}: {name}") > _SIDE:
            name = f"…{name[2:]}"
        draw.text((0, 2), f"{sample.split}: {name}", "black", self._font)
        return cell

    def _paint_mask(self, pixels: np.ndarray, sample: Sample) -> None:
        assert self._dataset.coding is not None
        root, turn = self._dataset.root, sample.label_orientation
        labels = self._dataset.coding.read_onto(pixels.shape, root / str(sample.mask), turn)
        if sample.has_gaps:
            gaps = read_gaps(root / sample.file, self._dataset.bands)
            labels[_resized(np.asarray(gaps, np.uint8), pixels) > 0] = IGNORED_LABEL
        table = np.zeros((IGNORED_LABEL + 1, 3))
        table[: len(self._colours)] = list(self._colours.values())
        colours = table[labels]
        stripes = np.indices(labels.shape).sum(0) // 4 % 2 == 0
        colours[(labels == IGNORED_LABEL) & stripes] = 255
        pixels[:] = pixels * (1 - _OPACITY) + colours * _OPACITY

    def _paint_outlines(self, pixels: np.ndarray, sample: Sample, zoom: float) -> None:
        painted = pixels.copy()
        for instance in sample.instances:
            colour = self._colours[instance.name]
            if isinstance(instance.outline, Runs):
                painted[_resized(instance.outline.pixels(), pixels) > 0] = colour
            else:
                for polygon in instance.outline or ():
                    cv2.fillPoly(painted, [(corners(polygon) * zoom).astype(np.int32)], colour)
        pixels[:] = cv2.addWeighted(pixels, 1 - _OPACITY, painted, _OPACITY, 0)

    def _tag(
        self, draw: ImageDraw.ImageDraw, corner: tuple[float, float], name: str, colour: Colour
    ) -> None:
        text, (x, y) = shown(name)[:40], corner
        draw.rectangle((x, y, x + self._font.getlength(text) + 4, y + 15), colour)
        is_light = np.dot(colour, (0.3, 0.6, 0.1)) > 130
        draw.text((x + 2, y), text, "black" if is_light else "white", self._font)

    def legend(self, names: set[str], width: int) -> Image.Image:
        entries = [(name, colour) for name, colour in self._colours.items() if name in names]
        entries = entries[:_LEGEND_ENTRIES]
        if self._dataset.coding and self._dataset.coding.ignored:
            entries.append(("striped: ignored", (220, 220, 220)))
        legend = Image.new("RGB", (width, (len(entries) + 2) * _LINE), "white")
        draw = ImageDraw.Draw(legend)
        x, y = float(_GAP), _GAP
        for name, colour in entries:
            length = self._font.getlength(shown(name)[:40]) + 4 + _GAP
            if x + length > width:
                x, y = _GAP, y + _LINE
            self._tag(draw, (x, y), name, colour)
            x += length
        return legend.crop((0, 0, width, y + _LINE + _GAP))


def _resized(labels: np.ndarray, like: np.ndarray) -> np.ndarray:
    size = like.shape[1], like.shape[0]
    return cv2.resize(np.ascontiguousarray(labels), size, interpolation=cv2.INTER_NEAREST_EXACT)
