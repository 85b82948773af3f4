"""Deciding what each mask value means: a class with a name, or pixels to ignore."""

from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mmswin.data import limits
from mmswin.data.findings import Fault, Findings
from mmswin.data.layouts.mask_census import Census, are_colours, find_codes
from mmswin.data.masks import MaskCoding, Value, code_of, distances, value_of
from mmswin.data.names import Legend, parse_value
from mmswin.errors import DataError
from mmswin.wording import counted, listed, shown

_IGNORED_NAMES = ("unlabeled", "unlabelled", "void", "ignore", "ignored", "__ignore__", "nodata")
_VOC_BORDER = "#e0e0c0"
_TOPS = (255, 65535)
_VISIBLE_STEP = 16  # values this far apart were chosen to be seen, and are not ids


class Clues(NamedTuple):
    """What is known about the values before the masks are read."""

    legend: Legend | None = None
    source: str = ""  # of the legend
    ignored: list[Value] | None = None  # None leaves it to be guessed
    convention: str | None = None  # "ADE20K" or "VOC"


def parse_ignored(text: str) -> list[Value]:
    is_none = text.strip().lower() == "none"
    return [] if is_none else [parse_value(part, "--ignore") for part in text.split(",")]


def decide_classes(
    masks: dict[str, Census], clues: Clues, findings: Findings
) -> tuple[list[str], MaskCoding]:
    legend = clues.legend
    named_values = list(legend) if isinstance(legend, dict) else []
    has_palettes = all(mask.values.palette is not None for mask in masks.values())
    names_colours = any(isinstance(value, str) for value in named_values)
    by_colour = are_colours(masks.values()) or (names_colours and has_palettes)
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

    ignored = clues.ignored
    if ignored is None:
        if isinstance(legend, list) and _unlabelled(dict(enumerate(legend))):
            legend = _placed(legend, values, clues.source)
        ignored = _guess_ignored(values, legend, clues.convention, masks, findings)
    elif isinstance(legend, list) and 0 in ignored:
        _refuse_two_starts(legend, [v for v in values if v not in ignored], clues.source)
    ignored = [_converted(value, by_colour) for value in ignored]
    kept = [value for value in values if value not in ignored]
    named = _name_values(kept, ignored, legend, clues.source, masks, by_colour)
    if not 2 <= len(named) <= limits.MASK_CLASSES:
        raise DataError(
            f"The masks have {counted(len(named), 'class')} ({listed(named) or 'all is ignored'}), "
            f"and a segmentor takes 2 to {limits.MASK_CLASSES}. Check --mask-dir and --ignore."
        )
    meanings = [f"{value}={shown(name)}" for value, name in named.items()]
    source = f"named by {clues.source}" if legend else "name them with --classes"
    findings.decide("Mask values", f"{listed(meanings, 6)}; {source}")
    findings.decide("Ignored", f"{listed(ignored) or 'no value'} (--ignore)")
    return list(named.values()), MaskCoding(list(named), ignored, is_smeared)


def _converted(value: Value, by_colour: bool) -> Value:
    """A grey as a colour, or the reverse, where the masks speak the other way."""
    if by_colour and value in range(256):
        return value_of(int(value) * 0x010101, True)
    is_grey = isinstance(value, str) and code_of(value) % 0x010101 == 0
    return code_of(value) & 255 if is_grey and not by_colour else value


def _in_terms_of_masks(legend: dict[Value, str], codes: list[int], by_colour: bool) -> Legend:
    converted = {_converted(value, by_colour): name for value, name in legend.items()}
    if by_colour or all(isinstance(value, int) for value in converted):
        return converted
    if set(codes) <= converted.keys():  # the masks happen to show only the grey classes
        return {value: name for value, name in converted.items() if isinstance(value, int)}
    return dict(enumerate(legend.values()))  # masks of indices, with a list of display colours


def _snapped(codes: list[int], named: list[int], by_colour: bool) -> list[int]:
    apart = distances(np.array(codes), named, by_colour)
    return [
        named[row.argmin()] if row.min() < _VISIBLE_STEP else code
        for code, row in zip(codes, apart, strict=True)
    ]


def _unlabelled(legend: dict[Value, str]) -> list[Value]:
    """The values with a name like "void", unless one is needed as a second class."""
    found = [value for value, name in legend.items() if name.lower() in _IGNORED_NAMES]
    return found if len(legend) - len(found) >= 2 else []


def _placed(names: list[str], values: list[Value], source: str) -> dict[Value, str]:
    """A list by value. Its "void" is not at its index if the ids start at 1, or have gaps."""
    ids = [value for value in values if value not in (*_TOPS, _VOC_BORDER) and code_of(value) >= 0]
    are_indices = all(value in range(len(names) + 1) for value in ids)
    return _in_order(ids if are_indices or len(values) != len(names) else values, (), names, source)


def _guess_ignored(
    values: list[Value],
    legend: Legend | None,
    convention: str | None,
    masks: dict[str, Census],
    findings: Findings,
) -> list[Value]:
    by_value = legend if isinstance(legend, dict) else {}
    ignored = _unlabelled(by_value)
    ignored += [value for value in values if isinstance(value, int) and value < 0]
    if convention == "ADE20K" and 0 not in ignored:
        ignored.append(0)
    top = values[-1]
    if convention == "VOC" and _VOC_BORDER in values and _VOC_BORDER not in by_value:
        ignored.append(_VOC_BORDER)
    if top not in _TOPS or (isinstance(legend, dict) and top in legend):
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


def _refuse_two_starts(names: list[str], kept: list[Value], source: str) -> None:
    if kept[-1:] == [len(names) - 1] and not _names_zero(names):
        raise DataError(
            f"{source} has {len(names)} names, and the masks' values end at {kept[-1]}, so "
            f"{shown(names[0])} could be the ignored 0, or 1. Say which is which with --classes "
            "VALUE=NAME,..."
        )


def _names_zero(names: list[str]) -> bool:
    return names[0].lower() in (*_IGNORED_NAMES, "background")


def _name_values(
    values: list[Value],
    ignored: Collection[Value],
    legend: Legend | None,
    source: str,
    masks: dict[str, Census],
    by_colour: bool,
) -> dict[Value, str]:
    """Every class by its value. A legend's classes count even where no mask shows them."""
    if legend is None:
        return {value: str(value) for value in values}
    named = legend if isinstance(legend, dict) else _in_order(values, ignored, legend, source)
    zero = _converted(0, by_colour)
    if zero in values and zero not in named and "background" not in named.values():
        named = {zero: "background", **named}
    if unnamed := [value for value in values if value not in named]:
        code = code_of(unnamed[0])
        file = next((f for f, mask in masks.items() if code in mask.codes(by_colour)), "a mask")
        raise DataError(
            f"The masks have the values {listed(unnamed)}, as in {shown(file)}, which {source} "
            "does not name. Name every value with --classes VALUE=NAME,..., or pass --ignore."
        )
    return {value: name for value, name in named.items() if value not in ignored}


def _in_order(
    values: list[Value], ignored: Collection[Value], names: list[str], source: str
) -> dict[Value, str]:
    """Match a plain list of names to the values: as indices if they fit, else one for one."""
    highest = values[-1] if values else 0
    if isinstance(highest, int):
        skips_zero = 0 in ignored and not _names_zero(names)
        is_from_one = skips_zero or highest == len(names)
        if highest < len(names) + is_from_one:
            return dict(enumerate(names, start=is_from_one))
    if len(values) - len(names) == 1 and code_of(values[0]) == 0:
        values = values[1:]  # the list leaves out the background
    if len(values) != len(names):
        raise DataError(
            f"{source} has {counted(len(names), 'name')}, and the masks have the values "
            f"{listed(values, 12)}. Say which is which with --classes VALUE=NAME,..."
        )
    return dict(zip(values, names, strict=True))
