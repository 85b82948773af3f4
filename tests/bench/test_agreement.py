"""Every Swin that is timed computes the same thing, and the check notices one that does not."""

import math
import sys
from dataclasses import replace
from importlib import import_module

import pytest
import torch

from mmswin.bench import agreement, contenders, runtimes
from mmswin.bench.contenders import CONTENDERS
from mmswin.ops.backends import graph


def require(name):
    for package in CONTENDERS[name].packages:
        pytest.importorskip(package)


# Maps that are padded and shifted, and maps below the window on one axis or on both.
@pytest.mark.parametrize("size", [(32, 32), (160, 32)], ids=str)
@pytest.mark.parametrize("name", ["mmswin", "mmswin-sdpa", "mmdet", "mmseg", "timm", "torchvision"])
def test_outputs_and_gradients_agree(make_job, name, size):
    require(name)
    assert agreement.error(name, make_job(size, batch=2, training=True)) <= 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", contenders.EXPORTED)
def test_a_runtime_agrees(make_job, name):
    runtimes.switch_off_openvino_telemetry()
    pytest.importorskip("mmdet")
    require(name)
    job = make_job(depths=(2, 1, 1, 1))
    assert 0 < agreement.error(name, job) <= 1e-4


def test_openvinos_telemetry_cannot_be_imported(tmp_path, monkeypatch):
    (tmp_path / "openvino_telemetry.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "openvino_telemetry", raising=False)
    runtimes.switch_off_openvino_telemetry()
    with pytest.raises(ImportError):
        import_module("openvino_telemetry")


@pytest.mark.parametrize("name", ["timm", "torchvision"])
def test_a_library_disagrees_without_its_own_rules(make_job, monkeypatch, name):
    require(name)
    monkeypatch.setitem(CONTENDERS, name, replace(CONTENDERS[name], rules={}))
    assert agreement.error(name, make_job((32, 64))) > 0.1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_missing_shift_mask_is_noticed(make_job, monkeypatch, dtype):
    job = make_job(dtype=dtype)
    assert agreement.error("mmswin-graph", job) <= agreement.TOLERANCES[dtype]
    monkeypatch.setattr(graph, "SHIFT_MASK", 0.0)
    assert agreement.error("mmswin-graph", job) > agreement.TOLERANCES[dtype]


@pytest.mark.parametrize("factor", [1.01, math.nan])
def test_one_wrong_gradient_is_noticed(make_job, monkeypatch, factor):
    def build(job):
        model = contenders.our_swin("sdpa", job)
        table = model.stages[1].blocks[1].attn.w_msa.relative_position_bias_table
        table.register_hook(lambda gradient: gradient * factor)
        return model

    monkeypatch.setitem(CONTENDERS, "mmswin", replace(CONTENDERS["mmswin"], build=build))
    assert agreement.error("mmswin", make_job()) <= 1e-4
    assert not agreement.error("mmswin", make_job(training=True)) <= 1e-4


def test_the_weights_repeat_and_none_is_left_at_its_default(make_job):
    first, second = make_job().weights(), make_job(training=True).weights()
    assert all(torch.equal(first[name], second[name]) and first[name].std() > 0 for name in first)
