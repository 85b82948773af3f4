"""A finished run that is resumed and made longer takes the longer run's rates."""

import json
from pathlib import Path

import pytest

from mmswin.runs.training import train
from tests.runs.accidents import small_run


def rates(scenes, folder, length, schedule_end, by_epoch, resume=None):
    cfg = small_run(scenes, folder, by_epoch=by_epoch, default_hooks__logger__interval=1)
    cfg.train_cfg["max_epochs" if by_epoch else "max_iters"] = length
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    decay = {"type": "CosineAnnealingLR", "by_epoch": by_epoch, "end": schedule_end}
    cfg.param_scheduler = [{"type": "LinearLR", "by_epoch": False, "end": 2}, decay]
    train(cfg, resume=resume)
    lines = max(Path(folder).glob("*/vis_data/scalars.json")).read_text().splitlines()
    return {entry["step"]: entry["lr"] for entry in map(json.loads, lines)}


@pytest.mark.parametrize(("by_epoch", "length"), [(False, 3), (True, 2)])
def test_the_added_steps_have_the_rates_of_a_run_of_that_length(scenes, tmp_path, by_epoch, length):
    expected = rates(scenes, tmp_path / "long", 2 * length, 2 * length, by_epoch)
    rates(scenes, tmp_path / "short", length, length, by_epoch)
    for end in (length, 2 * length):  # whether or not the user moved the schedule's end too
        short = str(tmp_path / "short")
        added = rates(scenes, tmp_path / f"{end}", 2 * length, end, by_epoch, short)
        assert len(added) == len(expected) // 2
        assert added == pytest.approx({step: expected[step] for step in added})
        assert max(added.values()) > 0.3 * max(expected.values())
