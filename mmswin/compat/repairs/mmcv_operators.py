"""mmcv-lite has no ``mmcv._ext``, without which mmdet and mmseg cannot even be imported."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import BuiltinImporter, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from mmswin.compat.repairs import Repair
from mmswin.errors import MissingOperatorError


class _Substitute(ModuleType):
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        # mmcv asks for all of its operators on import, so a missing one may fail only when called.
        def operator(*args: Any, **kwargs: Any) -> Any:
            substitutes = import_module("mmswin.compat.operators")
            if name not in substitutes.__all__:
                raise MissingOperatorError(name)
            return getattr(substitutes, name)(*args, **kwargs)

        return operator


def _is_needed() -> bool:
    return PathFinder.find_spec("mmcv._ext", sys.modules["mmcv"].__path__) is None


def _apply() -> None:
    substitute = _Substitute("mmcv._ext")
    # mmengine looks for a spec with a loader to learn whether mmcv's operators can be imported.
    substitute.__spec__ = ModuleSpec("mmcv._ext", BuiltinImporter)  # type: ignore[arg-type]
    sys.modules["mmcv._ext"] = substitute
    vars(sys.modules["mmcv"])["_ext"] = substitute


REPAIR = Repair(
    name="mmcv-operators",
    summary="supplies the operators that mmcv-lite lacks, from torch and torchvision",
    module="mmcv",
    is_needed=_is_needed,
    apply=_apply,
)
