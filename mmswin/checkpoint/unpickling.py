"""A ``pickle_module`` for ``torch.load`` that rebuilds data and never runs a file's code.

torch's own safe mode refuses a whole file over one foreign object, such as the yacs config in the
authors' classifiers, and before torch 2.6 it cannot be taught mmengine's logs. Here a name that is
not known to be plain data is never imported: it stands for an inert ``Skipped`` object.
"""

import os
import pickle
from argparse import Namespace
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, timezone
from functools import cache
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from typing import IO, Any, ClassVar

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer

# Plain data from the standard library that torch's safe mode refuses.
_RECORDS = (Namespace, SimpleNamespace, deque, range, date, datetime, time, timedelta, timezone)


class Skipped:
    """Takes the place of an object whose class or function is not known to be plain data."""

    origin: ClassVar[str] = "builtins.getattr"

    def __new__(cls, *arguments: Any, **options: Any) -> "Skipped":
        return super().__new__(cls)

    def _ignore(self, *arguments: Any) -> None:
        """Accepts whatever pickle fills an object with."""

    __setstate__ = __setitem__ = append = extend = add = _ignore

    def __repr__(self) -> str:
        return f"<{self.origin}, not loaded from the checkpoint>"


def skipped_in(value: Any) -> set[str]:
    """The names of the classes and functions that were left out of ``value``."""
    return {
        item.origin
        for item in _contents(value)
        if isinstance(item, Skipped) or (isinstance(item, type) and issubclass(item, Skipped))
    }


def is_portable(value: Any) -> bool:
    """Whether ``value`` is complete, and free of the records that other readers refuse."""
    records = (*_RECORDS, PurePath)
    return not (skipped_in(value) or any(isinstance(item, records) for item in _contents(value)))


def _contents(value: Any) -> Iterator[Any]:
    """``value`` and all that it holds, at any depth."""
    seen, pending = set(), [value]
    while pending:
        yield (item := pending.pop())
        if isinstance(item, Namespace | SimpleNamespace):
            item = vars(item)
        if isinstance(item, dict | list | tuple | set | deque) and id(item) not in seen:
            seen.add(id(item))
            pending.extend([*item, *item.values()] if isinstance(item, dict) else item)


def _encode(text: str, encoding: str) -> bytes:
    """How protocol 2 stores bytes. The file does not get to choose a codec."""
    return text.encode("latin1")


@cache
def _data_types() -> dict[str, Any]:
    """What torch's safe mode allows, and the plain data that training runs save beside weights."""
    from torch._weights_only_unpickler import _get_allowed_globals  # private, so not on import

    plain = (set, frozenset, list, dict, tuple, int, float, complex, slice, bytes, bytearray)
    classes = (*plain, Counter, defaultdict, torch.device, np.dtype, ConfigDict, HistoryBuffer)
    known: dict[str, Any] = {
        **_get_allowed_globals(),
        **{f"{kind.__module__}.{kind.__name__}": kind for kind in (*classes, *_RECORDS)},
        "builtins.getattr": Skipped,
        "_codecs.encode": _encode,
        # A subclass, or a tensor with attributes, comes back as a plain tensor.
        "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, parts, state: rebuild(*parts),
        "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    }
    for package in ("numpy.core", "numpy._core"):  # before and since numpy 2
        known[f"{package}.multiarray._reconstruct"] = lambda *_: np.empty(0)
        known[f"{package}.multiarray.scalar"] = np.float64(0).__reduce__()[0]
    for package in ("pathlib", "pathlib._local"):  # the second in Python 3.13
        for system, pure in (("Posix", PurePosixPath), ("Windows", PureWindowsPath)):
            is_native = (system == "Windows") == (os.name == "nt")
            known[f"{package}.Pure{system}Path"] = pure
            known[f"{package}.{system}Path"] = Path if is_native else pure
    return known


def _declared_safe() -> dict[str, Any]:
    """What the user has passed to ``torch.serialization.add_safe_globals``."""
    entries: list[Any] = getattr(torch.serialization, "get_safe_globals", list)()
    return {
        entry[1] if isinstance(entry, tuple) else f"{entry.__module__}.{entry.__qualname__}": (
            entry[0] if isinstance(entry, tuple) else entry
        )
        for entry in entries
    }


class Unpickler(pickle._Unpickler):
    """Built on the Python unpickler, whose instructions can be overridden."""

    dispatch = dict(pickle._Unpickler.dispatch)  # noqa: RUF012
    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        origin = f"{'builtins' if module == '__builtin__' else module}.{name}"
        origin = "builtins.range" if origin == "builtins.xrange" else origin  # protocol 2's name
        found = (_data_types() if origin in _data_types() else _declared_safe()).get(origin)
        return type("Skipped", (Skipped,), {"origin": origin}) if found is None else found

    def _load_build(self) -> None:
        instance, state = self.stack[-2:]
        if callable(instance):
            raise pickle.UnpicklingError("it tries to modify a class or a function")
        if isinstance(instance, HistoryBuffer):
            state.pop("statistics_methods", None)  # they would replace those of every log
        pickle._Unpickler.dispatch[pickle.BUILD[0]](self)  # type: ignore[arg-type]

    dispatch[pickle.BUILD[0]] = _load_build  # type: ignore[assignment]


def load(file: IO[bytes], **options: Any) -> Any:
    """torch reads the header of its older format through this."""
    return Unpickler(file, **options).load()
