"""``train --data``: from a recipe and a folder to a config for that folder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.dist import get_world_size

from mmswin.config import overrides, parts
from mmswin.config.adaptation import (
    capacity,
    heads,
    inputs,
    recipe,
    schedule,
    sizes,
    sources,
    tuning,
)
from mmswin.config.adaptation.options import AdaptOptions, Norm
from mmswin.config.text import ReadableConfig, saved_path, wrapped
from mmswin.config.total_batch import take_recipe_batch
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.files import list_files
from mmswin.data.findings import TOPIC_WIDTH, Findings
from mmswin.data.options import ReadOptions, Task
from mmswin.errors import ArgumentError, ConfigError, DataError, as_config_error
from mmswin.wording import counted, listed, shown


def adapt(
    cfg: ReadableConfig,
    folder: Path,
    reading: ReadOptions,
    options: AdaptOptions,
    cfg_options: Mapping[str, Any],
    skip_bad: bool = False,
) -> Findings:
    """Change ``cfg`` in place, and write its lists. ``cfg_options`` have the last word."""
    if not cfg.get("train_dataloader"):
        raise ConfigError(f"{cfg.filename} has no train_dataloader.")
    if saved_path(cfg).resolve() == Path(cfg.filename).resolve() and parts.RECORD not in cfg:
        raise ArgumentError(
            f"The new config would replace {cfg.filename}. Choose another --work-dir."
        )
    cfg_options = take_recipe_batch(cfg, cfg_options)
    written_for, fitting = schedule.Recipe.of(cfg), cfg.pop(recipe.KEY, None)
    record = cfg.get(parts.RECORD, {})
    with (
        overrides.around_adapting(cfg, cfg_options),
        as_config_error(f"Cannot adapt {cfg.filename}"),
    ):
        dataset = sources.read_for(cfg, folder, reading)
        sources.require_no_errors(dataset, skip_bad)
        findings = dataset.findings
        sources.complete_loaders(cfg)
        _fit_classes(cfg, dataset)
        _fit_masks(cfg, dataset, options)
        channels = inputs.inputs_of(cfg).channels
        if removed := inputs.set_inputs(cfg, inputs.decide_inputs(cfg, dataset, options)):
            findings.decide("Augmentation", f"no {listed(removed)}: made for 8-bit colour")
        if record.get("recipe") and channels != inputs.inputs_of(cfg).channels:
            options = replace(options, freeze=options.freeze or 0)  # as the recipe itself would
        if fitting:
            recipe.fit_sizes(cfg, dataset)
        if options.zoom:
            sizes.zoom(cfg, options.zoom)
        if dataset.task == Task.CLASSIFICATION:
            sizes.give_one_size(cfg, dataset)
        else:
            sizes.require_no_slivers(cfg, dataset)
            sizes.describe(cfg, dataset)
        tuning.apply(cfg, options, findings, is_recipe=bool(fitting))
        if fitting:
            recipe.fit_large_images(cfg, dataset)
        _point_at_splits(cfg, dataset)
        capacity.fit(cfg, dataset, dataset.samples, cfg_options, is_trained=False)
        samples = _filter_empty_images(cfg, dataset, options)
        if fitting:
            recipe.repeat_rare_classes(cfg, dataset, samples)
        if fitting and "train_cfg.max_iters" not in cfg_options:
            options = recipe.with_length(cfg, dataset, samples, options, fitting["effort"])
        schedule.fit_schedule(cfg, written_for, len(samples), options, cfg_options.keys(), findings)
        _fit_norm(cfg, options, findings)
    sources.name_pipelines(cfg)
    cfg[parts.RECORD] = {
        "fingerprint": list_files(folder).fingerprint(),
        "flags": reading.given(),
        "zoom": record.get("zoom", 1) * (options.zoom or 1),
    }
    # What a test needs to turn the recipe into this model again.
    changed = {"recipe": bool(fitting), "crop": options.crop, "head_width": options.head_width}
    cfg[parts.RECORD].update({k: v for k in changed if (v := changed[k] or record.get(k))})
    title = (
        f"{shown(Path(cfg.filename).stem)}, adapted by `mmswin train --data {shown(dataset.root)}`."
    )
    cfg.set_comment([title, "", *wrapped(findings.describe_decisions(), TOPIC_WIDTH)])
    return findings


def _fit_classes(cfg: ReadableConfig, dataset: Dataset) -> None:
    names, least = dataset.classes, 1 if dataset.task == Task.DETECTION else 2
    if len(names) < least or not any(map(dataset.teaches, dataset.split("train"))):
        raise DataError(
            f"{shown(dataset.root)} leaves too little to learn: its training images need labels of "
            f"at least {counted(least, 'class')}. `mmswin check-data` shows what it has."
            + " Crowds and difficult objects count only with --crowds train."
            * (least == 1)
        )
    heads.set_class_count(cfg, len(names))
    dataset.findings.decide(
        "Classes", f"{len(names):,} in every head: {listed(names, 10)} (--classes)"
    )


def _fit_masks(cfg: ReadableConfig, dataset: Dataset, options: AdaptOptions) -> None:
    if dataset.task != Task.DETECTION:
        if options.boxes_only is not None or options.keep_empty:
            raise ArgumentError("--boxes-only, --with-masks and --keep-empty are for detectors.")
        return
    if heads.semantic_branch(cfg):
        heads.remove_semantic_branch(cfg)
        dataset.findings.decide("Stuff", "no semantic branch, as --data reads no stuff maps")
    if not heads.draws_masks(cfg):
        if options.boxes_only is False:
            raise ArgumentError(f"--with-masks needs a mask head, and {cfg.filename} has none.")
        story = "boxes only, as the config has no mask head"
    elif options.boxes_only or (options.boxes_only is None and not dataset.has_instance_masks()):
        story = "boxes only, without the mask head"
        story += " and InstaBoost" * bool(parts.steps(cfg, "InstaBoost"))
        heads.remove_mask_head(cfg)
        story += "" if options.boxes_only else ", as most objects have no mask (--with-masks)"
    else:
        story = "boxes and masks (--boxes-only)"
    dataset.findings.decide("Model", story)


def _point_at_splits(cfg: ReadableConfig, dataset: Dataset) -> None:
    found = {name: samples for name in parts.SPLITS if (samples := dataset.split(name))}
    splits = {name: (name, samples) for name, samples in found.items()}
    splits["test"] = list(splits.values())[-1]
    if "val" not in found:
        cfg.val_dataloader = cfg.val_evaluator = cfg.val_cfg = None
    if list(found) == ["train"]:
        dataset.findings.decide("Testing", "on the training images, as there are no others")
    sources.set_sources(cfg, dataset, splits)


def _filter_empty_images(
    cfg: ReadableConfig, dataset: Dataset, options: AdaptOptions
) -> list[Sample]:
    """Returns the images that train."""
    samples = dataset.split("train")
    empty = sum(not sample.instances for sample in samples) if dataset.task == Task.DETECTION else 0
    if not empty:
        return samples
    settings = parts.innermost_dataset(cfg.train_dataloader)
    settings["filter_cfg"] = {"filter_empty_gt": not options.keep_empty}
    fate = "trains too" if options.keep_empty else "is left out of training (--keep-empty)"
    dataset.findings.decide("No objects", f"{counted(empty, 'image')}, and each {fate}")
    return [sample for sample in samples if sample.instances or options.keep_empty]


def _fit_norm(cfg: ReadableConfig, options: AdaptOptions, findings: Findings) -> None:
    norms = heads.batch_norms(cfg)
    is_shared = get_world_size() > 1 and all("Sync" in n["norm_cfg"]["type"] for n in norms)
    # A detector's heads normalise over hundreds of boxes, even of one image.
    is_lone = (
        cfg.train_dataloader.batch_size == 1 and not is_shared and cfg.default_scope != "mmdet"
    )
    if norms and (options.norm == Norm.GROUP or (is_lone and options.norm is None)):
        heads.use_group_norm(cfg)
        why = "" if options.norm else ", as batch norm cannot train on one image (--norm)"
        findings.decide("Norm", f"group norm in the heads{why}")
