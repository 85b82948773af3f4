"""Kill `mmswin train` at random moments, resume it each time, and compare with an unbroken run.

    python benchmarks/kills.py [--kills 36] [--seed 0]

SIGKILL comes in turn during start-up, training or validation, and a save. After each one, every
checkpoint in the folder must load, and the next run must start from the newest that was recorded.
A run that reaches its end must have the unbroken run's weights, bit for bit. Needs POSIX.
"""

import argparse
import itertools
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch

import mmswin.compat
from mmswin.runs.catalog import find_config

EPOCHS, SCENES = 20, 8
MOMENTS = ("start-up", "training", "a save", "training")
CONFIG = """
_base_ = {base!r}
model = dict(backbone=dict(drop_path_rate=0.2))
train_dataloader = dict(batch_size=2, num_workers=1, sampler=dict(type="DefaultSampler"))
train_cfg = dict(_delete_=True, type="EpochBasedTrainLoop", max_epochs={epochs})
default_hooks = dict(checkpoint=dict(by_epoch=True, interval=1, max_keep_ckpts=1))
"""


class Run:
    """One start of the command, in a process group of its own."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.folder, self._log = folder, root / "console.txt"
        command = ["-um", "mmswin", "train", root / "kills.py", "--resume", "--work-dir", folder]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *map(str, command), "--cfg-options", f"data_root={root}"],
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def console(self) -> str:
        return self._log.read_text()

    def wait_for_training(self) -> None:
        while self.process.poll() is None and "Checkpoints will be saved" not in self.console:
            time.sleep(0.02)

    def wait_for_save(self) -> None:
        while self.process.poll() is None and not self.is_saving():
            time.sleep(0.0005)

    def is_saving(self) -> bool:
        return any(self.folder.glob(".*.pth.partial"))

    def kill_after(self, seconds: float | None) -> bool:
        """False if the run ends first."""
        try:
            status = self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            status = self.process.wait()
        require(status in (0, -signal.SIGKILL), f"The run failed:\n{self.console}")
        return status != 0


def require(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {problem}")


def load(file: Path) -> dict[str, Any]:
    return torch.load(file, weights_only=False)


def recorded_step(folder: Path) -> int:
    for file in folder.glob("*.pth"):
        load(file)
    pointer = folder / "last_checkpoint"
    return load(Path(pointer.read_text()))["meta"]["iter"] if pointer.exists() else 0


def main(root: Path, wanted: int, rng: random.Random) -> None:
    from mmswin.cli.scenes import write_scenes

    write_scenes(root, "train", SCENES, seed=0)
    write_scenes(root, "val", 2, seed=1)
    base = str(find_config("upernet_swin-micro_shapes"))
    (root / "kills.py").write_text(CONFIG.format(base=base, epochs=EPOCHS))

    started, unbroken = time.monotonic(), Run(root, root / "unbroken")
    unbroken.wait_for_training()
    start_up = time.monotonic() - started
    unbroken.kill_after(None)
    epoch = (time.monotonic() - started - start_up) / EPOCHS
    expected = load(unbroken.folder / f"epoch_{EPOCHS}.pth")["state_dict"]

    kills: Counter[str] = Counter()
    torn = finished = step = 0
    for moment in itertools.cycle(MOMENTS):
        run = Run(root, root / f"broken{finished}")
        if moment != "start-up":
            run.wait_for_training()
        if moment == "a save":
            time.sleep(rng.uniform(0.3, 1.5) * epoch)
            run.wait_for_save()
        longest = {"start-up": start_up, "training": 3 * epoch, "a save": 0.003}[moment]
        was_killed = run.kill_after(rng.uniform(0, longest) if kills.total() < wanted else None)

        resumed = re.search(r"resumed epoch: \d+, iter: (\d+)", run.console)
        if "Checkpoints will be saved" in run.console:
            require(int(resumed[1] if resumed else 0) >= step, f"Did not resume from step {step}.")
        step, earlier = recorded_step(run.folder), step
        require(step >= earlier, f"The checkpoint of step {earlier} is lost.")
        if was_killed:
            kills[moment] += 1
            torn += moment == "a save" and run.is_saving()
            print(f"kill {kills.total():>2} in {moment:<9} leaves step {step}", flush=True)
            continue
        weights = load(run.folder / f"epoch_{EPOCHS}.pth")["state_dict"]
        torch.testing.assert_close(weights, expected, rtol=0, atol=0)
        finished, step = finished + 1, 0
        if kills.total() >= wanted:
            break
    print(f"{kills.total()} kills {dict(kills)}; {torn} left a half-written file.")
    print(f"{finished} of {finished} runs ended with the unbroken run's weights.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=36)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    mmswin.compat.activate()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), options.kills, random.Random(options.seed))
