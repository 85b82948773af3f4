"""Which way to symmetry pays, from pretrained weights: the table of docs/aerial.md.

    python benchmarks/symmetry.py --eurosat EuroSAT_RGB --isbi ISBI/train --nwpu NWPU

Every run is `mmswin train --data` with its fine-tuning recipe. Finished runs are kept, so the same
command resumes. It uses one thread; start it several times to use more cores.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import Timeout
from records import Result, mean_and_deviation, recorded
from symmetry_sets import ISBI, NWPU, EuroSAT, Sample, turned

import mmswin
from mmswin.bench.machine import describe
from mmswin.bench.timing import time_in_turns

SETS: dict[str, Any] = {"eurosat": EuroSAT, "isbi": ISBI, "nwpu": NWPU}
TITLES = {"eurosat": "EuroSAT, top-1", "isbi": "ISBI, mIoU", "nwpu": "NWPU, box AP"}
# One block a stage: from scratch, a whole Swin-T learns next to nothing in a run this short.
STUDENT = {"arch": None, "depths": (1, 1, 1, 1), "embed_dims": 96, "num_heads": (3, 6, 12, 24)}
_IN_ONE_PROCESS = {
    f"{split}_dataloader.{key}": value
    for split in ("train", "val", "test")
    for key, value in (("num_workers", 0), ("persistent_workers", False))
}


class Arm(NamedTuple):
    title: str
    model: str  # arms that name the same one share its training
    tta: str | None = None


ARMS = {
    "plain": Arm("Plain", "plain"),
    "augmented": Arm("`--augment turns`", "augmented"),
    "canonical": Arm("and `--tta canonical`", "augmented", "canonical"),
    "averaged": Arm("or `--tta turns`", "augmented", "turns"),
    "lifted": Arm("Lifted to D4", "lifted"),
    "student": Arm("D4 student", "student"),
    "control": Arm("Ordinary student", "control"),
}


def model_options(data: str, model: str) -> dict[str, Any]:
    """What makes the recipe's Swin-T into this model."""
    if model in ("plain", "augmented"):
        return {}
    backbone: dict[str, Any] = {"type": "mmswin.EquivariantSwin", "group": "D4"}
    options: dict[str, Any] = {}
    first = 96  # the first map's channels
    if model == "control":  # of about the D4 student's cost, which on ISBI includes its head
        first = 128 if data == "isbi" else 64
        backbone = {"embed_dims": first, "num_heads": tuple(first // 32 << n for n in range(4))}
    elif data == "isbi":  # the heads are equivariant too, and take every orientation
        first *= 8 if model == "lifted" else 1
        options["model.type"] = "mmswin.EquivariantEncoderDecoder"
        options["model.decode_head.type"] = "mmswin.EquivariantUPerHead"
        options["model.decode_head.channels"] = 256 if model == "lifted" else 64
        options["test_dataloader.dataset.pipeline.0.to_float32"] = True
    elif data == "eurosat" or model == "lifted":
        backbone["output"] = "invariant"
        first //= 1 if model == "lifted" else 8
    if model == "lifted":
        backbone["lift"] = True
    else:  # at a rate of about 5e-4
        backbone = STUDENT | backbone
        options["optim_wrapper.paramwise_cfg.backbone_lr_mult"] = 0.25
        if data == "isbi":  # a student has seen no other size than its crops'
            options["model.test_cfg.mode"] = "slide"
    widths = [first << stage for stage in range(4)]
    if data != "eurosat":
        options[f"model.{'decode_head' if data == 'isbi' else 'neck'}.in_channels"] = widths
    elif model != "lifted":  # a batch norm before the classifier speeds up a student's start
        neck = {"type": "LinearNeck", "gap_dim": 2, "in_channels": widths[-1], "out_channels": 96}
        options |= {f"model.neck.{key}": value for key, value in neck.items()}
        options["model.head.in_channels"] = 96
    return options | {f"model.backbone.{key}": value for key, value in backbone.items()}


class Study:
    """One data set's runs, each under its own name in ``out``."""

    def __init__(self, name: str, root: Path, options: argparse.Namespace) -> None:
        self.name, self.data, self.out = name, SETS[name](root), options.out / name
        train, unlabelled, test = self.data.splits
        self.train = train[: options.train_images]
        self.unlabelled, self.test = unlabelled[: options.unlabelled], test[: options.test_images]
        self.flags = {"steps": options.steps, "crop": options.crop, "zoom": options.zoom}
        self.settings = {**self.flags, "images": [*map(len, (self.train, self.test))]}
        self.teaching = {"unlabelled": len(self.unlabelled), "student_steps": options.student_steps}

    def row(self, arm: Arm, seeds: Sequence[int]) -> list[str]:
        trainings = [self.trained(arm.model, seed) for seed in seeds]
        tests = [self.tested(arm, seed) for seed in seeds]
        return [
            arm.title,
            *(mean_and_deviation([each[key] for each in tests]) for key in ("upright", "turned")),
            f"{statistics.mean(each['training_seconds'] for each in trainings):.0f}",
            f"{1000 * statistics.mean(each['image_seconds'] for each in tests):.0f}",
        ]

    def trained(self, model: str, seed: int) -> Result:
        is_student, folder = model in ("student", "control"), self.out / f"{model}_{seed}"

        def run() -> Result:
            flags: dict[str, Any] = dict(self.flags)
            if is_student:
                self.trained("augmented", seed)
                flags |= {"weights": "none", "steps": self.teaching["student_steps"]}
                name = f"taught_{len(self.unlabelled)}_{seed}"
                data = self._folder(name, partial(self._taught, seed))
            else:
                data = self._folder("train", lambda: self.train)
            changes = {**model_options(self.name, model), "randomness.seed": seed}
            start = time.process_time()
            mmswin.train(
                data=data,
                work_dir=folder,
                overwrite=True,
                val_fraction=0,
                augment="turns" if model in ("augmented", "control") else None,
                cfg_options=_IN_ONE_PROCESS | changes,
                **flags,
            )
            return {"training_seconds": time.process_time() - start}

        settings = self.settings | (self.teaching if is_student else {})
        return recorded(self.out / f"{folder.name}.json", settings, run)

    def tested(self, arm: Arm, seed: int) -> Result:
        name = f"{arm.model}_{seed}"

        def run() -> Result:
            model, result = mmswin.load(self.out / name), {}
            for key, samples in (("upright", self.test), ("turned", turned(self.test))):
                data = self._folder(key, partial(list, samples))
                scores = model.test(data, split="all", tta=arm.tta, work_dir=self.out / "tests")
                # A detector that finds nothing gets no metrics.
                result[key] = self.data.factor * scores[self.data.metric] if scores else 0.0
            predict = partial(model.predict, self.test[0].file, tta=arm.tta)
            (seconds,) = time_in_turns([predict], warm_up=1, min_seconds=1, cpu_time=True)
            return result | {"image_seconds": statistics.median(seconds)}

        return recorded(self.out / f"{name}_{arm.tta or 'test'}.json", self.settings, run)

    def _taught(self, seed: int) -> list[Sample]:
        """The training images, and the unlabelled ones as the turn-averaged model labels them."""
        teacher = mmswin.load(self.out / f"augmented_{seed}")
        files = [each.file for each in self.unlabelled]
        results = teacher.stream(files, score_thr=0.5, tta="turns")
        return [*self.train, *map(Sample, files, map(self.data.label, results))]

    def _folder(self, name: str, samples: Callable[[], Sequence[Sample]]) -> Path:
        def write() -> Result:
            self.data.write(samples(), self.out / "sets" / name)
            return {}

        recorded(self.out / "sets" / f"{name}.json", self.settings, write)
        return self.out / "sets" / name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in SETS:
        parser.add_argument(f"--{name}", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/symmetry"))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--student-steps", type=int, default=1000)
    for flag, kind in (("--steps", int), ("--crop", int), ("--zoom", float)):
        parser.add_argument(flag, type=kind, help="as for mmswin train")
    for flag in ("--train-images", "--test-images", "--unlabelled"):
        parser.add_argument(flag, type=int, metavar="N", help="use only the first N")
    options = parser.parse_args()
    studies = [Study(name, root, options) for name in SETS if (root := getattr(options, name))]
    if not studies:
        parser.error(f"give the folder of at least one of {', '.join(SETS)}")
    torch.set_num_threads(1)

    wanted, rows = [(study, ARMS[arm]) for study in studies for arm in options.arms], {}
    for number, (study, arm) in [*enumerate(wanted)] * 2:  # again, for other processes' results
        with suppress(Timeout):
            rows[number] = [TITLES[study.name], *study.row(arm, range(options.seeds))]
    if len(rows) < len(wanted):
        print("Other processes are on the remaining runs. The last one will print the results.")
        return
    heading = ["Data", "Model", "Upright", "Turned", "Training, s", "An image, ms"]
    lines = [heading, ["---", "---", *4 * ["--:"]], *(rows[n] for n in sorted(rows))]
    print("", *(f"| {' | '.join(line)} |" for line in lines), sep="\n")
    print(f"\nSeeds: {options.seeds}. CPU time is on one thread of {describe('cpu')['processor']}")


if __name__ == "__main__":
    main()
