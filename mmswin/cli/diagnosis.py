"""What ``mmswin doctor`` finds out about the environment. It must run when torch itself cannot."""

import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Literal, NamedTuple

import mmswin
import mmswin.compat
from mmswin import distributions
from mmswin.compat import startup_hook
from mmswin.config import toolboxes
from mmswin.errors import SetupError
from mmswin.wording import first_line

_REQUIRED = ("torch", "mmengine")
_OPTIONAL = ("torchvision", "mmcv", "mmdet", "mmseg", "mmpretrain")


class Finding(NamedTuple):
    state: Literal["ok", "off", "warn", "broken"]
    name: str
    detail: str


def packages() -> Iterator[Finding]:
    yield Finding("ok", "python", f"{platform.python_version()} at {sys.executable}")
    yield Finding("ok", "mmswin", mmswin.__version__)
    providers = distributions.providers()
    for package in (*_REQUIRED, *_OPTIONAL):
        if package in _OPTIONAL and find_spec(package) is None:
            how = (
                f". {distributions.how_to_install(package)}" if package in toolboxes.EXTRAS else ""
            )
            yield Finding("off", package, f"not installed{how}")
            continue
        try:
            toolboxes.require(package)
        except SetupError as error:
            yield Finding("broken", package, str(error))
        else:
            others = [name for name in providers.get(package, ()) if name != package]
            source = f" ({', '.join(others)})" if others else ""
            yield Finding("ok", package, f"{sys.modules[package].__version__}{source}")
    yield from _shared_packages()


def _shared_packages() -> Iterator[Finding]:
    """Such a package often imports, as a mixture of two versions' files."""
    for package, names in distributions.shared_packages().items():
        is_ours = package in distributions.OPENMMLAB
        is_fork = is_ours and distributions.is_fork()
        keep = f"`pip install {distributions.requirement(package)}`" if is_fork else "install one"
        yield Finding(
            "broken" if package in (*_REQUIRED, *_OPTIONAL) else "warn",
            package,
            f"{' and '.join(names)} overwrite or hide each other's files. "
            f"Run `pip uninstall {' '.join(names)}`, then {keep}.",
        )


def operators() -> Iterator[Finding]:
    """Whether the operators that every R-CNN needs really run, on the device that will train."""
    if "mmdet.models" not in sys.modules:
        return
    import torch
    from mmcv.ops import nms, roi_align

    device = "cuda" if torch.cuda.is_available() else "cpu"
    is_substitute = "mmcv-operators" in mmswin.compat.applied()
    source = "substitutes from torchvision" if is_substitute else "compiled mmcv"
    try:
        rois = torch.tensor([[0.0, 0, 0, 3, 3]], device=device)
        nms(rois[:, 1:], torch.ones(1, device=device), 0.5)
        features = torch.ones(1, 1, 4, 4, device=device, requires_grad=True)
        roi_align(features, rois, 2).sum().backward()
    except (RuntimeError, AttributeError, TypeError) as error:
        package = "torchvision" if is_substitute else distributions.installed_as("mmcv")
        cause = first_line(error)
        detail = f"{source} fail on {device}: {cause} Reinstall {package} for this torch."
        yield Finding("broken", "NMS, RoIAlign", detail)
    else:
        yield Finding("ok", "NMS, RoIAlign", f"{source}, on {device}")


def backends() -> Iterator[Finding]:
    if "torch" not in sys.modules:
        return
    import torch

    from mmswin.ops import backend_refusals

    devices = {"cpu": f"{torch.get_num_threads()} threads"}
    if torch.cuda.is_available():
        devices["cuda"] = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    refusals = {device: backend_refusals(device) for device in devices}
    for name in refusals["cpu"]:
        usable = [f"{key} ({about})" for key, about in devices.items() if not refusals[key][name]]
        if usable:
            yield Finding("ok", name, f"runs on {' and '.join(usable)}")
        else:
            yield Finding("off", name, "; ".join(str(each[name]) for each in refusals.values()))


def repairs() -> Iterator[Finding]:
    for repair in mmswin.compat.known_repairs():  # each waits for its module
        if repair.module.partition(".")[0] in sys.modules:
            with suppress(Exception):  # a broken package has been reported
                import_module(repair.module)
    applied = mmswin.compat.applied()
    for repair in mmswin.compat.known_repairs():
        if repair.name in applied:
            yield Finding("ok", repair.name, repair.summary)
        else:
            yield Finding("off", repair.name, "not needed here")
    if startup_hook.is_enabled():
        yield Finding("ok", "start-up hook", f"stock scripts get these too ({startup_hook.path()})")
    else:
        detail = "stock scripts and notebooks get no repair until you run `mmswin compat enable`"
        yield Finding("off", "start-up hook", detail)


# In this order: the later ones look at what the first has imported.
SECTIONS = {
    "Packages": packages,
    "Detection operators": operators,
    "Attention back ends": backends,
    "Repairs": repairs,
}
