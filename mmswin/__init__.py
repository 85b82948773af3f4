"""The Swin Transformer backbone for OpenMMLab.

Importing the package patches nothing and loads no torch: each name below is imported on first use,
so that the command line and the start-up hook stay quick.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmswin.acceleration import accelerate as accelerate
    from mmswin.backbones import DeiT as DeiT
    from mmswin.backbones import SwinTransformer as SwinTransformer
    from mmswin.backbones import SwinTransformerV2 as SwinTransformerV2
    from mmswin.compare import swap_backbone as swap_backbone
    from mmswin.equivariant.swin import EquivariantSwin as EquivariantSwin
    from mmswin.equivariant.swin import EquivariantSwinV2 as EquivariantSwinV2
    from mmswin.equivariant.vit import EquivariantViT as EquivariantViT
    from mmswin.export import export_onnx as export_onnx
    from mmswin.inference.result import Result as Result
    from mmswin.loading import load_backbone as load_backbone
    from mmswin.model import Model as Model
    from mmswin.model import load as load
    from mmswin.model import train as train
    from mmswin.ops import WindowGeometry as WindowGeometry
    from mmswin.ops import window_attention as window_attention

__version__ = "0.2.0"

_HOMES = {
    "DeiT": "mmswin.backbones",
    "EquivariantSwin": "mmswin.equivariant.swin",
    "EquivariantSwinV2": "mmswin.equivariant.swin",
    "EquivariantViT": "mmswin.equivariant.vit",
    "Model": "mmswin.model",
    "Result": "mmswin.inference.result",
    "SwinTransformer": "mmswin.backbones",
    "SwinTransformerV2": "mmswin.backbones",
    "WindowGeometry": "mmswin.ops",
    "accelerate": "mmswin.acceleration",
    "export_onnx": "mmswin.export",
    "load": "mmswin.model",
    "load_backbone": "mmswin.loading",
    "swap_backbone": "mmswin.compare",
    "train": "mmswin.model",
    "window_attention": "mmswin.ops",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        try:
            return getattr(import_module(_HOMES[name]), name)
        except ModuleNotFoundError as error:
            error.msg = import_module("mmswin.distributions").explain(error) or error.msg
            raise
    if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module 'mmswin' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
