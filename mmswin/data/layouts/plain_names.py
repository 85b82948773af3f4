"""Binding a plain list of names to mask values, where one reading alone fits."""

from collections.abc import Mapping
from typing import NoReturn

from mmswin.data.findings import Fault, Findings
from mmswin.data.masks import Value, code_of
from mmswin.data.names import is_background, spelled
from mmswin.errors import DataError
from mmswin.wording import counted, listed, shown

UNLABELLED_NAMES = ("unlabeled", "unlabelled", "ignore", "ignored", "__ignore__", "nodata")
VOID = "void"  # unlabelled in CamVid and VOC, and a defect in concrete


def means_unlabelled(name: str) -> bool:
    return name.lower() in (*UNLABELLED_NAMES, VOID)


def bind(
    names: list[str], pixels: Mapping[Value, int], skips_zero: bool, source: str, findings: Findings
) -> dict[Value, str]:
    """``pixels`` counts the values that may be classes. ``skips_zero`` if 0 is known to be none."""
    values = list(pixels)
    names_zero = means_unlabelled(names[0]) or any(map(is_background, names))
    zero = sum(count for value, count in pixels.items() if code_of(value) == 0)
    is_zero_commonest = zero >= max(pixels.values(), default=0)
    highest = values[-1] if values else 0
    if isinstance(highest, str) or highest > len(names):
        return _one_for_one(names, values, names_zero, is_zero_commonest, source, findings)

    from_zero: dict[Value, str] = dict(enumerate(names))
    from_one: dict[Value, str] = dict(enumerate(names, start=1))
    if highest == len(names):
        if zero and names_zero:
            return from_zero  # which leaves the last value to be reported as unnamed
        if zero and not is_zero_commonest:
            _ask(
                names, values, source, f"{spelled(from_zero, 3)} with --ignore {highest}", from_one
            )
        return from_one
    count = len(names) - (means_unlabelled(names[-1]) and highest < len(names) - 1)
    if not names_zero and (skips_zero or not zero or highest < count - 1):
        _ask(names, values, source, spelled(from_zero, 3), from_one)
    if not names_zero and 2 * zero > sum(pixels.values()):
        doubt = f"0, most of the pixels, is {shown(names[0])}. If it is an unlisted background"
        findings.add(Fault.GUESSED_VALUE, source, f"{doubt}, pass --classes {spelled(from_one, 3)}")
    return from_zero


def _one_for_one(
    names: list[str],
    values: list[Value],
    names_zero: bool,
    is_zero_commonest: bool,
    source: str,
    findings: Findings,
) -> dict[Value, str]:
    """Grey levels have an order, as a list does. Colours have none, unless just one is left."""
    has_zero = code_of(values[0]) == 0
    if has_zero and len(values) == len(names) + 1 and not names_zero:
        values, has_zero = values[1:], False
    starts_at_zero = has_zero and (is_background(names[0]) or means_unlabelled(names[0]))
    is_misplaced = has_zero and names_zero and not starts_at_zero and is_zero_commonest
    has_no_order = isinstance(values[0], str) and len(values) - starts_at_zero > 1
    if len(values) != len(names) or is_misplaced or has_no_order:
        raise DataError(
            f"{source} has {counted(len(names), 'name')} ({listed(names)}), and does not say which "
            f"of the masks' values {listed(values, 12)} each belongs to. Write each value before "
            f"its name, or pass --classes '{values[0]}=NAME,{values[-1]}=NAME,...'."
        )
    legend = dict(zip(values, names, strict=True))
    if len(values) - starts_at_zero > 2:
        doubt = f"the names are taken in rising order, {spelled(legend)}. If not, pass --classes"
        findings.add(Fault.GUESSED_VALUE, source, f"{doubt} VALUE=NAME,...")
    return legend


def _ask(
    names: list[str], values: list[Value], source: str, first: str, from_one: dict[Value, str]
) -> NoReturn:
    raise DataError(
        f"{source} has {counted(len(names), 'name')}, and the masks have the values "
        f"{listed(values, 12)}, so {shown(names[0])} could be 0 or 1. Pass --classes {first}, or "
        f"--classes {spelled(from_one, 3)}, or write each value before its name in the list."
    )
