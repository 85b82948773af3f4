"""What goes wrong in an export."""

from mmswin.errors import MMSwinError


class ExportError(MMSwinError, RuntimeError):
    """A model that cannot be exported, or whose export computes something else."""


def brief(error: BaseException) -> str:
    """The start of an error's text. The exporter's can go on to print the whole graph."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[0][:300].rstrip(". ")
