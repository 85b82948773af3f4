"""``mmswin bench``: once with real processes, and otherwise with scripted measurements."""

import json
import math
import os
import runpy
import sys
from collections import defaultdict
from functools import partial
from importlib.util import find_spec
from itertools import cycle

import pytest

from mmswin.bench import agreement, floor, processes, schedule, timing
from mmswin.bench.plan import Plan
from mmswin.bench.processes import FreshProcesses, JobError
from mmswin.cli import main
from mmswin.cli.commands import bench as command
from tests.helpers import ROOT

MIB = 2**20


@pytest.fixture
def bench(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["bench", *map(str, arguments)])
        return (ended.value.code, *capsys.readouterr())

    return run


class Script:
    """Stands in for the processes. mmswin costs half of what any other does."""

    def __init__(self):
        self.calls, self.errors, self.failures, self.missing = [], {}, {}, set()
        self.noise = defaultdict(lambda: cycle([0.9, 1.3, 1.0]))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def preload(self, package):
        return f"{package} is not installed" if package in self.missing else None

    def run(self, function, *arguments):
        if function is floor.count_flops:
            return 100e9
        if function is floor.product_speeds:
            self.calls.append("floor")
            return {"MKL": 100e9, "oneDNN": 400e9 / self.calls.count("floor")}
        name, job = arguments
        self.calls.append(call := f"check {name}" if function is agreement.error else name)
        if call in self.failures:
            raise self.failures[call]
        if function is agreement.error:
            return self.errors.get(name, 1e-6)
        cost = (1 if name == "mmswin" else 2) * (job.workload.height / 800) ** 2
        seconds = cost * next(self.noise[name, job.workload])
        return timing.Sample(
            seconds, int(cost * 100 * MIB), 7 * MIB if job.workload.training else None
        )


@pytest.fixture
def script(monkeypatch):
    script = Script()
    monkeypatch.setattr(schedule, "FreshProcesses", lambda plan: script)
    return script


@pytest.mark.slow
def test_a_real_run_needs_no_peer(bench, tiny, monkeypatch, tmp_path):
    peers = {"mmcv", "mmdet", "mmseg", "timm", "torchvision", "onnxruntime", "triton"}
    monkeypatch.setattr(
        processes, "find_spec", lambda name: None if name in peers else find_spec(name)
    )
    monkeypatch.setattr(command, "Plan", partial(Plan, **tiny))
    seen = {}

    class Watched(FreshProcesses):
        def __exit__(self, *error):
            seen["processes"] = {os.getpid(), self.run(os.getpid), self.run(os.getpid)}
            seen["modules"] = self.run(eval, "set(__import__('sys').modules)")
            with pytest.raises(JobError, match="ValueError: invalid literal"):
                self.run(int, "seven")
            with pytest.raises(JobError, match="process died"):
                self.run(os._exit, 9)
            super().__exit__(*error)

    monkeypatch.setattr(schedule, "FreshProcesses", Watched)
    names = "mmswin,mmswin-reference,mmdet,resnet50"
    options = ("--parts", "training", "--size", "64x96", "--repeats", 2, "--threads", 1)
    code, printed, _ = bench(*options, "--contenders", names, "--json", tmp_path / "run.json")

    assert code == 0, printed
    assert "Skipped mmdet: mmdet is not installed. In mmswin's folder" in printed
    assert "Skipped resnet50: torchvision is not installed" in printed
    ours, reference = json.loads((tmp_path / "run.json").read_text())["parts"]["training"]["rows"]
    assert len(ours["seconds"]) == 2
    assert ours["error"] <= 1e-4
    assert ours["speedup"] == pytest.approx(sum(reference["seconds"]) / sum(ours["seconds"]))
    assert 0 < ours["saved_bytes"] < reference["saved_bytes"]
    assert len(seen["processes"]) == 3
    assert not seen["modules"] & peers


def test_agreement_comes_first_and_repeats_interleave(bench, script):
    bench("--parts", "inference", "--contenders", "mmswin,mmdet,resnet50,floor")
    turn = ["mmswin", "mmdet", "resnet50"]
    repeats = [*turn, "floor", *turn[::-1], "floor", *turn, "floor"]
    assert script.calls == ["check mmswin", "check mmdet", *repeats]


def test_ratios_in_markdown(bench, script):
    _, printed, _ = bench(
        "--parts", "inference", "--contenders", "mmswin,mmdet,resnet50,floor", "--markdown"
    )
    assert "|  | Time | Spread | Speedup | Over floor | Peak MiB | Peak ratio | Error |" in printed
    assert ") | 1.00 s | 40% | 2.00x | 4.00x | 100 | 0.50x | 1e-06 |" in printed
    assert "| ResNet-50 | 2.00 s | 40% | 1.00x |  | 200 | 1.00x |  |" in printed
    assert "| Floor | 250 ms |" in printed
    assert "100.0 GFLOP at oneDNN's 400 GFLOP/s; MKL reaches 100." in printed


def test_a_lone_contender_has_no_ratios(bench, script):
    code, printed, _ = bench("--contenders", "mmswin")
    assert (code, "Time" in printed, "Speedup" in printed) == (0, True, False)


def test_scaling_is_per_pixel(bench, script):
    _, printed, _ = bench("--parts", "scaling", "--json", "-")
    _, large = json.loads(printed)["parts"]["scaling"]["rows"]
    assert large["area"] == pytest.approx(10, rel=0.01)
    assert large["time_per_pixel"] == pytest.approx(1, rel=0.01)
    assert large["peak_per_pixel"] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("error", [2e-4, math.nan])
def test_a_contender_that_disagrees_is_not_timed(bench, script, tmp_path, error):
    script.errors["mmswin"] = error
    code, printed, _ = bench("--parts", "inference,scaling", "--json", tmp_path / "run.json")
    assert code == 1
    assert "failed: it differs from the reference" in printed
    assert "mmswin" not in script.calls
    assert "mmdet" in script.calls


def test_one_failure_does_not_stop_the_rest(bench, script):
    script.failures["mmdet"] = JobError("its process died")
    code, printed, _ = bench("--parts", "small")
    assert code == 1
    assert "mmdet failed: its process died." in printed
    assert "ratios are against timm" in printed
    assert (script.calls.count("mmdet"), script.calls.count("timm")) == (1, 3)


def test_an_interrupted_run_keeps_its_finished_parts(bench, script, tmp_path):
    script.failures["check mmseg"] = KeyboardInterrupt()
    code, printed, _ = bench("--parts", "training,upernet", "--json", tmp_path / "run.json")
    assert code != 0
    assert "Saved" in printed
    assert bench("--show", tmp_path / "run.json")[:2] == (0, printed)


def test_a_whole_model_is_skipped_without_its_toolbox(bench, script):
    script.missing = {"mmseg"}
    report = json.loads(bench("--parts", "cascade,upernet", "--json", "-")[1])
    assert [row["label"] for row in report["parts"]["cascade"]["rows"][1:]] == [
        "mmdet",
        "mmdet in ONNX Runtime",
        "mmdet in OpenVINO",
        "mmdet under torch.compile",
    ]
    assert report["skipped"] == {"upernet": "mmseg is not installed"}
    assert "Nothing can be measured. upernet: mmseg is not" in bench("--parts", "upernet")[2]


def test_a_narrow_terminal_cuts_no_figure(bench, script, monkeypatch):
    def words(columns):
        monkeypatch.setenv("COLUMNS", columns)
        script.calls.clear()
        return bench("--parts", "training")[1].split()

    assert words("40") == words("200")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--parts trainig", "Did you mean 'training'?"),
        ("--parts ,", "--parts names nothing"),
        ("--contenders tim", "Did you mean 'timm'?"),
        ("--contenders onnxruntime --parts training", "takes part in none of training"),
        ("--size big", "HEIGHTxWIDTH"),
        ("--size 800x1333", "multiples of 32"),
        ("--repeats 0", "--repeats must be at least 1"),
        ("--dtype half", "'float16'"),
        ("--device gpu", "cpu, cuda or cuda:N"),
        ("--device cuda:99", "does not exist"),
        ("--json no/folder/run.json", "Cannot write --json"),
        ("--json .", "Cannot write --json"),
        ("--show absent.json", "Cannot read the results"),
    ],
)
def test_bad_options_are_refused_before_any_work(bench, script, arguments, message):
    code, _, complaint = bench(*arguments.split())
    assert (code, script.calls) == (1, [])
    assert message in complaint


def test_the_plot_shows_the_figures(bench, script, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    bench("--contenders", "mmswin,mmdet,floor", "--json", tmp_path / "run.json")
    plot = runpy.run_path(str(ROOT / "benchmarks" / "plot_performance.py"))
    figure = plot["draw"](json.loads((tmp_path / "run.json").read_text()))
    assert [bar.get_width() for bar in figure.axes[0].patches] == [1, 2]
    assert [text.get_text() for text in figure.axes[1].texts] == ["100 MiB", "200 MiB"]
    monkeypatch.setattr(
        sys, "argv", ["plot", str(tmp_path / "run.json"), str(tmp_path / "plot.svg")]
    )
    plot["main"]()
    assert "floor, 250 ms" in (tmp_path / "plot.svg").read_text()
