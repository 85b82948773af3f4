"""Importing the toolbox that a config is written for, or saying how to get it."""

import warnings
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from mmswin import distributions
from mmswin.errors import ConfigError, SetupError
from mmswin.settings import nested_dicts
from mmswin.wording import first_line

EXTRAS = distributions.EXTRAS
HEADLESS_OPENCV = (
    "pip uninstall -y opencv-python && pip install --force-reinstall --no-deps "
    "opencv-python-headless"
)

# What the toolboxes say on every run, about their own code or their own defaults.
_IGNORED_WARNINGS = (
    r"``build_loss`` would|Default ``avg_non_ignore``|The draw is False|torch\.meshgrid"
    r"|To copy construct from a tensor|For binary segmentation"
)


def remedy(package: str, error: BaseException) -> str:
    """What to do about ``error``, which importing ``package`` raised."""
    text = str(error)
    missing = getattr(error, "name", None) if isinstance(error, ModuleNotFoundError) else None
    if "libGL" in text or "libgthread" in text or "libglib" in text or "libxcb" in text:
        return f"OpenCV wants a display library that this machine lacks. Run `{HEADLESS_OPENCV}`."
    if "torchvision::" in text:
        return "torchvision was built for another torch. Reinstall the two with one pip command."
    if "is used but incompatible" in text:
        unfit = "mmengine" if text.lower().startswith("mmengine") else "mmcv"
        return f"Install an {unfit} that {package} accepts: {_replacing(unfit)}."
    if "undefined symbol" in text or "_ext" in text:
        return (
            "mmcv was compiled for another torch. Rebuild it, or go without a compiler: "
            f"{_replacing('mmcv')}."
        )
    if missing in ("ftfy", "regex"):
        return "mmseg needs two packages that it does not declare: `pip install ftfy regex`."
    if missing in (*distributions.OPENMMLAB, "torchvision"):
        return distributions.how_to_install(missing, package)
    return f"Install {missing}." if missing else f"Reinstall {distributions.installed_as(package)}."


def _replacing(package: str) -> str:
    installed, wanted = distributions.installed_as(package), distributions.requirement(package)
    return f"`pip uninstall {installed} && pip install {wanted}`"


def require_upright_boxes(settings: Mapping[str, Any], name: object) -> None:
    """Refuse a model of mmrotate, whose boxes would be read as corners."""
    scopes = [settings.get("default_scope")]
    for part in nested_dicts(settings.get("model")):
        scopes += [part.get("_scope_"), str(part.get("type")).partition(".")[0]]
    if "mmrotate" in scopes:
        raise ConfigError(
            f"{name} is a model of mmrotate, and mmswin's commands take no oriented boxes. Run "
            "`mmswin compat enable`, and then mmrotate's own train.py or test.py."
        )


def require(package: str) -> None:
    """Import a package, and its models if it is a toolbox."""
    warnings.filterwarnings("ignore", _IGNORED_WARNINGS)
    try:
        import_module(package)
        if package in EXTRAS:
            import_module(f"{package}.models")
    except Exception as error:  # a broken install raises all kinds, AssertionError included
        cause = first_line(error).rstrip(".")
        raise SetupError(f"Cannot import {package}: {cause}. {remedy(package, error)}") from error
