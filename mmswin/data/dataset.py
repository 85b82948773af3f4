"""A data set after reading: the same structure for every layout."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mmswin.data.findings import Findings
from mmswin.data.images import Header
from mmswin.data.masks import MaskCoding
from mmswin.data.options import Layout, Task
from mmswin.data.shapes import Box, Outline


@dataclass(slots=True)
class Instance:
    """One object, in the pixels of its upright image."""

    name: str
    box: Box
    area: float
    outline: Outline | None
    is_crowd: bool = False  # or difficult: neither learned nor scored


@dataclass(slots=True)
class Sample:
    """One image. Paths are relative to the data set's folder, with forward slashes."""

    file: str
    header: Header
    split: str
    id: object = None  # in the user's JSON
    instances: Sequence[Instance] = ()
    label: str | None = None  # the class of the whole image
    mask: str | None = None
    label_orientation: int = 1  # the EXIF turn that brings the labels onto the upright image
    mask_pixels: Mapping[str, int] = field(default_factory=dict)
    has_gaps: bool = False  # pixels without data

    def amounts(self) -> Mapping[str, int]:
        """By class name: the objects, the mask's pixels, or 1 for the image's own class."""
        if self.label is not None:
            return {self.label: 1}
        return self.mask_pixels or Counter(instance.name for instance in self.instances)


@dataclass
class Dataset:
    """Samples name their classes, so that only ``classes`` decides the order of labels."""

    root: Path
    layout: Layout
    classes: list[str]
    samples: list[Sample]
    findings: Findings
    category_ids: Mapping[str, object] = field(default_factory=dict)  # in the user's JSON
    coding: MaskCoding | None = None
    channels: int = 3
    bands: list[int] | None = None  # if the user chose some

    @property
    def task(self) -> Task:
        """Outlines that have been given mask values teach a segmentor."""
        return Task.SEGMENTATION if self.coding else self.layout.task

    def split(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def teaches(self, sample: Sample) -> bool:
        """Whether it has a label that counts. mmdet passes over crowds, and boxes under a pixel."""
        if self.task != Task.DETECTION:
            return bool(sample.amounts())
        return any(not each.is_crowd and min(each.box[2:]) >= 1 for each in sample.instances)

    def has_instance_masks(self) -> bool:
        """Whether at least half of the objects have one."""
        masked = [bool(each.outline) for sample in self.samples for each in sample.instances]
        return 2 * sum(masked) >= len(masked) > 0

    def use_classes(self, names: Sequence[str]) -> None:
        """Put the labels in this order. Other classes are dropped, and new ones stay empty."""
        if self.coding is not None:
            value_of = dict(zip(self.classes, self.coding.values, strict=True))
            values = [value_of.pop(name, None) for name in names]
            ignored = [*self.coding.ignored, *(v for v in value_of.values() if v is not None)]
            self.coding = MaskCoding(values, ignored, self.coding.nearest)
        if dropped := set(self.classes) - set(names):
            self.samples = [sample for sample in self.samples if sample.label not in dropped]
            for sample in self.samples if self.coding is None else ():
                sample.instances = [each for each in sample.instances if each.name not in dropped]
        self.classes = list(names)
