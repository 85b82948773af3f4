"""The backbones that can be swapped in by name, with the settings of the shipped recipes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mmswin.errors import ArgumentError, did_you_mean

IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375], "bgr_to_rgb": True}
_SWIN = "https://github.com/SwinTransformer/storage/releases/download"
_DEIT = "https://dl.fbaipublicfiles.com/deit"
# The backbone of the configs that train on a CPU.
_MICRO = {
    "embed_dims": 32,
    "depths": (2, 2, 2, 2),
    "num_heads": (1, 2, 4, 8),
    "mlp_ratio": 2,
    "drop_path_rate": 0.0,
}


@dataclass(frozen=True)
class Preset:
    """A backbone of four stages, at strides 4 to 32, that takes ``out_indices``.

    Args:
        name: For tables, folders and files.
        backbone: Its config, without weights.
        weights: The pretrained checkpoint, or None to train from scratch.
        normalisation: What those weights expect of the data preprocessor.
        segmentation: The preset that stands in for this one in mmseg.
        hub: Its weights on the Hugging Face Hub, for a config whose own come from there.
    """

    name: str
    backbone: Mapping[str, Any]
    weights: str | None = None
    normalisation: Mapping[str, Any] = field(default_factory=lambda: IMAGENET)
    segmentation: "Preset | None" = None
    hub: str | None = None

    def for_toolbox(self, scope: str, from_hub: bool = False) -> "Preset":
        """The preset as mmdet, mmseg or mmpretrain needs it."""
        preset = self
        # The Hub's ResNets have the plain stem.
        if scope == "mmseg" and not (from_hub and self.hub and self.is_resnet):
            preset = self.segmentation or self
        backbone = dict(preset.backbone)
        if scope == "mmpretrain" and "base_width" in backbone:
            backbone["width_per_group"] = backbone.pop("base_width")
        weights = self.hub if from_hub and self.hub else preset.weights
        return replace(preset, backbone=backbone, weights=weights)

    @property
    def is_resnet(self) -> bool:
        return "ResNe" in self.backbone["type"]

    @property
    def is_swin(self) -> bool:
        return "Swin" in self.backbone["type"]


def _swin(name: str, arch: str, weights: str | None, **backbone: Any) -> Preset:
    backbone = {"type": "mmswin.SwinTransformer", "arch": arch, **backbone}
    rate = 0.2 if arch in ("tiny", "small") else 0.3
    weights = weights and f"{_SWIN}/{weights}.pth"
    segmentation = Preset(name, {**backbone, "drop_path_rate": 0.3}, weights)
    return Preset(name, {**backbone, "drop_path_rate": rate}, weights, segmentation=segmentation)


def _v1_weights(arch: str) -> str:
    """Swin-L was released only with ImageNet-22K weights."""
    return f"v1.0.0/swin_{arch}_patch4_window7_224{'_22k' * (arch == 'large')}"


def _swin_v1(arch: str) -> Preset:
    return _swin(f"swin-{arch[0]}", arch, _v1_weights(arch), window_size=7)


def _swin_v2(arch: str) -> Preset:
    weights = f"v2.0.0/swinv2_{arch}_patch4_window8_256"
    backbone = {"type": "mmswin.SwinTransformerV2", "window_size": 8, "pretrained_window_sizes": 8}
    return _swin(f"swinv2-{arch[0]}", arch, weights, **backbone)


def _resnet(depth: int) -> Preset:
    name, backbone = f"r{depth}", {"type": "ResNet", "depth": depth}
    # mmseg's ResNets have a stem of three convolutions.
    v1c = Preset(name, {**backbone, "type": "ResNetV1c"}, f"open-mmlab://resnet{depth}_v1c")
    return Preset(name, backbone, f"torchvision://resnet{depth}", segmentation=v1c)


def _resnext(depth: int, groups: int) -> Preset:
    backbone = {"type": "ResNeXt", "depth": depth, "groups": groups, "base_width": 4}
    return Preset(f"x{depth}-{groups}x4d", backbone, f"open-mmlab://resnext{depth}_{groups}x4d")


def _deit(arch: str, digest: str) -> Preset:
    backbone = {"type": "mmswin.DeiT", "arch": arch, "drop_path_rate": 0.1}
    return Preset(f"deit-{arch[0]}", backbone, f"{_DEIT}/deit_{arch}_patch16_224-{digest}.pth")


_EQUIVARIANT = {"type": "mmswin.EquivariantSwin", "group": "D4"}
_LIFTED = {**_EQUIVARIANT, "group": "D1", "lift": True, "output": "invariant"}
_NARROW = {"stem_channels": 16, "base_channels": 16}
# timm's copies of the authors' transformers, and its own ImageNet-1K ResNets.
_HUB = {
    "swin-t": "swin_tiny_patch4_window7_224.ms_in1k",
    "swin-s": "swin_small_patch4_window7_224.ms_in1k",
    "swin-b": "swin_base_patch4_window7_224.ms_in1k",
    "swin-l": "swin_large_patch4_window7_224.ms_in22k",
    "swinv2-t": "swinv2_tiny_window8_256.ms_in1k",
    "swinv2-s": "swinv2_small_window8_256.ms_in1k",
    "swinv2-b": "swinv2_base_window8_256.ms_in1k",
    "swin-t-lifted-d1": "swin_tiny_patch4_window7_224.ms_in1k",
    "r18": "resnet18.a1_in1k",
    "r50": "resnet50.a1_in1k",
    "r101": "resnet101.a1h_in1k",
    "x50-32x4d": "resnext50_32x4d.a1h_in1k",
    "x101-32x4d": "resnext101_32x4d.gluon_in1k",
    "x101-64x4d": "resnext101_64x4d.c1_in1k",
    "deit-t": "deit_tiny_patch16_224.fb_in1k",
    "deit-s": "deit_small_patch16_224.fb_in1k",
    "deit-b": "deit_base_patch16_224.fb_in1k",
}
_ALL = (
    *map(_swin_v1, ("tiny", "small", "base", "large")),
    *map(_swin_v2, ("tiny", "small", "base")),
    _swin("swin-t-d4", "tiny", None, **_EQUIVARIANT),
    _swin("swin-t-c4", "tiny", None, **{**_EQUIVARIANT, "group": "C4"}),
    _swin("swin-t-lifted-d1", "tiny", _v1_weights("tiny"), window_size=7, **_LIFTED),
    *map(_resnet, (18, 50, 101)),
    _resnext(50, 32),
    _resnext(101, 32),
    _resnext(101, 64),
    _deit("tiny", "a1311bcf"),
    _deit("small", "cd65a155"),
    _deit("base", "b5f2ef4d"),
    Preset("swin-micro", {"type": "mmswin.SwinTransformer", **_MICRO}),
    Preset("swinv2-micro", {"type": "mmswin.SwinTransformerV2", **_MICRO}),
    # With only six fields, a norm after the patch embedding makes training erratic.
    Preset("swin-micro-d4", {**_EQUIVARIANT, **_MICRO, "embed_dims": 48, "patch_norm": False}),
    Preset("r-micro", {"type": "ResNet", "depth": 50, **_NARROW}),
    Preset("x-micro", {"type": "ResNeXt", "depth": 50, "groups": 8, "base_width": 4, **_NARROW}),
    Preset(
        "deit-micro",
        {"type": "mmswin.DeiT", "embed_dims": 128, "num_layers": 8, "drop_path_rate": 0.0},
    ),
)
PRESETS = {preset.name: preset for preset in _ALL}
PRESETS |= {name: replace(PRESETS[name], hub=f"timm/{model}") for name, model in _HUB.items()}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise ArgumentError(
            f"There is no backbone preset {name!r}.{did_you_mean(str(name).lower(), PRESETS)} The "
            f"presets are {', '.join(PRESETS)}."
        )
    return PRESETS[name]
