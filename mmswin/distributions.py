"""Which distribution provides a package, so that advice on installing never replaces a user's own.

OpenMMLab's packages come under several names: mmcv also as mmcv-lite, and each in OneDL's fork.
pip lets such twins overwrite each other's files.
"""

import re
from collections import defaultdict
from importlib.util import find_spec

EXTRAS = {"mmdet": "det", "mmseg": "seg", "mmpretrain": "cls"}
# What to ask pip for: upstream, and in the fork.
_REQUIREMENTS = {
    "mmengine": ("mmengine", "onedl-mmengine"),
    "mmcv": ("'mmcv-lite<2.2'", "onedl-mmcv"),
    "mmdet": ("mmdet==3.3.0", "onedl-mmdetection"),
    "mmseg": ("mmsegmentation==1.2.2 ftfy regex", "onedl-mmsegmentation"),
    "mmpretrain": ("mmpretrain==1.2.0", "onedl-mmpretrain"),
}
OPENMMLAB = tuple(_REQUIREMENTS)


def providers() -> dict[str, list[str]]:
    """For each top-level package, the distributions that claim it."""
    from importlib.metadata import distributions

    found = defaultdict(set)
    for each in distributions():
        # Before Python 3.11, packages_distributions() reads only the first, which many wheels lack.
        declared = (each.read_text("top_level.txt") or "").split()
        recorded = re.findall(r"^(\w+)/__init__\.py,", each.read_text("RECORD") or "", re.MULTILINE)
        name = re.sub(r"[-_.]+", "-", each.metadata["Name"] or "").lower()
        for package in (*declared, *recorded) if name else ():
            found[package].add(name)
    return {package: sorted(names) for package, names in found.items()}


def shared_packages() -> dict[str, list[str]]:
    """The packages that several distributions provide. A namespace is meant to be shared."""
    claimed = {package: names for package, names in providers().items() if len(names) > 1}
    return {package: names for package, names in claimed.items() if _has_code(package)}


def _has_code(package: str) -> bool:
    spec = find_spec(package) if package.isidentifier() else None
    if not spec or not spec.has_location:
        return False
    with open(str(spec.origin), "rb") as file:
        start = file.read(4096)
    return bool(start.strip()) and b"extend_path" not in start


def installed_as(package: str) -> str:
    """The distribution's name, for ``pip uninstall``."""
    return " ".join(providers().get(package, [package]))


def is_fork() -> bool:
    known = providers()
    return any(name.startswith("onedl-") for each in OPENMMLAB for name in known.get(each, ()))


def requirement(package: str) -> str:
    """What to give ``pip install`` for a ``package`` that suits those installed."""
    return _REQUIREMENTS[package][is_fork()] if package in _REQUIREMENTS else package


def how_to_install(package: str, needed_by: str = "") -> str:
    """The extras bring mmengine and mmcv-lite, so they serve only where no twin of those is."""
    known = providers()
    present = {*known.get("mmengine", ()), *known.get("mmcv", ())}
    is_in_extras = package in (*OPENMMLAB, "torchvision")
    if not is_in_extras or is_fork() or not present <= {"mmengine", "mmcv-lite"}:
        return f"Run `pip install {requirement(package)}`."
    extra = f"In mmswin's folder, run `pip install '.[{EXTRAS.get(needed_by or package, 'all')}]'`"
    if package == "mmengine":
        return (
            f"{extra}, or '.[onedl]' for the fork. The backbones need only `pip install mmengine`."
        )
    return f"{extra}."


def explain(error: ModuleNotFoundError) -> str | None:
    """The remedy, if what is missing is one of those that the base install leaves to the user."""
    if error.name not in OPENMMLAB:
        return None
    return f"This needs {error.name}, which is not installed. {how_to_install(error.name)}"


def how_to_compile_mmcv() -> str:
    if is_fork():
        return (
            "Install one of OneDL's compiled wheels of onedl-mmcv, or build it with `pip install "
            "--force-reinstall --no-deps --no-cache-dir --no-build-isolation onedl-mmcv` (needs a "
            "C++ compiler)."
        )
    return (
        f"Replace it with compiled mmcv: `pip uninstall {installed_as('mmcv')}`, then `conda "
        "install -c conda-forge mmcv=2.1.0`, or build it with `pip install --no-build-isolation "
        "mmcv==2.1.0` (needs a C++ compiler)."
    )
