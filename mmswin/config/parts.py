"""Finding the parts of a config that depend on its data, in any toolbox's layout."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mmengine.registry import DATASETS

from mmswin.data import imagenet
from mmswin.data.options import Task
from mmswin.settings import Settings, kind, nested, nested_dicts

SPLITS = ("train", "val", "test")
TASKS = {"mmdet": Task.DETECTION, "mmseg": Task.SEGMENTATION, "mmpretrain": Task.CLASSIFICATION}
RECORD = "adapted_to"  # the key by which a generated config knows its data


def innermost_dataset(loader: Mapping[str, Any]) -> Settings:
    """The data set that reads files, inside wrappers such as RepeatDataset."""
    dataset = loader["dataset"]
    while "dataset" in dataset or "datasets" in dataset:
        dataset = dataset.get("dataset") or dataset["datasets"][0]
    return dataset


def loaders(cfg: Any) -> Iterator[tuple[str, Settings]]:
    return (
        (split, cfg[f"{split}_dataloader"]) for split in SPLITS if cfg.get(f"{split}_dataloader")
    )


def loading_pipelines(cfg: Any) -> list[list[Settings]]:
    """The pipelines that start from a file."""
    pipelines = [innermost_dataset(loader)["pipeline"] for _, loader in loaders(cfg)]
    return pipelines + ([cfg["tta_pipeline"]] if cfg.get("tta_pipeline") else [])


def all_pipelines(cfg: Any) -> list[Any]:
    """Also the pipelines of data set wrappers, and of hooks that switch pipelines."""
    holders = nested_dicts([[loader for _, loader in loaders(cfg)], cfg.get("custom_hooks")])
    pipelines = [each[key] for each in holders for key in each if str(key).endswith("pipeline")]
    return [*pipelines, cfg.get("tta_pipeline") or []]


def steps(cfg: Any, *kinds: str) -> list[Settings]:
    """Every transform of these kinds, however deeply it is wrapped. A shared one comes once."""
    found = {id(step): step for step in nested_dicts(all_pipelines(cfg)) if kind(step) in kinds}
    return list(found.values())


def remove_steps(pipeline: Any, is_unwanted: Callable[[Settings], bool]) -> list[str]:
    """Remove transforms at any depth, and name them."""
    removed = []
    for transforms in (each for each in nested(pipeline) if isinstance(each, list)):
        for step in [step for step in transforms if isinstance(step, dict) and is_unwanted(step)]:
            transforms.remove(step)
            removed.append(kind(step))
    return removed


def preprocessor(cfg: Any) -> Settings | None:
    """The model's data preprocessor, or else the one that mmpretrain's configs put beside it."""
    return cfg["model"].get("data_preprocessor") or cfg.get("data_preprocessor")


def named_weights(model: Mapping[str, Any]) -> str | None:
    """What a model or its backbone starts from, in any toolbox's way of saying so."""
    holders = nested_dicts([model.get("init_cfg"), model.get("backbone")])
    named = (part.get("checkpoint") or part.get("pretrained") for part in holders)
    found = model.get("pretrained") or next(filter(None, named), None)
    return str(found) if found else None


def in_toolbox_terms(cfg: Any, normalisation: Mapping[str, Any]) -> Settings:
    """A ``mean``, ``std`` and ``bgr_to_rgb`` as this config's preprocessor takes them."""
    renamed = {"bgr_to_rgb": "to_rgb"} if cfg.get("default_scope") == "mmpretrain" else {}
    return {renamed.get(key, key): value for key, value in normalisation.items()}


def test_dataset(cfg: Any) -> Settings:
    """The outermost of the test split's data sets that has a pipeline; empty if none has."""
    return next(
        (each for each in nested_dicts(cfg.get("test_dataloader")) if "pipeline" in each), {}
    )


def test_pipeline(cfg: Any) -> list[Settings]:
    return test_dataset(cfg).get("pipeline", [])


def reads_files(cfg: Any) -> bool:
    """Data sets such as CIFAR hold their pixels, in an order of channels that only they know."""
    return any(word in kind(step) for step in test_pipeline(cfg)[:1] for word in ("Load", "Read"))


def dataset_metainfo(cfg: Any) -> Settings:
    """What the test data set says of its classes, without a look at any file."""
    if not test_dataset(cfg):
        return {}
    settings = innermost_dataset(cfg["test_dataloader"])
    with DATASETS.switch_scope_and_registry(cfg.get("default_scope")) as registry:
        built = settings["type"]
        built = registry.get(built) if isinstance(built, str) else built
    given = {key: settings[key] for key in ("classes", "reduce_zero_label") if key in settings}
    metainfo = {**getattr(built, "METAINFO", {}), **(settings.get("metainfo") or {}), **given}
    if built is imagenet.ImageNet22K:
        metainfo["classes"] = imagenet.ids_22k()
    if "reduce_zero_label" not in given and hasattr(built, "get_label_map"):  # mmseg's
        default = inspect.signature(built).parameters.get("reduce_zero_label")
        metainfo["reduce_zero_label"] = bool(default and default.default)
    return metainfo
