"""mmengine finds ``mmdet::`` bases and model zoos with ``pkg_resources``, gone in setuptools 82.

OneDL's fork does without, but asks for the distribution mmsegmentation, which it has renamed.
"""

import os
import sys

from mmswin.compat.repairs import Repair

# Distributions that mmengine asks for by a name other than their module's.
_MODULES = {"mmsegmentation": "mmseg", "mmaction2": "mmaction"}
# The modules that hold the two functions, by definition or by `from ... import`.
_HOLDERS = ("utils.package_utils", "utils", "config.config", "hub.hub")


def _origin(package: str) -> str | None:
    from importlib.util import find_spec

    spec = find_spec(_MODULES.get(package, package).replace("-", "_"))
    return spec.origin if spec else None


def is_installed(package: str) -> bool:
    return _origin(package) is not None


def get_installed_path(package: str) -> str:
    origin = _origin(package)
    if origin is None:
        raise ModuleNotFoundError(f"{package} is not installed.", name=package)
    return os.path.dirname(origin)


def _is_needed() -> bool:
    from importlib.metadata import distributions
    from importlib.util import find_spec

    lookup = sys.modules["mmengine.utils.package_utils"].get_installed_path
    if "pkg_resources" in lookup.__code__.co_names and find_spec("pkg_resources") is None:
        return True
    return any(is_installed(name) and not any(distributions(name=name)) for name in _MODULES)


def _apply() -> None:
    for holder in _HOLDERS:
        module = sys.modules.get(f"mmengine.{holder}")
        for function in (is_installed, get_installed_path):
            if hasattr(module, function.__name__):
                setattr(module, function.__name__, function)


REPAIR = Repair(
    name="package-lookup",
    summary="lets mmengine find installed toolboxes by their import names",
    module="mmengine.utils.package_utils",
    is_needed=_is_needed,
    apply=_apply,
)
