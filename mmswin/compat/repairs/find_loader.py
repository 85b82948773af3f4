"""mmengine looks for mmcv's operators with ``pkgutil.find_loader``, gone in Python 3.14.

It does so for every model that a runner wraps. Only that module gets the function back.
"""

import sys
from importlib.util import find_spec
from types import SimpleNamespace

from mmswin.compat.repairs import Repair

_MODULE = "mmengine.utils.dl_utils.misc"


def _find_loader(name: str) -> object:
    spec = find_spec(name)
    return spec and spec.loader


def _is_needed() -> bool:
    module = sys.modules[_MODULE]
    is_called = "find_loader" in module.mmcv_full_available.__code__.co_names
    return is_called and not hasattr(module.pkgutil, "find_loader")


def _apply() -> None:
    vars(sys.modules[_MODULE])["pkgutil"] = SimpleNamespace(find_loader=_find_loader)


REPAIR = Repair(
    name="find-loader",
    summary="lets mmengine look for mmcv's operators on Python 3.14",
    module=_MODULE,
    is_needed=_is_needed,
    apply=_apply,
)
