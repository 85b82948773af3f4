"""Pointing a config's data sets and evaluators at the user's data."""

import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmswin.config import parts
from mmswin.config.adaptation import heads, recipe
from mmswin.data.colours import palette
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.lists import write_list
from mmswin.data.options import Layout, ReadOptions, Task
from mmswin.data.reading import OtherTaskError, read_dataset
from mmswin.data.shapes import Runs
from mmswin.errors import ArgumentError, ConfigError, DataError
from mmswin.settings import Settings, kind, nested_dicts
from mmswin.wording import counted, shown

_DATASETS = {
    Task.DETECTION: {"type": "CocoDataset", "data_prefix": {"img": ""}},
    Task.SEGMENTATION: {
        "type": "mmswin.ListedPairs",
        "data_prefix": {"img_path": "", "seg_map_path": ""},
    },
    Task.CLASSIFICATION: {"type": "BaseDataset", "data_prefix": {"img_path": ""}},
}
_METRICS = {
    Task.DETECTION: "CocoMetric",
    Task.SEGMENTATION: "IoUMetric",
    Task.CLASSIFICATION: "Accuracy",
}
# Steps of change detection, depth, video and proposals: in the toolboxes, and in Open-CD.
_SECOND_INPUT = re.compile(
    r"Load\w*(Multi|Pair|Depth|Proposals|Track|Frames)|MultiImg|ConcatCD|TransformBroadcaster"
)
_MASK_LOADER = "mmswin.LoadMaskAnnotations"


def read_for(cfg: Config, folder: Path, options: ReadOptions, **arguments: Any) -> Dataset:
    """The data, with the labels that the config's task learns from."""
    task = parts.TASKS.get(cfg.get("default_scope"))
    if task is None or "backbone" not in cfg.model:
        raise ConfigError(
            f"--data adapts a model with a backbone, whose default_scope is one of "
            f"{', '.join(parts.TASKS)}. {cfg.filename} is not one."
        )
    loads_stuff = any(step.get("with_seg") for step in parts.steps(cfg, "LoadAnnotations"))
    needs_stuff = loads_stuff and not _can_leave_out_stuff(cfg)
    if needs_stuff or parts.steps(cfg, "LoadPanopticAnnotations"):
        raise ConfigError(f"{cfg.filename} needs panoptic or stuff labels, which --data lacks.")
    _require_one_image(cfg)
    if Path(cfg.work_dir).resolve() == folder.expanduser().resolve():
        raise ArgumentError(
            "--work-dir is the data's folder, which stays as it is. Choose another."
        )
    try:
        return read_dataset(folder, options, task, **arguments)
    except OtherTaskError as error:
        raise DataError(
            f"{error} {Path(cfg.filename).stem} needs labels for {task.value}. For this data, "
            f"leave out CONFIG, or choose one such as {recipe.NAMES[error.found]}."
        ) from error


def _require_one_image(cfg: Config) -> None:
    for step in map(kind, nested_dicts(parts.all_pipelines(cfg))):
        if _SECOND_INPUT.search(step):
            channels = cfg.model.backbone.get("in_channels")
            takes = f", and its backbone takes {channels} channels" if channels else ""
            raise ConfigError(
                f"{cfg.filename} needs 2 or more files for each sample: it has the step {step}"
                f"{takes}. --data gives 1 image. Stack a sample's images as the bands of one TIFF "
                "and choose an ordinary config, or point this one at the data without --data."
            )


def _can_leave_out_stuff(cfg: Config) -> bool:
    """HTC's semantic branch is optional, and may have been switched off already."""
    return "semantic_head" in (cfg.model.get("roi_head") or {})


def require_no_errors(dataset: Dataset, skip_bad: bool) -> None:
    findings = dataset.findings
    count = findings.count("error")
    if (count and not skip_bad) or not dataset.samples:
        remedy = "--skip-bad goes on without them" if dataset.samples else "no image is usable"
        raise DataError(
            "\n".join(
                [
                    f"{shown(dataset.root)} has {counted(count, 'error')}; {remedy}. "
                    "`mmswin check-data` gives the whole report.",
                    *(line.removeprefix("error: ") for line in findings.describe_problems("error")),
                ]
            )
        )
    if count:
        findings.decide(
            "Skipped", f"the files or objects of {counted(count, 'error')} (--skip-bad)"
        )


def complete_loaders(cfg: Config) -> None:
    """Give every split a loader of its own, which configs share or leave out."""
    for split, other in (("val", "test"), ("test", "val")):
        for part in ("dataloader", "evaluator", "cfg"):
            given = cfg.get(f"{split}_{part}")
            stand_in = {} if part == "cfg" else cfg.get(f"{other}_{part}")
            cfg[f"{split}_{part}"] = copy.deepcopy(stand_in if given is None else given)
    if not cfg.test_dataloader:
        raise ConfigError(f"{cfg.filename} has no val_dataloader or test_dataloader to adapt.")
    for _, loader in parts.loaders(cfg):
        for each in nested_dicts(loader):
            if "datasets" in each:
                each["datasets"] = each["datasets"][:1]


def set_sources(
    cfg: Config, dataset: Dataset, splits: Mapping[str, tuple[str, Sequence[Sample]]]
) -> None:
    """``splits`` gives, for each of the config's, the name and samples of one of the data's."""
    named = dict(splits.values())
    files = {name: write_list(dataset, named[name], name, Path(cfg.work_dir)) for name in named}
    cfg.data_root = str(dataset.root)
    cfg.metainfo = {"classes": tuple(dataset.classes)}
    if dataset.task != Task.CLASSIFICATION:
        cfg.metainfo["palette"] = palette(dataset)
    for split, (name, _) in splits.items():
        settings = parts.innermost_dataset(cfg[f"{split}_dataloader"])
        pipeline = settings["pipeline"]
        settings.clear()
        settings.update(
            **_DATASETS[dataset.task],
            data_root=cfg.data_root,
            ann_file=str(files[name]),
            metainfo=cfg.metainfo,
            pipeline=pipeline,
            **({} if split == "train" else {"test_mode": True}),
        )
        if dataset.coding and dataset.layout != Layout.MASKS:  # painted, so without files
            settings["data_prefix"] = {"img_path": ""}
        if split != "train":
            cfg[f"{split}_evaluator"] = _evaluator(cfg, split, dataset, files[name])
    _set_label_loading(cfg, dataset)


def _evaluator(cfg: Config, split: str, dataset: Dataset, file: Path) -> Settings:
    """The config's own if it is of the usual kind, which keeps settings such as classwise."""
    metric = _METRICS[dataset.task]
    own = (each for each in nested_dicts(cfg[f"{split}_evaluator"]) if kind(each) == metric)
    evaluator = dict(next(own, {"type": metric}))
    for key in ("format_only", "backend_args", "ignore_index"):
        evaluator.pop(key, None)
    if dataset.task == Task.DETECTION:
        has_boxes = "bbox" in evaluator.get("metric", "bbox")
        has_masks = heads.draws_masks(cfg) and dataset.has_instance_masks()
        kinds = ["bbox"] * (has_boxes or not has_masks) + ["segm"] * has_masks
        evaluator.update(ann_file=str(file), metric=kinds)
    elif dataset.task == Task.CLASSIFICATION:
        evaluator["topk"] = heads.fitting_topk(evaluator.get("topk", 1), len(dataset.classes))
    return evaluator


def _set_label_loading(cfg: Config, dataset: Dataset) -> None:
    objects = (each for sample in dataset.samples for each in sample.instances)
    has_runs = any(isinstance(each.outline, Runs) and not each.is_crowd for each in objects)
    for step in parts.steps(cfg, "LoadAnnotations", "LoadMaskAnnotations"):
        if coding := dataset.coding:
            step.clear()
            step.update(type=_MASK_LOADER, values=list(coding.values), ignored=list(coding.ignored))
            step.update({"nearest": True} if coding.nearest else {})
        elif not heads.draws_masks(cfg):
            step.pop("with_mask", None)
        elif has_runs:
            step.pop("poly2mask", None)  # without which mmdet silently ignores these objects


def name_pipelines(cfg: Config) -> None:
    """Make the variables at the top of the file those that the data sets use."""
    for split, loader in parts.loaders(cfg):
        if split != "val":
            cfg[f"{split}_pipeline"] = parts.innermost_dataset(loader)["pipeline"]
    for stale in ("dataset", "dataset_type", "pipeline", "val_pipeline"):
        cfg.pop(stale, None)
