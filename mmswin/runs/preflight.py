"""Quick checks for the mistakes that would otherwise surface late, obscurely or never."""

import os
from typing import Any

from mmengine.config import Config
from torch import nn

from mmswin.backbones.base import Backbone
from mmswin.checkpoint.strict import unwrapped
from mmswin.config.class_order import require_one_order
from mmswin.equivariant.vit import EquivariantViT
from mmswin.errors import ConfigError, DataError
from mmswin.runs.optim.groups import BACKBONE_RULES
from mmswin.runs.processes.distributed import shares_batch_norm
from mmswin.settings import nested_dicts

_STOCK_CONSTRUCTOR = "DefaultOptimWrapperConstructor"


def require_data(cfg: Config, split: str) -> None:
    """Refuse a split whose annotation file or folders do not exist."""
    loader = cfg.get(f"{split}_dataloader")
    if not loader:
        raise ConfigError(f"{cfg.filename} has no {split}_dataloader.")
    for dataset in nested_dicts(loader.get("dataset")):
        if "pipeline" not in dataset or dataset.get("backend_args"):  # not a local data set
            continue
        prefix = dataset.get("data_prefix")
        prefixes = prefix.values() if isinstance(prefix, dict) else [prefix]
        names = [dataset.get("ann_file"), *prefixes]
        for name in filter(None, names):
            path = os.path.join(dataset.get("data_root") or "", name)
            if "://" not in path and not os.path.exists(path):
                raise DataError(
                    f"The {split} data needs {path}, which does not exist. Put the data set there, "
                    "name its folder with --cfg-options data_root=DIR, or use your own: --data DIR."
                )


def require_samples(runner: Any, split: str) -> None:
    """Build a split's data set, and refuse an empty one, on which an endless sampler would hang."""
    try:
        count = len(getattr(runner, f"{split}_dataloader").dataset)
    except ValueError as error:
        if "at least one array" not in str(error):  # how mmengine fails to store no samples
            raise
        count = 0
    if count == 0:
        raise DataError(
            f"The {split} data in {runner.cfg.get('data_root') or runner.cfg.filename} has no "
            "usable image. Check that its files have the suffixes that the data set expects, and "
            "that the config's metainfo.classes are the annotations' class names."
        )
    require_one_order(runner.cfg, split)
    if split == "train" and runner.cfg.get("default_scope") == "mmdet":
        _require_objects(runner.train_dataloader.dataset, count)


def _require_objects(dataset: Any, count: int) -> None:
    """Without one, every box loss is 0 and every AP is -1, and the run would end as a success."""
    if not hasattr(dataset, "get_data_info"):
        return
    for objects in (dataset.get_data_info(index).get("instances") for index in range(count)):
        if objects is None or any(not each.get("ignore_flag") for each in objects):
            return
    raise DataError(
        "The train data has no object to learn from: each is a crowd, is marked to be ignored, or "
        "is of another class than metainfo.classes. CVAT marks every brush mask iscrowd; --data "
        "DIR reads those as objects."
    )


def require_batch_for_pooling(cfg: Config) -> None:
    """Pyramid pooling down to 1x1 leaves a batch norm one value per image."""
    head = cfg.model.get("decode_head")
    if not isinstance(head, dict) or head.get("type") not in ("UPerHead", "PSPHead"):
        return
    norm = (head.get("norm_cfg") or {}).get("type")
    is_shared = norm == "SyncBN" and shares_batch_norm(cfg)
    is_lone = cfg.train_dataloader.get("batch_size", 1) == 1 and not is_shared
    if is_lone and norm in ("BN", "SyncBN") and 1 in head.get("pool_scales", (1,)):
        raise ConfigError(
            f"{head['type']}'s batch norm cannot train on one image. Use a batch_size of 2 or "
            "more, or --cfg-options model.decode_head.norm_cfg.type=GN "
            "model.decode_head.norm_cfg.num_groups=16."
        )


def require_composing_constructor(cfg: Config) -> None:
    """mmengine's own constructor ignores the rules that it does not know."""
    settings = cfg.get("optim_wrapper") or {}
    given = [rule for rule in BACKBONE_RULES if rule in (settings.get("paramwise_cfg") or {})]
    if given and settings.get("constructor", _STOCK_CONSTRUCTOR) == _STOCK_CONSTRUCTOR:
        raise ConfigError(
            f"optim_wrapper.paramwise_cfg.{given[0]} would change nothing. Also set "
            "optim_wrapper.constructor=mmswin.ComposingConstructor."
        )


def require_widths(cfg: Config, model: nn.Module) -> None:
    """Refuse a neck or head that expects other channels than our backbone gives."""
    backbone, settings = getattr(model, "backbone", None), cfg.model.get("module", cfg.model)
    if isinstance(backbone, EquivariantViT) and "head" in settings:
        _require_features_for_head(backbone, settings)
    if not isinstance(backbone, Backbone):
        return
    given = list(backbone.out_channels)
    for name in ["neck"] if settings.get("neck") else ["decode_head", "auxiliary_head"]:
        part = settings.get(name)
        taken = part.get("in_channels") if isinstance(part, dict) else None
        if isinstance(taken, list | tuple) or (isinstance(taken, int) and name != "neck"):
            widths = sorted(taken) if isinstance(taken, list | tuple) else [taken]
            # A neck takes every output, and a head may choose among them.
            if widths != given and (name == "neck" or not set(widths) <= set(given)):
                raise ConfigError(
                    f"model.{name}.in_channels is {taken}, but the backbone gives {given}. "
                    "Change it to match the backbone's size and out_indices."
                )


def _require_features_for_head(vit: EquivariantViT, settings: dict[str, Any]) -> None:
    if vit.head is not None or (settings.get("neck") or {}).get("type") == "GlobalAveragePooling":
        raise ConfigError(
            "An EquivariantViT gives model.head one vector of features for each image. Set "
            "model.neck=None and model.backbone.num_classes=None."
        )
    taken = (settings["head"] or {}).get("in_channels", vit.out_channels)
    if taken != vit.out_channels and not settings.get("neck"):
        raise ConfigError(
            f"model.head.in_channels is {taken}, but the backbone gives {vit.out_channels} "
            f"invariant features. Set model.head.in_channels={vit.out_channels}."
        )


def require_class_counts(runner: Any) -> None:
    """Refuse heads with another number of classes than the data has."""
    metainfo = getattr(runner.train_dataloader.dataset, "metainfo", {})
    classes = metainfo.get("thing_classes") or metainfo.get("classes")
    heads = ["head", "roi_head.bbox_head", "roi_head.mask_head", "decode_head", "auxiliary_head"]
    model = unwrapped(runner.model)
    if not hasattr(model, "language_model"):  # GLIP's head counts words, not classes
        heads.append("bbox_head")
    for name, module in model.named_modules():
        count = getattr(module, "num_classes", None)
        if classes and count and name.rstrip(".0123456789") in heads:
            is_one_logit = count == 1 and len(classes) == 2 and name.startswith(("dec", "aux"))
            if count != len(classes) and not is_one_logit:
                raise ConfigError(
                    f"model.{name}.num_classes is {count}, but the training data has "
                    f"{len(classes)} classes. Set it in every head, or set the data set's "
                    "metainfo.classes."
                )
