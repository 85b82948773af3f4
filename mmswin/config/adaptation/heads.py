"""Fitting a model's heads: their classes and width, whether they draw masks, and their norm."""

import math
from typing import Any

from mmengine.config import Config

from mmswin.config import parts
from mmswin.data.masks import IGNORED_LABEL
from mmswin.errors import ArgumentError, ConfigError
from mmswin.settings import Settings, kind, nested_dicts

# A proposal network has one class whatever the data, and some backbones have an unused count.
_CLASSLESS = ("backbone", "rpn_head")
_MASK_PARTS = ("mask_head", "mask_roi_extractor", "mask_iou_head", "point_head")
_MASK_OPTIONS = ("interleaved", "mask_info_flow")  # HTC's
_SEMANTIC_PARTS = ("semantic_head", "semantic_roi_extractor", "semantic_fusion")
_BATCH_NORMS = ("BN", "BN1d", "BN2d", "SyncBN", "MMSyncBN")
_MOST_GROUPS = 32
_DETECTOR_WIDTHS = (
    *("in_channels", "out_channels", "feat_channels", "point_feat_channels"),
    *("conv_out_channels", "fc_out_channels"),
)


def _beyond_backbone(model: Any, skipped: tuple[str, ...] = ("backbone",)) -> list[Settings]:
    return list(nested_dicts([part for name, part in model.items() if name not in skipped]))


def class_count(cfg: Any) -> int | None:
    settings = _beyond_backbone(cfg.get("model") or {}, (*_CLASSLESS, "data_preprocessor"))
    counts = (each.get("num_things_classes") or each.get("num_classes") for each in settings)
    return next((count for count in counts if isinstance(count, int)), None)


def set_class_count(cfg: Config, count: int) -> None:
    beside = [cfg.data_preprocessor] if cfg.get("data_preprocessor") else []
    stuff = semantic_branch(cfg)  # whose classes are not the objects'
    settings = [each for each in _beyond_backbone(cfg.model, _CLASSLESS) if each is not stuff]
    before = {each.get("num_classes") or each.get("num_things_classes") for each in settings}
    for each in [*settings, *beside]:
        if each.get("num_classes") is not None:
            if each.get("out_channels") == each["num_classes"]:
                each["out_channels"] = count
            each["num_classes"] = count
        if "num_things_classes" in each:
            each.update(num_things_classes=count, num_stuff_classes=0)
        if "topk" in each and "loss" in each:  # a classifier's, not an assigner's
            each["topk"] = fitting_topk(each["topk"], count)
        if cfg.default_scope == "mmseg" and "ignore_index" in each:
            each["ignore_index"] = IGNORED_LABEL
        weights = each.get("class_weight")
        if isinstance(weights, list | tuple) and len(weights) - 1 in before:
            each["class_weight"] = [1.0] * count + [weights[-1]]  # the last is for "no object"
        elif isinstance(weights, list | tuple) and len(weights) != count:
            each["class_weight"] = None
    if cfg.default_scope == "mmpretrain" and (own := parts.preprocessor(cfg)) is not None:
        own["num_classes"] = count  # for Mixup and CutMix


def fitting_topk(topk: Any, count: int) -> tuple[int, ...]:
    """Top-5 accuracy fails on fewer than five classes, and says nothing on five."""
    return tuple(k for k in (topk if isinstance(topk, list | tuple) else [topk]) if k < count) or (
        1,
    )


def width(cfg: Any) -> int | None:
    """Of a detector's neck or a segmentor's decoder."""
    model = cfg["model"]
    key, part = (
        ("out_channels", "neck") if "decode_head" not in model else ("channels", "decode_head")
    )
    widths = (each.get(key) for each in nested_dicts(model.get(part)))
    return next((each for each in widths if isinstance(each, int)), None)


def set_width(cfg: Config, channels: int) -> None:
    """Every other width of the neck and heads keeps its ratio to that one."""
    settings, before = _beyond_backbone(cfg.model), width(cfg)
    has_attention = any(key in each for each in settings for key in ("embed_dims", "num_heads"))
    if not before or has_attention or cfg.get("default_scope") == "mmpretrain":
        raise ArgumentError(
            f"--head-width is for convolutional necks and heads, and {cfg.filename} has others. "
            "Change their sizes with --cfg-options."
        )
    neck, widths = next(nested_dicts(cfg.model.get("neck")), None), []
    for each in settings:
        for key in ("channels",) if "decode_head" in cfg.model else _DETECTOR_WIDTHS:
            is_backbones = each is neck and key == "in_channels"
            if type(each.get(key)) is int and not is_backbones:
                each[key] = max(1, round(each[key] * channels / before))
                widths.append(each[key])
    for each in settings:
        if "num_groups" in each:
            each["num_groups"] = math.gcd(each["num_groups"], max(1, channels // 4), *widths)


def draws_masks(cfg: Any) -> bool:
    model = cfg["model"]
    return bool((model.get("roi_head") or model).get("mask_head") or model.get("panoptic_head"))


def remove_mask_head(cfg: Config) -> None:
    roi_head = cfg.model.get("roi_head") or {}
    if not roi_head.get("mask_head") or not roi_head.get("bbox_head"):
        raise ConfigError(
            f"{cfg.model.type} cannot learn from boxes alone. Choose a config with a box head, "
            "such as a Cascade Mask R-CNN, or pass --with-masks to use each box as its mask."
        )
    for name in (*_MASK_PARTS, *_MASK_OPTIONS):
        roi_head.pop(name, None)
    remove_semantic_branch(cfg)
    parts.remove_steps(parts.all_pipelines(cfg), lambda step: kind(step) == "InstaBoost")
    roi_head["type"] = "CascadeRoIHead" if "num_stages" in roi_head else "StandardRoIHead"
    checkpoints = (cfg.get("default_hooks") or {}).get("checkpoint") or {}
    if "segm" in str(checkpoints.get("save_best")):
        checkpoints["save_best"] = "coco/bbox_mAP"


def semantic_branch(cfg: Any) -> Settings | None:
    """HTC's, which learns from stuff maps."""
    return (cfg["model"].get("roi_head") or {}).get("semantic_head")


def remove_semantic_branch(cfg: Config) -> None:
    for name in _SEMANTIC_PARTS:
        cfg.model.roi_head.pop(name, None)
    for step in parts.steps(cfg, "LoadAnnotations"):
        step.pop("with_seg", None)


def batch_norms(cfg: Any) -> list[Settings]:
    """The necks and heads that have one."""
    return [
        each
        for each in _beyond_backbone(cfg["model"])
        if kind(each.get("norm_cfg") or {}) in _BATCH_NORMS
    ]


def group_counts(cfg: Any) -> list[Any]:
    return [each["num_groups"] for each in _beyond_backbone(cfg["model"]) if "num_groups" in each]


def use_group_norm(cfg: Config) -> None:
    for part in batch_norms(cfg):
        widths = [
            value for key, value in part.items() if key.endswith("channels") and type(value) is int
        ]
        width = math.gcd(*widths) or _MOST_GROUPS
        # A group needs several channels: pyramid pooling leaves one pixel.
        groups = (n for n in range(_MOST_GROUPS, 0, -1) if width % n == 0 and width // n >= 4)
        part["norm_cfg"] = {"type": "GN", "num_groups": next(groups, 1)}
