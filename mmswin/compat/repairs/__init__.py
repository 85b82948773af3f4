"""One module per repair. Each offers ``REPAIR`` and imports its dependency inside functions."""

from collections.abc import Callable
from typing import NamedTuple


class Repair(NamedTuple):
    """A fix for one defect of one dependency."""

    name: str
    summary: str  # what it does, for `mmswin doctor`
    module: str  # the repair is considered right after this module has been imported
    is_needed: Callable[[], bool]  # whether the defect is present
    apply: Callable[[], None]
