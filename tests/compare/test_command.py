import csv
import json
import signal
from pathlib import Path

import pytest
import torch
from mmengine.registry import MODELS, DefaultScope
from mmseg.models import EncoderDecoder
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from mmswin.compare.report import Report, Row, Run, keep_earlier
from mmswin.runs.config import load_config
from tests.helpers import ROOT, quick_start

CONFIG = "upernet_swin-micro_shapes"


def rows(file):
    return {row["backbone"]: row for row in json.loads(Path(file).read_text())["rows"]}


@pytest.mark.slow
def test_costs_are_those_of_the_configs_that_it_writes(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", quick_start(ROOT)["PYTHONPATH"])
    output = cli(
        *("compare", CONFIG, "--backbones", "x-micro,original", "--size", "64x96"),
        *("--repeats", 1, "--device", "cpu", "--work-dir", "out", "--write-configs", "configs"),
    )
    assert "one image 96 wide and 64 high" in output
    found = rows("out/costs.json")
    assert all(row["latency_seconds"] > 0 and row["peak_bytes"] for row in found.values())

    written = Path(f"configs/{CONFIG}_x-micro.py")
    with DefaultScope.overwrite_default_scope("mmseg"):
        model = MODELS.build(load_config(written).model).eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, 64, 96))
    assert found["x-micro"]["flops"] == counter.get_total_flops() // 2
    assert found["x-micro"]["parameters"] == sum(each.numel() for each in model.parameters())

    written.write_text("edited = True")
    again = ("compare", CONFIG, "--backbones", "x-micro", "--write-configs", "configs")
    assert "exists, with other content" in cli(*again, fails=True)
    assert written.read_text() == "edited = True"


@pytest.mark.slow
def test_training_is_alike_for_each_backbone_and_resumes(cli, scenes, monkeypatch):
    seen, loss, stop_at = [], EncoderDecoder.loss, 6

    def watched(model, inputs, samples):
        seen.append(inputs.clone())
        if len(seen) == stop_at:
            signal.raise_signal(signal.SIGTERM)
        return loss(model, inputs, samples)

    def compare(backbones, *more, **options):
        command = ("compare", CONFIG, "--backbones", backbones, "--train", "--no-timing")
        return cli(*command, "--data", scenes, "--steps", 4, "--batch-size", 2, *more, **options)

    monkeypatch.setattr(EncoderDecoder, "loss", watched)
    folder = Path(f"work_dirs/compare/{CONFIG}_{scenes.name}")
    assert "continue with --resume" in compare("swin-micro,x-micro", fails=True)
    assert [bool(row["metrics"]) for row in rows(folder / "results.json").values()] == [True, False]
    harmless = ("--resume", "--cfg-options", "train_dataloader.pin_memory=False")
    assert "swin-micro is trained already" in compare("swin-micro,x-micro", *harmless)
    assert len(seen) == 8  # no step was taken twice
    assert torch.equal(torch.stack(seen[:4]), torch.stack(seen[4:]))
    assert not torch.equal(seen[0], seen[1])

    compare("x-micro", "--work-dir", "unbroken")
    resumed, unbroken = (
        torch.load(Path(each, "x-micro/iter_4.pth"), weights_only=False)["state_dict"]
        for each in (folder, "unbroken")
    )
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
    score = rows("unbroken/results.json")["x-micro"]["metrics"]["mIoU"]
    table = list(csv.DictReader((folder / "results.csv").read_text().splitlines()))
    assert float(table[1]["mIoU"]) == score
    assert f"{score:.4g} |" in (folder / "results.md").read_text()
    assert (folder / "results.png").stat().st_size

    compare("x-micro")  # the table keeps the other one
    assert list(csv.DictReader((folder / "results.csv").read_text().splitlines())) == table

    # Not even a newcomer to the folder may train under other settings.
    assert "optimizer.lr was" in compare("r-micro", "--lr", 0.5, fails=True)
    assert len(seen) == 12

    # A second seed is added to the first, which is not trained again.
    output = compare("x-micro", "--seeds", 2)
    assert len(seen) == 16
    assert not torch.equal(seen[12], seen[0])
    assert "seeds 0 for swin-micro; 0, 1 for x-micro." in output
    second = json.loads((folder / "x-micro_seed1/curves.json").read_text())["mIoU"][-1][1]
    assert f"{(score + second) / 2:.4g} ± {abs(score - second) / 2**0.5:.2g}" in output


@pytest.mark.slow
def test_classifiers_are_compared(cli):
    for name, level in (("dark", 40), ("light", 200)):
        Path("data", name).mkdir(parents=True)
        for index in range(5):
            Image.new("RGB", (32, 32), (level + index,) * 3).save(f"data/{name}/{index}.png")
    config = ROOT / "tests/stored/0.1.0/classifier/classifier.py"
    flags = ("--train", "--no-timing", "--data", "data", "--epochs", 1, "--work-dir", "out")
    assert "top1" in cli("compare", config, "--backbones", "x-micro", *flags)
    saved = torch.load("out/x-micro/epoch_1.pth", weights_only=False)["state_dict"]
    assert saved["head.fc.weight"].shape == (2, 512)
    assert saved["backbone.layer1.0.conv2.weight"].shape[:2] == (32, 4)  # in 8 groups


@pytest.mark.parametrize(
    ("size", "machine", "flops", "latencies"),
    [
        (64, None, 20, [1.0, 2.0]),
        (64, {"threads": 1}, 20, [1.0, 2.0]),
        (64, {"threads": 2}, 20, [None, None]),
        (96, None, None, [None, None]),
    ],
)
def test_earlier_costs_stay_only_where_they_apply(size, machine, flops, latencies):
    before = [
        Row("trained", parameters=1, flops=20, latency_seconds=1.0),
        Row("unfinished", parameters=2, flops=30, latency_seconds=3.0),
        Row("again", parameters=3, flops=40, latency_seconds=2.0),
    ]
    report = Report("c", size, size, [Row("again", parameters=3, flops=40)], machine=machine)
    earlier = Report("c", 64, 64, before, machine={"threads": 1})
    keep_earlier(report, earlier, {"trained": [Run(0, {"mIoU": 5.0})]}.get)
    assert [row.backbone for row in report.rows] == ["trained", "again"]
    assert (report.rows[0].metrics, report.rows[0].flops) == ({"mIoU": 5.0}, flops)
    assert [row.latency_seconds for row in report.rows] == latencies
    assert bool(report.machine) == bool(machine or latencies[0])


@pytest.mark.parametrize(("name", "flags"), [("costs.png", []), ("results.json", ["--train"])])
def test_other_files_of_a_reports_name_are_not_replaced(cli, name, flags):
    Path(name).write_text("[1]")
    command = ("compare", CONFIG, "--backbones", "r-micro", "--work-dir", ".", *flags)
    assert f"{name} would be replaced" in cli(*command, fails=True)
    assert Path(name).read_text() == "[1]"


def test_one_refused_backbone_leaves_the_others(cli):
    config = "equivariant-upernet_swin-micro-d4_cpu_ade20k-128x128"
    flags = ("--backbones", "swin-micro-d4", "--no-timing", "--size", 64, "--work-dir", "out")
    output = cli("compare", config, "--backbones", "r-micro", *flags, fails=True)
    assert "r-micro failed: " in output
    assert [bool(row["flops"]) for row in rows("out/costs.json").values()] == [False, True]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--backbones resnet50", "There is no backbone preset 'resnet50'"),
        ("--backbones ,", "names nothing"),
        ("--backbones r50 --size 16", "at least 32 pixels"),
        ("--backbones r50 --weights r101=a.pth", "PRESET=SOURCE"),
        ("--backbones r50 --seeds 2", "Give --train too"),
        ("--backbones r50 --train --seeds 0", "a count from 1"),
        ("--backbones r50 --train --seeds 1,1", "different seeds"),
        ("--backbones r50 --weights r50=a.pth", "a.pth does not exist"),
        ("--backbones r50 --cfg-options model.backbone.depth=18", "would be lost"),
        ("--backbones r50 --zoom 3", "applies to --data"),
        ("--backbones r50 --resume a.pth", "Leave out --resume"),
        ("--backbones r-micro --train", "work_dirs/demo/scenes"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(cli, flags, message):
    assert message in cli("compare", CONFIG, *flags.split(), fails=True)
    assert not list(Path().iterdir())
