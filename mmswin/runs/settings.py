"""Walking a config's values, and reporting what goes wrong when they are interpreted."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmswin.errors import ConfigError, MMSwinError, RunError


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Report any failure inside as the config's, since that is what the code inside interprets."""
    try:
        yield
    except MMSwinError:
        raise
    except Exception as error:
        require_space(error)
        cause = error.args[0] if isinstance(error, KeyError) and error.args else error
        raise ConfigError(
            f"{what}: {type(error).__name__}: {cause}\nMMSWIN_TRACEBACK=1 shows where it arose."
        ) from error


@contextmanager
def blaming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        require_space(error)
        raise


def require_space(error: Exception) -> None:
    """A full disk is no fault of the config's, and leaves no room to log a traceback."""
    if is_full_disk(error):
        raise RunError(
            f"The disk or your quota on it is full ({error}). Make room, and run the command "
            "again. A training's checkpoints are unharmed, and --resume continues it."
        ) from error


def is_full_disk(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def nested_dicts(value: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a config value, outermost first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from nested_dicts(item)


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
