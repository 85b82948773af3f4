"""Deciding whether labels were drawn on a photo as viewers show it, or as its pixels are stored.

Sizes prove it for a quarter turn of an oblong photo, and never for a half turn, a flip or a square.
"""

from collections.abc import Mapping

from mmswin.data.findings import Fault, Findings
from mmswin.data.options import DrawnOn

_FEW = 0.02  # of the images


def settle(
    proven: Mapping[str, DrawnOn | None], count: int, given: str | None, findings: Findings
) -> dict[str, DrawnOn | None]:
    """The answer for each turned photo among ``count`` images; None leaves the photo out."""
    shown_by = {answer for answer in proven.values() if answer}
    usual = DrawnOn(given) if given else shown_by.pop() if len(shown_by) == 1 else None
    unproven = [file for file, answer in proven.items() if answer is None]
    if unproven and usual:
        why = "" if given else ", as the sizes of the others prove"
        story = f"{len(unproven):,} turned photos were labelled {usual.value}{why} (--drawn-on)"
        findings.decide("EXIF", story)
    for file in () if usual else unproven:
        findings.add(
            Fault.FEW_TURNED if len(unproven) <= _FEW * count else Fault.UNKNOWN_TURN, file
        )
    for file, answer in proven.items():
        if answer == DrawnOn.STORED or (answer is None and usual == DrawnOn.STORED and not given):
            findings.add(Fault.TURNED, file)
    return {file: answer or usual for file, answer in proven.items()}
