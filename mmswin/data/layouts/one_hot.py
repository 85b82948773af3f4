"""Roboflow's CSV for classifiers: a row for each image, with a 1 in the column of its class."""

from mmswin.data import limits
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.documents import read_table
from mmswin.data.files import IMAGE_SUFFIXES, Listing, folded, split_named
from mmswin.data.findings import Fault, Findings
from mmswin.data.images import UnreadableError, read_header
from mmswin.data.layouts.coco_images import ImageFinder
from mmswin.data.names import distinct
from mmswin.data.options import Layout, ReadOptions
from mmswin.data.scanning import scan
from mmswin.errors import DataError
from mmswin.wording import listed, shown

_MARKS = {"1": True, "1.0": True, "1,0": True, "true": True}
_MARKS |= dict.fromkeys(("0", "0.0", "0,0", "false", ""), False)
_NO_CLASS = "unlabeled"  # Roboflow's column for images that nobody has labelled
_ROW_NUMBERS = ("id", "index")
_Table = list[list[str]]


def read(listing: Listing, options: ReadOptions, findings: Findings) -> Dataset | None:
    tables = {}
    for file in listing.named.get("annotations") or listing.ending_in(".csv", ".tsv"):
        try:
            if table := _one_hot(read_table(listing.root / file)):
                tables[file] = table
        except UnreadableError:
            if options.annotations or file.lower().endswith("_classes.csv"):
                raise
    if not tables:
        return None
    findings.decide("Layout", f"{Layout.CSV.description}, in {listed(tables)}")
    finder = ImageFinder(listing)
    labelled: dict[str, tuple[str, str]] = {}
    mentioned = set()
    spellings: dict[str, str] = {}
    for file, (header, *rows) in sorted(
        tables.items(), key=lambda item: split_named(item[0]) != "train"
    ):
        names = distinct(header[1:], shown(file))
        if len(set(map(folded, names))) == len(names):  # a spreadsheet may have changed the case
            names = [spellings.setdefault(folded(name), name) for name in names]
        split = listing.given_split(file) or split_named(file)
        for row, image in zip(
            rows, finder.find([row[0] for row in rows], file, split), strict=True
        ):
            mentioned.add(image)
            if image is None:
                findings.add(Fault.MISSING_IMAGE, row[0], f"named in {shown(file)}")
            elif name := _label(row, names, file, findings):
                own = name, listing.given_split(image) or split or listing.split_of(image)
                if (first := labelled.setdefault(image, own))[0] != name:
                    findings.add(
                        Fault.BAD_RECORD, file, f"{shown(row[0])} is also {shown(first[0])}"
                    )
                elif first is not own:
                    findings.add(Fault.REPEATED_IMAGE, image, f"again in {shown(file)}")
    for image in listing.under("image_dir", listing.images):
        if image not in mentioned:
            findings.add(Fault.UNLABELLED, image, "it has no row")
    samples = [
        Sample(image, header, labelled[image][1], label=labelled[image][0])
        for image, header in scan(listing.root, labelled, read_header, findings).items()
    ]
    classes = sorted({name for name, _ in labelled.values()})  # as class folders sort
    if len(classes) > limits.CLASSES:
        raise DataError(f"{listed(tables)} has more than {limits.CLASSES:,} classes, the limit.")
    return Dataset(listing.root, Layout.CSV, classes, samples, findings)


def _one_hot(rows: _Table) -> _Table | None:
    """The header and rows, with only the images and the classes; None for another table."""
    start = next((at for at, row in enumerate(rows) if _image_column(row) is not None), 0)
    if not start:
        return None
    header, column = rows[start - 1], _image_column(rows[start]) or 0
    body = [row + [""] * (len(header) + column + 1 - len(row)) for row in rows[start:]]
    titled = [at for at, title in enumerate(header) if title and at != column]
    classes = [
        at
        for at in titled
        if header[at].lower() not in _ROW_NUMBERS
        and 2 * sum(row[at].lower() in _MARKS for row in body) > len(body)
    ]
    # Beside other columns, 0 and 1 may mean anything, unless they mark one class in each row.
    single = sum(sum(bool(_MARKS.get(row[at].lower())) for at in classes) == 1 for row in body)
    if len(classes) < 2 or (len(classes) < len(titled) and single < 0.9 * len(body)):
        return None
    return [["", *(header[at] for at in classes)]] + [
        [row[at] for at in (column, *classes)] for row in body
    ]


def _image_column(row: list[str]) -> int | None:
    return next((at for at, cell in enumerate(row) if cell.lower().endswith(IMAGE_SUFFIXES)), None)


def _label(row: list[str], names: list[str], file: str, findings: Findings) -> str | None:
    marks = [_MARKS.get(cell.lower()) for cell in row[1:]]
    marked = [n for n, mark in zip(names, marks, strict=True) if mark and n.lower() != _NO_CLASS]
    if None in marks:
        findings.add(Fault.BAD_RECORD, file, f"{shown(row[0])} has a cell that is neither 0 nor 1")
    elif len(marked) > 1:
        detail = f"{shown(row[0])} is {listed(marked)}, and a classifier learns one class an image"
        findings.add(Fault.BAD_RECORD, file, detail)
    elif not marked:
        findings.add(Fault.UNLABELLED, row[0], f"its row in {shown(file)} marks no class")
    else:
        return marked[0]
    return None
