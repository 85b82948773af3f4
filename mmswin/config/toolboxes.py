"""Importing the toolbox that a config is written for, or saying how to get it."""

import warnings
from importlib import import_module

from mmswin.errors import SetupError
from mmswin.wording import first_line

EXTRAS = {"mmdet": "det", "mmseg": "seg", "mmpretrain": "cls"}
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
    if "is used but incompatible" in text:
        return "Install an mmcv from 2.0 to 2.1, such as `pip install 'mmcv-lite<2.2'`."
    if "torchvision::" in text:
        return "torchvision was built for another torch. Reinstall the two with one pip command."
    if "undefined symbol" in text or "_ext" in text:
        return (
            "mmcv was compiled for another torch. Rebuild it, or go without a compiler: "
            "`pip uninstall mmcv && pip install 'mmcv-lite<2.2'`."
        )
    if missing in ("ftfy", "regex"):
        return "mmseg needs two packages that it does not declare: `pip install ftfy regex`."
    if missing in (*EXTRAS, "mmcv", "torchvision"):
        return f"In mmswin's folder, run `pip install '.[{EXTRAS.get(package, 'all')}]'`."
    return f"Install {missing}." if missing else f"Reinstall {package}."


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
