"""DOTA's text files: on each line four corners in pixels, a name, and whether it is difficult."""

import re
import sys

from mmswin.data.dataset import Dataset
from mmswin.data.documents import read_lines
from mmswin.data.files import Listing
from mmswin.data.findings import Fault, Findings
from mmswin.data.layouts import label_files
from mmswin.data.layouts.label_files import Labels
from mmswin.data.layouts.objects import as_dataset, outlined
from mmswin.data.names import class_name
from mmswin.data.options import Layout, ReadOptions
from mmswin.data.shapes import polygons_of
from mmswin.wording import shown

_NUMBER = r"[-+]?[0-9]+(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]+)?"
_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_CORNERS = re.compile(rf"(?:{_NUMBER}\s+){{8}}")


def find(listing: Listing, options: ReadOptions) -> list[str]:
    return label_files.find(listing, options, ".txt", _is_dota)


def read(listing: Listing, options: ReadOptions, findings: Findings) -> Dataset | None:
    if not (files := find(listing, options)):
        return None
    images = label_files.read_annotated(listing, Layout.DOTA, files, _parse, findings)
    return as_dataset(listing, Layout.DOTA, images, {}, options, findings)


def _is_dota(path: str) -> bool | None:
    for _, line in (lines := read_lines(path))[:10]:
        corners = _CORNERS.match(line)
        if _HEADER.match(line) or (corners and line[corners.end()].isalpha()):
            return True
    return False if lines else None


def _parse(path: str) -> Labels:
    labels = Labels([], [])
    for number, line in read_lines(path):
        corners = _CORNERS.match(line)
        if corners and (outline := polygons_of([corners[0].replace(",", ".").split()])):
            name = line[corners.end() :].split()
            # DOTA's splitter gives 2 to an object that it has cut.
            level = name.pop() if len(name) > 1 and name[-1] in ("0", "1", "2") else "0"
            text = sys.intern(class_name(" ".join(name)))
            labels.instances.append(outlined(text, outline, level != "0"))
        elif not _HEADER.match(line):
            detail = f"line {number}: {shown(line)!r} is not eight numbers and a name"
            labels.problems.append((Fault.BAD_RECORD, detail))
    return labels
