"""Deciding what each mask value means: a class with a name, or pixels to ignore."""

from collections import Counter
from collections.abc import Collection
from itertools import pairwise
from shlex import quote
from typing import NamedTuple

import numpy as np

from mmswin.data import limits
from mmswin.data.findings import Fault, Findings
from mmswin.data.layouts.mask_census import Census, are_colours, find_codes
from mmswin.data.layouts.plain_names import VOID, bind, means_unlabelled
from mmswin.data.masks import MaskCoding, Value, code_of, distances, value_of
from mmswin.data.names import BACKGROUND, Legend, is_background, parse_value
from mmswin.errors import DataError
from mmswin.wording import counted, listed, shown

_VOC_BORDER = "#e0e0c0"
_TOPS = (255, 65535)
_VISIBLE_STEP = 16  # values this far apart were chosen to be seen, and are not ids


class Clues(NamedTuple):
    """What is known about the values before the masks are read."""

    legend: Legend | None = None
    source: str = ""  # of the legend
    ignored: list[Value] | None = None  # None leaves it to be guessed
    convention: str | None = None  # "ADE20K" or "VOC"
    heeds_no_data: bool = True  # whether to ignore a value that the files declare as no data


def parse_ignored(text: str) -> list[Value]:
    is_none = text.strip().lower() == "none"
    return [] if is_none else [parse_value(part, "--ignore") for part in text.split(",")]


def decide_classes(
    masks: dict[str, Census], clues: Clues, findings: Findings
) -> tuple[list[str], MaskCoding]:
    legend = clues.legend
    named_values = list(legend) if isinstance(legend, dict) else []
    by_colour = are_colours(masks.values()) or _names_palettes(named_values, masks)
    named_codes = [code_of(value) for value in named_values]
    codes, is_smeared = find_codes(masks.values(), by_colour, named_codes)
    if isinstance(legend, dict):
        legend = _in_terms_of_masks(legend, codes, by_colour)
        if is_smeared and isinstance(legend, dict):
            codes = _snapped(codes, [code_of(value) for value in legend], by_colour)
    values = [value_of(code, by_colour) for code in codes]
    if is_smeared:
        lossy = [file for file, mask in masks.items() if len(mask.pixels) > len(values)]
        findings.add(
            Fault.SMEARED, (lossy or list(masks))[0], f"the values are {listed(values, 8)}"
        )

    no_data = [] if by_colour else _no_data(masks, values, named_values, clues, findings)
    values = [value for value in values if value not in no_data] or values
    ignored = clues.ignored and [_converted(value, by_colour) for value in clues.ignored]
    if isinstance(legend, list):
        legend = _bound(legend, values, ignored, clues, masks, findings)
    if ignored is None:
        ignored = _guess_ignored(values, legend, clues.convention, masks, findings)
        ignored = [_converted(value, by_colour) for value in ignored]
        _require_meant_void(legend or {}, values, ignored, clues.source)
    ignored = [*ignored, *(value for value in no_data if value not in ignored)]
    kept = [value for value in values if value not in ignored]
    named = _name_values(kept, ignored, legend, clues.source, masks, by_colour)
    if not 2 <= len(named) <= limits.MASK_CLASSES:
        raise DataError(
            f"The masks have {counted(len(named), 'class')} ({listed(named) or 'all is ignored'}), "
            f"and a segmentor takes 2 to {limits.MASK_CLASSES}. Check --mask-dir and --ignore. If "
            "each value marks one object, pass --layout instances."
        )
    meanings = [f"{value}={shown(name)}" for value, name in named.items()]
    source = f"named by {clues.source}" if legend else "name them with --classes"
    findings.decide("Mask values", f"{listed(meanings, 6)}; {source}")
    dropped = (f"{v}={shown(legend[v])}" if legend and v in legend else v for v in ignored)
    findings.decide("Ignored", f"{listed(dropped) or 'no value'} (--ignore)")
    return list(named.values()), MaskCoding(list(named), ignored, is_smeared)


def _no_data(
    masks: dict[str, Census],
    values: list[Value],
    named: list[Value],
    clues: Clues,
    findings: Findings,
) -> list[Value]:
    """The values that GeoTIFFs declare as no data. Rasterising tools say so of the background."""
    declared = {
        value: file
        for file, mask in masks.items()
        if mask.header.format == "TIFF" and clues.heeds_no_data
        for value in (*mask.header.marks.values, *mask.header.marks.indices)
    }
    found = [value for value in values if value in declared and value not in named]
    if 0 in found and 0 not in (clues.ignored or ()):
        meaning = "0 is declared as no data, but taken as a class. If it is none, pass --ignore 0"
        findings.add(Fault.GUESSED_VALUE, declared[0], meaning)
    return [value for value in found if value != 0]


def _converted(value: Value, by_colour: bool) -> Value:
    """A grey as a colour, or the reverse, where the masks speak the other way."""
    if by_colour and value in range(256):
        return value_of(int(value) * 0x010101, True)
    is_grey = isinstance(value, str) and code_of(value) % 0x010101 == 0
    return code_of(value) & 255 if is_grey and not by_colour else value


def _names_palettes(named: list[Value], masks: dict[str, Census]) -> bool:
    """Whether a legend's colours, and not its ids, are meant for masks with a palette."""
    colours = {code_of(value) for value in named if isinstance(value, str)}
    if not colours or any(mask.values.palette is None for mask in masks.values()):
        return False
    shown_colours = {code for mask in masks.values() for code in mask.codes(True).tolist()}
    return len(colours) == len(named) or shown_colours <= colours


def _in_terms_of_masks(legend: dict[Value, str], codes: list[int], by_colour: bool) -> Legend:
    """A table may give each name both an id and a colour."""
    own = {value: name for value, name in legend.items() if isinstance(value, str) == by_colour}
    has_value = set(own.values())
    others = {_converted(v, by_colour): name for v, name in legend.items() if name not in has_value}
    converted = {v: name for v, name in (own | others).items() if isinstance(v, str) == by_colour}
    if own or by_colour or set(codes) <= converted.keys():  # masks may show only the grey classes
        return converted
    return list(legend.values())  # masks of indices, with a list of display colours


def _snapped(codes: list[int], named: list[int], by_colour: bool) -> list[int]:
    apart = distances(np.array(codes), named, by_colour)
    return [
        named[row.argmin()] if row.min() < _VISIBLE_STEP else code
        for code, row in zip(codes, apart, strict=True)
    ]


def _bound(
    names: list[str],
    values: list[Value],
    ignored: list[Value] | None,
    clues: Clues,
    masks: dict[str, Census],
    findings: Findings,
) -> dict[Value, str]:
    """A plain list by value."""
    by_colour = isinstance(values[0], str)
    if by_colour and clues.convention == "VOC":
        colours = dict(zip(map(_voc_colour, range(len(names))), names, strict=True))
        if set(values) <= {*colours, _VOC_BORDER}:
            return colours
    if clues.convention == "ADE20K" and len(names) == 150:
        return dict(enumerate(names, start=1))
    if ignored is None:
        ids = [value for value in values if value in range(len(names) + 1)]
        are_ids = len(ids) >= 2 and all(
            value in (*ids, *_TOPS) or code_of(value) < 0 for value in values
        )
        ignored = [value for value in values if code_of(value) < 0 or (are_ids and value in _TOPS)]
        ignored += [0] * (clues.convention == "ADE20K")
    pixels: Counter[int] = Counter()
    for mask in masks.values():
        pixels.update(dict(zip(mask.codes(by_colour).tolist(), mask.pixels.tolist(), strict=True)))
    # A list may name its ignored value too.
    is_listed = (
        len(values) == len(names)
        and any(map(means_unlabelled, names))
        and values[-1] not in range(len(names) + 1)
    )
    kept = {
        value: pixels[code_of(value)] or 1 for value in values if value not in ignored or is_listed
    }
    return bind(names, kept, 0 in ignored, clues.source, findings)


def _voc_colour(index: int) -> Value:
    """The index's bits are dealt to red, green and blue in turn, from the top bit down."""
    bits = ((index >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))
    return value_of(sum(bits), True)


def _unlabelled(legend: dict[Value, str]) -> list[Value]:
    """The values with a name like "void", unless one is needed as a second class."""
    found = [value for value, name in legend.items() if means_unlabelled(name)]
    return found if len(legend) - len(found) >= 2 else []


def _require_meant_void(
    legend: dict[Value, str], values: list[Value], ignored: list[Value], source: str
) -> None:
    """Only at either end of the scale is "void" sure to mean unlabelled."""
    for value, name in legend.items():
        is_at_an_end = code_of(value) <= 0 or value in (*_TOPS, "#ffffff", _VOC_BORDER)
        if name.lower() == VOID and value in ignored and value in values and not is_at_an_end:
            others = ",".join(str(each) for each in ignored if each != value) or "none"
            raise DataError(
                f"{source} calls the value {value} {shown(name)}. If that is a class, pass "
                f"--ignore {quote(others)}. If it marks unlabelled pixels, pass --ignore "
                f"{quote(','.join(map(str, ignored)))}."
            )


def _guess_ignored(
    values: list[Value],
    legend: dict[Value, str] | None,
    convention: str | None,
    masks: dict[str, Census],
    findings: Findings,
) -> list[Value]:
    by_value = legend or {}
    ignored = _unlabelled(by_value)
    ignored += [value for value in values if isinstance(value, int) and value < 0]
    if convention == "ADE20K" and 0 not in ignored:
        ignored.append(0)
    top = values[-1]
    if convention == "VOC" and _VOC_BORDER in values and _VOC_BORDER not in by_value:
        ignored.append(_VOC_BORDER)
    if top not in _TOPS or top in by_value:
        return ignored

    others = [value for value in values[:-1] if isinstance(value, int) and value >= 0]
    holders = {file: set(mask.codes(False).tolist()) for file, mask in masks.items()}
    example = next((file for file, held in holders.items() if top in held), next(iter(masks)))
    _refuse_two_kinds_of_binary(others, top, holders)
    steps = [after - before for before, after in pairwise([*others, int(top)])]
    if len(others) < 2 or min(steps) >= _VISIBLE_STEP:
        meaning = f"{top} is taken as a class. If it marks pixels to ignore, pass --ignore {top}"
    else:
        flag = ",".join(map(str, ignored)) or "none"
        meaning = f"{top} is ignored. If it is a class, pass --ignore {flag}"
        ignored.append(top)
    if convention is None or top not in ignored:
        findings.add(Fault.GUESSED_VALUE, example, meaning)
    return ignored


def _refuse_two_kinds_of_binary(
    others: list[int], top: Value, holders: dict[str, set[int]]
) -> None:
    if others == [0, 1] and not any({1, top} <= held for held in holders.values()):
        one, other = (next(f for f, held in holders.items() if v in held) for v in (1, top))
        raise DataError(
            f"Some masks mark with 1, such as {shown(one)}, and others with {top}, such as "
            f"{shown(other)}. If both mean the same class, save them alike. If not, pass --ignore "
            f"{top} or --ignore none."
        )


def _name_values(
    values: list[Value],
    ignored: Collection[Value],
    legend: dict[Value, str] | None,
    source: str,
    masks: dict[str, Census],
    by_colour: bool,
) -> dict[Value, str]:
    """Every class by its value. A legend's classes count even where no mask shows them."""
    if legend is None:
        return {value: str(value) for value in values}
    named, zero = legend, _converted(0, by_colour)
    if zero in values and zero not in named and not any(map(is_background, named.values())):
        named = {zero: BACKGROUND, **named}
    if unnamed := [value for value in values if value not in named]:
        code = code_of(unnamed[0])
        file = next((f for f, mask in masks.items() if code in mask.codes(by_colour)), "a mask")
        raise DataError(
            f"The masks have the values {listed(unnamed)}, as in {shown(file)}, which {source} "
            "does not name. Name every value with --classes VALUE=NAME,..., or pass --ignore."
        )
    return {value: name for value, name in named.items() if value not in ignored}
