"""``test --data``: the model stays as it was trained, and the data is read in its terms."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmswin.config import overrides, parts
from mmswin.config.adaptation import capacity, inputs, sizes, sources
from mmswin.config.adaptation.mismatch import loosely
from mmswin.config.adaptation.trained_on import TrainingRun
from mmswin.data import imagenet
from mmswin.data.bands import AUTO, BandReader
from mmswin.data.dataset import Dataset
from mmswin.data.findings import Findings
from mmswin.data.layouts.mask_classes import Clues
from mmswin.data.names import class_name, is_background
from mmswin.data.options import Layout, ReadOptions, Task
from mmswin.data.reading import require_bands
from mmswin.errors import ArgumentError, DataError, as_config_error
from mmswin.wording import listed, shown

_NUMBERED = (Layout.MASKS, Layout.INSTANCES, Layout.YOLO)  # whose labels hold no names


def adapt(
    cfg: Config,
    classes: Sequence[str],
    run: TrainingRun,
    folder: Path,
    reading: ReadOptions,
    split: str | None,
    cfg_options: Mapping[str, Any],
    skip_bad: bool = False,
) -> Findings:
    """Change ``cfg`` in place, and write the list of test images. ``classes`` are the model's."""
    classes = [class_name(name) for name in classes]
    # The model and its pipeline have had their options. Those of the data are about to be lost.
    options = {
        key: value
        for key, value in cfg_options.items()
        if not key.startswith("model") and "pipeline" not in key
    }
    with overrides.around_adapting(cfg, options), as_config_error(f"Cannot adapt {cfg.filename}"):
        sources.complete_loaders(cfg)
        run = run.with_digests(folder)
        reading = run.reading_for(folder, reading)
        known = _mask_values(run.settings if parts.RECORD in run.settings else cfg, classes)
        dataset = sources.read_for(cfg, folder, reading, known=known, split=False)
        _fit_reader(cfg, dataset)
        sources.require_no_errors(dataset, skip_bad)
        if dataset.task == Task.CLASSIFICATION and all(map(imagenet.is_id, dataset.classes)):
            classes = list(imagenet.as_ids(classes))
        _name_numbered_values(dataset, classes, _first_value(cfg))
        _use_model_classes(dataset, classes)
        if dataset.task == Task.CLASSIFICATION:
            sizes.give_one_size(cfg, dataset)
        name, samples = run.choose(dataset, reading, split)
        sources.set_sources(cfg, dataset, {"test": (name, samples)})
        capacity.fit(cfg, dataset, samples, cfg_options, is_trained=True)
    return dataset.findings


def _mask_values(trained: Any, classes: Sequence[str]) -> Clues | None:
    """What each mask value meant in training."""
    for step in parts.steps(trained, "LoadMaskAnnotations"):
        pairs = zip(step["values"], classes, strict=True)
        legend = {value: name for value, name in pairs if value is not None}
        return Clues(legend, "the training run", list(step["ignored"]) or None)
    return None


def _first_value(cfg: Config) -> int:
    """The mask value of label 0 in mmseg's own data sets."""
    steps = parts.steps(cfg, "LoadAnnotations")
    return int(
        parts.dataset_metainfo(cfg).get("reduce_zero_label")
        or any(step.get("reduce_zero_label") for step in steps)
    )


def _name_numbered_values(dataset: Dataset, classes: list[str], first: int) -> None:
    """Masks that name nothing are taken to be numbered as those that the model learned from."""
    values = dataset.coding.values if dataset.coding else []
    if dataset.classes == [str(value) for value in values] and set(classes).isdisjoint(
        dataset.classes
    ):
        by_value = dict(enumerate(classes, start=first))
        if all(value in by_value for value in values):
            _rename(dataset, [by_value[value] for value in values])  # type: ignore[index]
            story = f"the mask values count the model's classes from {first}, as in its config"
            dataset.findings.decide("Names", story)


def _rename(dataset: Dataset, names: list[str]) -> None:
    renamed = dict(zip(dataset.classes, names, strict=True))
    dataset.classes = names
    dataset.category_ids = {
        renamed.get(name, name): id for name, id in dataset.category_ids.items()
    }
    for sample in dataset.samples:
        sample.label = sample.label and renamed[sample.label]
        for instance in sample.instances:
            instance.name = renamed[instance.name]


def _fit_reader(cfg: Config, dataset: Dataset) -> None:
    """Keep the model's channels and scale, and read files of any other kind onto them."""
    arguments = dict(inputs.inputs_of(cfg).reader or {})
    if dataset.bands:
        takes = BandReader(**arguments).channels
        if len(dataset.bands) != takes:
            raise ArgumentError(f"--bands must name {takes}, as many as the model takes.")
        arguments["bands"] = dataset.bands
    if not arguments and parts.reads_files(cfg):  # the model learned from this reader's pixels
        return
    reader = BandReader(**(arguments or {"value_range": AUTO}))
    require_bands(dataset, reader)
    if reader.is_auto and any(sample.header.is_deep for sample in dataset.samples):
        dataset.findings.decide(
            "Input", "each deep image's own full scale becomes 0-255, unless --value-range says"
        )
    inputs.set_inputs(cfg, inputs.Inputs(arguments or {"value_range": AUTO}))


def _use_model_classes(dataset: Dataset, classes: list[str]) -> None:
    """By name alone. Spellings such as ``Traffic_Light`` count if they leave no doubt."""
    alike = {loosely(name): name for name in classes}
    names = [
        name if name in classes else alike.get(loosely(name), name) for name in dataset.classes
    ]
    if len(alike) == len(classes) and len(set(names)) == len(names) and names != dataset.classes:
        _rename(dataset, names)
    own, things = (
        dataset.classes,
        {name for name in classes if not is_background(name)} or {*classes},
    )
    if any(classes.count(name) > 1 for name in own) or things.isdisjoint(own):
        raise DataError(
            f"The model's classes are {listed(classes)}, and those of {shown(dataset.root)} are "
            f"{listed(own)}. They are matched by name, so each needs its own, and the same in both."
            + " Name the data's with --classes."
            * (dataset.layout in _NUMBERED)
        )
    story = f"the model's {len(classes):,}, matched by name"
    if unknown := [name for name in own if name not in classes]:
        story += f"; it does not know {listed(unknown)}, whose labels are left out"
    dataset.findings.decide("Classes", story)
    dataset.use_classes(classes)
