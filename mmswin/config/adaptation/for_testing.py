"""``test --data``: the model stays as it was trained, and the data is read in its terms."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from mmswin.checkpoint.read import read_checkpoint, require_checkpoint
from mmswin.config import overrides, parts
from mmswin.config.adaptation import heads, inputs, mismatch, sizes, sources
from mmswin.config.adaptation.options import Split
from mmswin.data import imagenet, levels
from mmswin.data.bands import BandReader
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.files import list_files
from mmswin.data.findings import Findings
from mmswin.data.layouts.mask_classes import Clues
from mmswin.data.names import class_name
from mmswin.data.options import ReadOptions, Task
from mmswin.data.reading import require_bands
from mmswin.data.splitting import complete_split
from mmswin.errors import ArgumentError, DataError, as_config_error
from mmswin.settings import read_settings
from mmswin.wording import counted, listed, shown


def adapt(
    cfg: Config,
    checkpoint: str,
    folder: Path,
    reading: ReadOptions,
    split: str | None,
    cfg_options: Mapping[str, Any],
    skip_bad: bool = False,
) -> Findings:
    """Change ``cfg`` in place, and write the list of test images."""
    require_checkpoint(checkpoint)
    meta = read_checkpoint(checkpoint).meta
    saved = read_settings(meta.get("cfg"))
    mismatch.warn_of_other_backbone(cfg, checkpoint, meta)
    with (
        overrides.around_adapting(cfg, cfg_options),
        as_config_error(f"Cannot adapt {cfg.filename}"),
    ):
        sources.complete_loaders(cfg)
        classes = _model_classes(cfg, meta)
        is_ours = parts.RECORD in saved and saved.get("default_scope") == cfg.get("default_scope")
        trained = saved if is_ours else cfg
        if is_ours and parts.RECORD not in cfg:
            _repeat_adaptation(cfg, saved, len(classes))
        elif is_ours:
            mismatch.require_trained_inputs(cfg, checkpoint, meta)
        else:
            heads.set_class_count(cfg, len(classes))

        is_known = _is_training_data(folder, trained)
        reading = _with_training_flags(reading, trained, is_known)
        dataset = sources.read_for(
            cfg, folder, reading, known=_clues(trained, classes), split=False
        )
        _fit_reader(cfg, dataset)
        sources.require_no_errors(dataset, skip_bad)
        if is_known or reading.asks_for_split():
            complete_split(dataset, reading)
        elif parts.RECORD in trained:
            dataset.findings.decide("Data", "not the images of the training run")
        if dataset.task == Task.CLASSIFICATION and all(map(imagenet.is_id, dataset.classes)):
            classes = list(imagenet.as_ids(classes))
        _use_model_classes(dataset, classes)
        if dataset.task == Task.CLASSIFICATION:
            sizes.give_one_size(cfg, dataset)
        held_out = _test_digest(trained)
        sources.set_sources(cfg, dataset, {"test": _choose_split(dataset, split)})
        if is_known and not split and _test_digest(cfg) != held_out:
            dataset.findings.decide(
                "Caution",
                "the data or its split has changed since training, so images that were trained on "
                "may be among these. The run's own config, without --data, has its split",
            )
    return dataset.findings


def _is_training_data(folder: Path, trained: Any) -> bool:
    if not (record := trained.get(parts.RECORD)):
        return False
    is_same_place = folder.expanduser().resolve() == Path(trained.get("data_root") or "").resolve()
    return is_same_place or list_files(folder).fingerprint() == record.get("fingerprint")


def _with_training_flags(reading: ReadOptions, trained: Any, is_known: bool) -> ReadOptions:
    """The training data is read as it was then. Of other data, the same bands are taken."""
    flags = (trained.get(parts.RECORD) or {}).get("flags", {})
    names = [field.name for field in fields(ReadOptions)] if is_known else ["bands"]
    return ReadOptions(**{name: flags[name] for name in names if name in flags} | reading.given())


def _test_digest(cfg: Any) -> str:
    """That of the test list's content, with which its name ends."""
    file = parts.innermost_dataset(cfg["test_dataloader"]).get("ann_file") or ""
    return file.rpartition("-")[2]


def _model_classes(cfg: Config, meta: Mapping[str, Any]) -> list[str]:
    """The checkpoint knows best. Released ones may leave it to the config's data set."""
    names = (meta.get("dataset_meta") or {}).get("classes") or meta.get("CLASSES")
    if not names:
        settings = parts.innermost_dataset(cfg.test_dataloader)
        with DATASETS.switch_scope_and_registry(cfg.get("default_scope")) as registry:
            kind = registry.get(settings["type"])
        is_22k = kind is imagenet.ImageNet22K
        built_in = {"classes": imagenet.ids_22k()} if is_22k else getattr(kind, "METAINFO", {})
        names = (settings.get("metainfo") or built_in).get("classes")
    if not names:
        raise ArgumentError(
            "Neither the checkpoint nor the config names the model's classes. Give them with "
            "--cfg-options 'test_dataloader.dataset.metainfo.classes=[cat,dog]'."
        )
    return [class_name(name) for name in names]


def _repeat_adaptation(cfg: Config, saved: Mapping[str, Any], count: int) -> None:
    """Only numbers are taken from the checkpoint: a type in its config could name any function."""
    heads.set_class_count(cfg, count)
    if heads.semantic_branch(cfg) and not heads.semantic_branch(saved):
        heads.remove_semantic_branch(cfg)
    if heads.draws_masks(cfg) and not heads.draws_masks(saved):
        heads.remove_mask_head(cfg)
    if heads.group_counts(saved) and not heads.batch_norms(saved):
        heads.use_group_norm(cfg)
    if (factor := saved[parts.RECORD].get("zoom", 1)) != 1:
        sizes.zoom(cfg, factor)
    trained = inputs.inputs_of(saved)
    own = inputs.inputs_of(cfg)
    inputs.set_inputs(cfg, inputs.Inputs(trained.reader) if trained[1:] == own[1:] else trained)


def _clues(trained: Any, classes: Sequence[str]) -> Clues | None:
    """What each mask value meant in training."""
    for step in parts.steps(trained, "LoadMaskAnnotations"):
        pairs = zip(step["values"], classes, strict=True)
        legend = {value: name for value, name in pairs if value is not None}
        return Clues(legend, "the training run", list(step["ignored"]))
    return None


def _fit_reader(cfg: Config, dataset: Dataset) -> None:
    """Keep the model's channels and scale, and read files of any other kind onto them."""
    own = inputs.inputs_of(cfg).reader
    arguments = dict(own or {})
    if dataset.bands:
        takes = BandReader(**arguments).channels
        if len(dataset.bands) != takes:
            raise ArgumentError(f"--bands must name {takes}, as many as the model takes.")
        arguments["bands"] = dataset.bands
    require_bands(dataset, BandReader(**arguments))
    if "value_range" not in arguments and any(s.header.is_deep for s in dataset.samples):
        arguments["value_range"] = span = levels.full_scale(dataset, BandReader(**arguments))
        dataset.findings.decide("Input", "{:g} to {:g} scaled to 0-255".format(*span))
    if own or not inputs.stock_loader_reads(dataset):
        inputs.set_inputs(cfg, inputs.Inputs(arguments or {"channels": 3}))
    elif cfg.default_scope == "mmpretrain":
        inputs.set_inputs(cfg, inputs.Inputs(None))  # CIFAR's pipelines have no loader


def _use_model_classes(dataset: Dataset, classes: list[str]) -> None:
    findings, own = dataset.findings, dataset.classes
    if dataset.coding and len(own) == len(classes) and set(own) != set(classes):
        are_numbers = own == [str(value) for value in dataset.coding.values]
        if are_numbers or 2 * sum(map(str.__eq__, own, classes)) > len(own):
            dataset.classes = own = classes
            findings.decide("Names", "the mask values are the model's classes, in their order")
    if len(set(classes)) < len(classes) or set(classes).isdisjoint(own):
        raise DataError(
            f"The model's classes are {listed(classes)}, and those of {shown(dataset.root)} are "
            f"{listed(own)}. They are matched by name, so each needs its own, and the same in both."
            + " Name the mask values with --classes."
            * bool(dataset.coding)
        )
    story = f"the model's {len(classes):,}, matched by name"
    if unknown := [name for name in own if name not in classes]:
        story += f"; it does not know {listed(unknown)}, whose labels are left out"
    findings.decide("Classes", story)
    dataset.use_classes(classes)


def _choose_split(dataset: Dataset, wanted: str | None) -> tuple[str, list[Sample]]:
    present = [name for name in ("test", "val", "train") if dataset.split(name)]
    name = wanted or next((each for each in present if each != "train"), Split.ALL.value)
    samples = dataset.samples if name == Split.ALL else dataset.split(name)
    if not samples:
        raise ArgumentError(f"The data has no {name} images. Use --split {[*present, 'all'][0]}.")
    which = "all" if name == Split.ALL else f"the {name} split's"
    dataset.findings.decide("Testing", f"{which} {counted(len(samples), 'image')} (--split)")
    return name, samples
