"""What a benchmark run measures. Imports no torch, so that a bad option fails at once."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mmswin.errors import ArgumentError, require_choice

DTYPES = ("float32", "bfloat16", "float16")
# The stride of the last stage. Detectors pad to it, and the peers differ in how they round.
_SIZE_STEP = 32


class Workload(NamedTuple):
    """One call of a model."""

    batch: int
    height: int
    width: int
    training: bool = False
    config: str | None = None  # of a whole model around the backbone
    is_multiscale: bool = False  # whether each call has another size
    toolbox: str = "mmdet"  # whose own model the runtimes get

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.batch, 3, self.height, self.width

    def enlarged(self, area: float) -> "Workload":
        """With about ``area`` times the pixels."""
        height, width = (
            round(side * area**0.5 / _SIZE_STEP) * _SIZE_STEP for side in (self.height, self.width)
        )
        return self._replace(height=height, width=width)

    def scales(self) -> list["Workload"]:
        """Ten smaller ones: for 800x1216, the other heights of COCO's multi-scale recipe."""

        def part(side: int, share: float) -> int:
            return max(round(side * share / _SIZE_STEP), 1) * _SIZE_STEP

        shares = [(15 + 3 * turn % 10) / 25 for turn in range(10)]  # large and small ones mixed
        return [
            self._replace(height=part(self.height, s), width=part(self.width, s)) for s in shares
        ]


class Part(NamedTuple):
    """One table of the report."""

    title: str
    workload: Workload
    growth: int | None = None  # compare each contender with itself at this many times the area
    methods: tuple[str, ...] = ()  # compare these attention methods, on our back ends alone
    is_series: bool = False  # and do so on images that grow to the workload's size

    @property
    def toolbox(self) -> str | None:
        """Of a whole model, whose peers are then all this toolbox's own."""
        return self.workload.toolbox if self.workload.config else None


_UPERNET = Workload(1, 512, 512, config="upernet_swin-t_160k_ade20k-512x512", toolbox="mmseg")

PARTS = {
    "inference": Part("Backbone inference", Workload(1, 800, 1216)),
    "training": Part("Backbone training step", Workload(2, 512, 512, training=True)),
    "multiscale": Part(
        "Backbone training step, each at a new size below",
        Workload(2, 800, 1216, training=True, is_multiscale=True),
    ),
    "small": Part("Backbone inference on a small image", Workload(1, 224, 224)),
    "scaling": Part("Backbone inference at ten times the area", Workload(1, 800, 1216), growth=10),
    "cascade": Part(
        "Whole Cascade Mask R-CNN, inference",
        Workload(1, 800, 1216, config="cascade-mask-rcnn_swin-t_fpn_3x_coco"),
    ),
    "upernet": Part("Whole UperNet, inference", _UPERNET),
    "upernet-training": Part(
        "Whole UperNet, training step", _UPERNET._replace(batch=2, training=True)
    ),
    "attention": Part(
        "Attention methods",
        Workload(1, 224, 224),
        methods=("naive", "sliding", "performer", "unshifted", "padded", "cyclic"),
    ),
    "growth": Part(
        "Growth of the first stage's attention",
        Workload(1, 448, 448),
        methods=("cyclic", "performer", "global"),
        is_series=True,
    ),
}
DEFAULT_PARTS = ("inference", "training")


@dataclass(frozen=True)
class Plan:
    """The options of a run. The model is Swin-T unless its sizes are given."""

    parts: Sequence[str] = DEFAULT_PARTS
    contenders: Sequence[str] | None = None  # None leaves the choice to each part
    device: str = "cpu"
    dtype: str = "float32"
    threads: int | None = None
    repeats: int = 3
    size: tuple[int, int] | None = None
    batch: int | None = None
    min_seconds: float = 0.5  # each process times calls until they add up to this
    embed_dims: int = 96
    depths: tuple[int, ...] = (2, 2, 6, 2)
    num_heads: tuple[int, ...] = (3, 6, 12, 24)

    def __post_init__(self) -> None:
        for option, names in (("--parts", self.parts), ("--contenders", self.contenders)):
            if names is not None and not names:
                raise ArgumentError(f"{option} names nothing. Leave it out for the default.")
        for part in self.parts:
            require_choice("--parts", part, [*PARTS, "all"])
        require_choice("--dtype", self.dtype, DTYPES)
        if not re.fullmatch(r"cpu|cuda(:\d+)?", self.device):
            raise ArgumentError(f"--device takes cpu, cuda or cuda:N; got {self.device!r}.")
        for name in ("threads", "repeats", "batch"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise ArgumentError(f"--{name} must be at least 1; got {count}.")
        if self.size is not None and any(side < 1 or side % _SIZE_STEP for side in self.size):
            raise ArgumentError(
                f"--size needs multiples of {_SIZE_STEP}, such as 800x1216, because the peers "
                f"round other sizes differently; got {self.size[0]}x{self.size[1]}."
            )

    @property
    def counts_cpu_time(self) -> bool:
        """One thread's CPU time leaves out other programs. Windows counts it too coarsely."""
        return (self.device, self.threads) == ("cpu", 1) and sys.platform != "win32"

    def chosen_parts(self) -> dict[str, Part]:
        """The parts to run, with ``size`` and ``batch`` applied."""
        chosen = {}
        for name in PARTS if "all" in self.parts else self.parts:
            workload = PARTS[name].workload
            height, width = self.size or (workload.height, workload.width)
            workload = workload._replace(
                batch=self.batch or workload.batch, height=height, width=width
            )
            chosen[name] = PARTS[name]._replace(workload=workload)
        return chosen


def parse_names(text: str) -> list[str]:
    """A comma-separated list, without repeats."""
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def parse_size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)(?:x(\d+))?", text)):
        raise ArgumentError(f"--size takes HEIGHTxWIDTH, such as 800x1216; got {text!r}.")
    return int(found[1]), int(found[2] or found[1])
