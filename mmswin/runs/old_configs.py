"""Recognising a config for mmdet 2, mmseg 0 or mmcls 0, as the Swin authors' own are."""

from typing import Any

from mmengine.config import Config

from mmswin.config import parts
from mmswin.errors import ConfigError
from mmswin.runs.catalog import shipped_configs
from mmswin.settings import kind
from mmswin.wording import listed

_OLD_KEYS = ("data", "runner", "lr_config", "total_epochs", "optimizer_config", "checkpoint_config")
_FAMILIES = {
    "MaskRCNN": "mask-rcnn",
    "HybridTaskCascade": "htc++",
    "SparseRCNN": "sparse-rcnn",
    "RepPoints": "reppoints-v2",
}


def require_current_format(cfg: Config) -> None:
    old = [key for key in _OLD_KEYS if key in cfg]
    has_splits = isinstance(cfg.get("data"), dict) and not cfg.data.keys().isdisjoint(parts.SPLITS)
    if (has_splits or len(old) > 1) and not any(parts.loaders(cfg)):
        (then, now), family = _family(cfg.model)
        raise ConfigError(
            f"{cfg.filename} is a config for {then}: it has {listed(old, 6)} in place of "
            f"train_dataloader and train_cfg. mmswin runs those of {now}. The nearest shipped "
            f"config is {_nearest(family, cfg.model)}; name it as your config's _base_, or give it "
            "with --data DIR. `mmswin list` shows the others."
        )


def _family(model: Any) -> tuple[tuple[str, str], str]:
    """The old and the current toolbox, and how the names of the most alike configs start."""
    if "decode_head" in model:
        return ("mmseg 0.x", "mmseg 1.x"), "upernet_"
    if "head" in model:
        return ("mmcls 0.x", "mmpretrain 1.x"), ""
    heads = model.get("roi_head") or {}
    usual = "cascade-mask-rcnn" if heads.get("mask_head") else "cascade-rcnn" if heads else "atss"
    family = next(
        (name for start, name in _FAMILIES.items() if kind(model).startswith(start)), usual
    )
    return ("mmdet 2.x", "mmdet 3.x"), f"{family}_"


def _nearest(family: str, model: Any) -> str:
    backbone = model.get("backbone") or {}
    width = backbone.get("embed_dim") or backbone.get("embed_dims")
    is_deep = 18 in (backbone.get("depths") or ())
    size = {128: "b", 192: "l"}.get(width, "s" if is_deep else "t")  # type: ignore[arg-type]
    starts = [f"{family}swin-{each}_" for each in (size, "t", "b")]
    names = [name for start in starts for name in shipped_configs() if name.startswith(start)]
    in_full = (name for name in names if "_1x_" not in name and not name.endswith("_finetune"))
    return next(in_full, names[0])
