"""Saying why a backbone cannot be swapped."""

from collections.abc import Iterator
from contextlib import contextmanager

from mmswin.errors import ConfigError, MMSwinError


class CannotSwapError(ConfigError):
    """With the reason, as a clause about the config."""


def cause_of(error: Exception | None) -> str:
    first_line = " ".join(str(error).strip().partition("\n")[0].split())
    return f"{type(error).__name__}: {first_line.rstrip('.')}"


@contextmanager
def refusing(reason: str) -> Iterator[None]:
    """Where a toolbox's failure has that reason."""
    try:
        yield
    except MMSwinError:
        raise
    except Exception as error:
        raise CannotSwapError(f"{reason} ({cause_of(error)})") from error
