"""Keeping the images that a model was trained on out of its test."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from mmswin.config import parts
from mmswin.config.adaptation.options import Split
from mmswin.data.dataset import Dataset, Sample
from mmswin.data.files import LISTS_FOLDER, list_files
from mmswin.data.options import ReadOptions
from mmswin.data.splitting import complete_split
from mmswin.data.training_images import TrainingImages, digests_of
from mmswin.errors import ArgumentError, DataError
from mmswin.wording import counted, shown

_SPLIT_FLAGS = ("val_fraction", "split_by", "split_seed")


def listed_files(
    settings: Any, work_dir: Path | None = None, root: Path | None = None
) -> list[str]:
    """The files in a generated config's training list; none if there is no such list."""
    if parts.RECORD not in settings or not settings.get("train_dataloader"):
        return []
    dataset = parts.innermost_dataset(settings["train_dataloader"])
    file = Path(dataset.get("ann_file") or "")
    file = work_dir / LISTS_FOLDER / file.name if work_dir else file
    if file.parent.name != LISTS_FOLDER or not file.is_file():
        return []
    content = json.loads(file.read_bytes())
    entries = content.get("images") or content.get("data_list") or []
    names = dict.fromkeys(entry.get("file_name") or entry["img_path"] for entry in entries)
    return [os.path.join(root or dataset.get("data_root") or "", name) for name in names]


@dataclass(frozen=True)
class TrainingRun:
    """What a checkpoint tells of the run that made it."""

    settings: Mapping[str, Any]  # of its config
    images: TrainingImages
    folder: Path | None = None  # where the checkpoint lies

    @property
    def flags(self) -> dict[str, Any]:
        """Those with which ``--data`` was read."""
        given = (self.settings.get(parts.RECORD) or {}).get("flags", {})
        return {each.name: given[each.name] for each in fields(ReadOptions) if each.name in given}

    def with_digests(self, data: Path) -> "TrainingRun":
        """A checkpoint of 0.1.0 has none, but its work folder lists its images."""
        for root in () if self.images.digests else (None, data.expanduser().absolute()):
            files = listed_files(self.settings, self.folder, root)
            if files and all(map(os.path.isfile, files)):
                digests = frozenset(
                    one for each in digests_of(files, False).values() for one in each
                )
                return replace(self, images=replace(self.images, count=len(files), digests=digests))
        return self

    def reading_for(self, data: Path, given: ReadOptions) -> ReadOptions:
        """The training data is read as it was then. Of other data, the same bands are taken."""
        flags = {name: value for name, value in self.flags.items() if name not in _SPLIT_FLAGS}
        if flags.keys() - {"bands"} and not self._was_trained_in(data):
            flags = {name: flags[name] for name in flags.keys() & {"bands"}}
        return ReadOptions(**flags | given.given())

    def choose(
        self, dataset: Dataset, reading: ReadOptions, wanted: str | None
    ) -> tuple[str, list[Sample]]:
        """The split to test on. Only ``train`` and ``all`` have images that were trained on."""
        if reading.asks_for_split():
            complete_split(dataset, reading)
        trained_on = self._trained_on(dataset)
        has_new_val = any(sample.file not in trained_on for sample in dataset.split("val"))
        splits_anew = not has_new_val or not self.flags.keys().isdisjoint(_SPLIT_FLAGS)
        for sample in dataset.samples if trained_on else ():
            if sample.file in trained_on:
                sample.split = "train"
            elif splits_anew and sample.split != "test":
                sample.split = "val"

        present = [name for name in ("test", "val", "train") if dataset.split(name)]
        name = wanted or next((each for each in present if each != "train"), Split.ALL.value)
        samples = dataset.samples if name == Split.ALL else dataset.split(name)
        if not samples:
            raise ArgumentError(
                f"The data has no {name} images. Use --split {[*present, 'all'][0]}."
            )
        included = sum(sample.file in trained_on for sample in samples)
        if included and not wanted:
            raise DataError(
                f"The model was trained on every image of {shown(dataset.root)}, so their score "
                "would say little. Test on other images, or ask for these with --split all."
            )
        which = "all" if name == Split.ALL else f"the {name} split's"
        dataset.findings.decide("Testing", f"{which} {counted(len(samples), 'image')} (--split)")
        if included:
            dataset.findings.decide(
                "Trained on", f"{included:,} of these, so the score is too high"
            )
        elif trained_on:
            story = f"{counted(len(trained_on), 'image')}, left out (--split all)"
            dataset.findings.decide("Trained on", story)
        return name, samples

    def _was_trained_in(self, data: Path) -> bool:
        listing = list_files(data)
        if not self.images.digests:
            record = self.settings.get(parts.RECORD) or {}
            return listing.fingerprint() == record.get("fingerprint")
        files = [os.path.join(listing.root, file) for file in listing.images]
        return 2 * len(self.images.among(files, decode=False)) >= self.images.count

    def _trained_on(self, dataset: Dataset) -> set[str]:
        if self.images.digests:
            paths = {os.path.join(dataset.root, each.file): each.file for each in dataset.samples}
            return {paths[path] for path in self.images.among(list(paths))}
        if parts.RECORD in self.settings and self._was_trained_in(dataset.root):
            complete_split(dataset, ReadOptions(**self.flags))  # which repeats the run's
            return {sample.file for sample in dataset.split("train")}
        if self.settings:
            story = "not recorded in this checkpoint, so no image is left out"
            dataset.findings.decide("Trained on", story)
        return set()
