"""The parts that compare attention methods, on a small Swin and in this process."""

import itertools
import json
import math
import sys
import time

import pytest

from mmswin.backbones import ablations
from mmswin.backbones.arguments import ARCHITECTURES, Sizes
from mmswin.bench import methods, schedule
from mmswin.bench.contenders import default_backend
from mmswin.bench.plan import Workload
from mmswin.bench.processes import JobError
from mmswin.ops.native import kernels
from tests.native import needs_kernels

STOCK = ("--contenders", "mmswin-sdpa")


class InProcess:
    def __init__(self, plan):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def preload(self, package):
        return None

    def run(self, function, *arguments):
        return function(*arguments)


@pytest.fixture(autouse=True)
def _small_and_in_process(monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "tiny", Sizes(8, (2, 1), (1, 2)))
    monkeypatch.setattr(schedule, "FreshProcesses", InProcess)


@pytest.fixture
def scripted(monkeypatch):
    """Windows cost a microsecond for each token, and the whole map a nanosecond for each pair."""

    def measure(names, backend, target, job):
        tokens = target.workload.height * target.workload.width / 16
        costs = {"global": 1e-9 * tokens**2, "naive": 0.5}
        return {name: costs.get(name, 1e-6 * tokens) for name in names}

    monkeypatch.setattr(methods, "measure", measure)
    monkeypatch.setattr(methods, "errors", lambda names, *_: dict.fromkeys(names, 1e-6))


def test_the_papers_table(cli, scripted):
    printed = cli("bench", "--parts", "attention", "--markdown", "--json", "run.json")
    assert "|  | Stage 1 | Stage 2 | Stage 3 | Stage 4 | Swin-T | Swin-S | Swin-B |" in printed
    # Half a second, over the cyclic shift's 56 * 56 microseconds.
    assert f"| Sliding, naive |{' 500 ms |' * 4}{' 2.00/s |' * 3} 159.44x | 0% | 1e-06 |" in printed
    assert cli("bench", "--show", "run.json", "--markdown") == printed
    rows = json.loads(cli("bench", "--show", "run.json", "--json", "-"))["parts"]["attention"][
        "rows"
    ]
    assert rows[0]["seconds"]["Swin-B"] == [0.5] * 3
    native = {(row["contender"], row["name"]) for row in rows if row["kernel"] != "none"}
    expected = {("mmswin", name) for name in ("unshifted", "padded", "cyclic")}
    assert native == (expected if default_backend("cpu") == "cpu" else set())


def test_growth_is_fitted(cli, scripted):
    def rows(*options):
        report = json.loads(cli("bench", "--parts", "growth", *STOCK, "--json", "-", *options))
        return report["parts"]["growth"]["rows"]

    assert rows()[0]["tokens"] == [40**2, 56**2, 80**2, 112**2]
    assert [row["exponent"] for row in rows()] == pytest.approx([1, 1, 2])
    assert [row["exponent"] for row in rows("--size", "32")] == [None] * 3


def test_a_method_that_disagrees_is_not_timed(cli, monkeypatch):
    monkeypatch.setattr(methods, "measure", lambda names, *_: dict.fromkeys(names, 1.0))
    monkeypatch.setattr(ablations.padded, "SHIFT_MASK", 0.0)
    cli("bench", "--parts", "attention", *STOCK, "--size", "64", "--json", "run.json", fails=True)
    with open("run.json") as file:
        rows = json.load(file)["parts"]["attention"]["rows"]
    assert [row["name"] for row in rows if row["problem"]] == ["padded"]
    assert [row["name"] for row in rows if not row["seconds"]] == ["padded"]


def test_a_failed_job_is_reported(cli, scripted, monkeypatch):
    def die(*_):
        raise JobError("its process died")

    monkeypatch.setattr(methods, "measure", die)
    assert "Global failed: its process died." in cli("bench", "--parts", "growth", fails=True)


@pytest.mark.skipif(sys.platform == "win32", reason="its CPU time is too coarse")
@pytest.mark.parametrize(("threads", "expected"), [(1, 2.0), (2, 6.0)])
def test_the_clock_and_the_mean_over_layers(threads, expected, make_job, monkeypatch):
    monkeypatch.setattr(time, "process_time", itertools.count(step=2.0).__next__)
    monkeypatch.setattr(time, "perf_counter", itertools.count(step=6.0).__next__)
    job, whole = make_job(threads=threads), methods.Target(Workload(1, 32, 32))
    assert methods.measure(["cyclic"], "sdpa", whole, job) == {"cyclic": expected}
    two_layers = whole._replace(stage=0)
    assert methods.measure(["cyclic"], "sdpa", two_layers, job) == {"cyclic": expected / 2}


@needs_kernels
@pytest.mark.parametrize("name", methods.METHODS)
def test_native_attention_runs_where_the_table_says(name, make_job, monkeypatch):
    shifts, original = set(), kernels.attention

    def spy(qkv, table, pad_value, geometry, *more):
        shifts.add(geometry.shift)
        return original(qkv, table, pad_value, geometry, *more)

    monkeypatch.setattr(kernels, "attention", spy)
    target = methods.Target(Workload(1, 64, 64), stage=1)
    assert 0 < methods.measure([name], "sdpa", target, make_job())[name] < math.inf
    assert not shifts
    methods.measure([name], "auto", target, make_job())
    every_block = {(0, 0)} if name == "unshifted" else {(0, 0), (3, 3)}
    stated = {"none": set(), "unshifted": {(0, 0)}, "all": every_block}
    assert shifts == stated[methods.METHODS[name].kernel]
