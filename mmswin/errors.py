"""The errors that a user can put right. The command line prints them without a traceback."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from mmswin.distributions import how_to_compile_mmcv, installed_as
from mmswin.wording import CALLER, for_caller


class MMSwinError(Exception):
    """A mistake in input or set-up, with a message that gives the cause and the remedy."""


class ArgumentError(MMSwinError, ValueError):
    """An argument or config value that cannot be used."""


class UnknownArgumentError(MMSwinError, TypeError):
    """An argument that the class does not take."""


class BackendError(MMSwinError, RuntimeError):
    """An attention back end, asked for by name, that cannot run this call."""


class CheckpointError(MMSwinError, RuntimeError):
    """A checkpoint that cannot be read, or that does not fit the model."""


class ConfigError(MMSwinError, ValueError):
    """A config that cannot be read or built."""


class DataError(MMSwinError, ValueError):
    """Images or annotations that are missing or cannot be used."""


class ExportError(MMSwinError, RuntimeError):
    """A model that cannot be exported, or whose export computes something else."""


class RunError(MMSwinError, RuntimeError):
    """Training or testing that could not go on."""


class SetupError(MMSwinError, RuntimeError):
    """A package that is missing or broken."""


class MissingOperatorError(MMSwinError, NotImplementedError):
    """One of mmcv's compiled operators that has no substitute."""

    def __str__(self) -> str:
        return (
            f"This model needs mmcv's compiled operator {self.args[0]}, which "
            f"{installed_as('mmcv')} lacks and mmswin does not supply. {how_to_compile_mmcv()}"
        )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest choice; empty if none is near."""
    nearest = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse ``value`` for the argument ``name`` unless it is one of ``choices``."""
    choices = list(choices)
    if value not in choices:
        raise ArgumentError(
            f"{name}={value!r} is not one of {', '.join(map(repr, choices))}."
            + did_you_mean(str(value), choices)
        )


@contextmanager
def as_config_error(what: str) -> Iterator[None]:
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
def reporting_full_disk() -> Iterator[None]:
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


@contextmanager
def naming_keywords() -> Iterator[None]:
    """Unless a command is running, errors and printed lines name keywords in place of flags."""
    token = CALLER.set(CALLER.get() or "python")
    try:
        yield
    except MMSwinError as error:
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (for_caller(error.args[0]),)
        raise
    finally:
        CALLER.reset(token)
