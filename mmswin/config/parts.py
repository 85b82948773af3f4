"""Finding the parts of a config that depend on its data, in any toolbox's layout."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mmswin.settings import Settings, kind, nested_dicts

SPLITS = ("train", "val", "test")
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
    """Those that start from a file."""
    pipelines = [innermost_dataset(loader)["pipeline"] for _, loader in loaders(cfg)]
    return pipelines + ([cfg["tta_pipeline"]] if cfg.get("tta_pipeline") else [])


def all_pipelines(cfg: Any) -> list[Any]:
    """Those of wrappers and of hooks that switch pipelines, too."""
    holders = nested_dicts([[loader for _, loader in loaders(cfg)], cfg.get("custom_hooks")])
    pipelines = [each[key] for each in holders for key in each if str(key).endswith("pipeline")]
    return [*pipelines, cfg.get("tta_pipeline") or []]


def steps(cfg: Any, *kinds: str) -> list[Settings]:
    """Every transform of these kinds, however deeply it is wrapped."""
    return [step for step in nested_dicts(all_pipelines(cfg)) if kind(step) in kinds]


def remove_steps(pipeline: Any, is_unwanted: Callable[[Settings], bool]) -> list[str]:
    """Remove transforms at any depth, and name them."""
    removed = []
    if isinstance(pipeline, list):
        for step in list(pipeline):
            if isinstance(step, dict) and is_unwanted(step):
                pipeline.remove(step)
                removed.append(kind(step))
    for part in pipeline.values() if isinstance(pipeline, dict) else pipeline:
        if isinstance(part, dict | list | tuple):
            removed += remove_steps(part, is_unwanted)
    return removed


def preprocessor(cfg: Any) -> Settings | None:
    """mmpretrain's stands beside the model, and the model's own wins."""
    return cfg["model"].get("data_preprocessor") or cfg.get("data_preprocessor")
