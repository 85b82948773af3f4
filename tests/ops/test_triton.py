"""The Triton back end from outside its kernels: refusals, FLOPs and the run in the interpreter."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from mmswin.ops import WindowGeometry
from mmswin.ops.backends import triton as backend
from mmswin.ops.call import AttentionCall
from tests.helpers import ROOT, run

needs_triton = pytest.mark.skipif(
    find_spec("triton") is None or torch.__version__ < "2.8", reason="needs Triton and torch 2.8"
)


def meta_call(size=(2, 9, 20), window=(7, 7), head_dims=32, dtype=torch.float32, dropout_p=0.0):
    qkv = torch.empty(*size, 6 * head_dims, dtype=dtype, device="meta", requires_grad=True)
    table = qkv.new_empty((2 * window[0] - 1) * (2 * window[1] - 1), 2)
    return AttentionCall(
        qkv, table, WindowGeometry(window), qkv.new_empty(6 * head_dims), 1.0, dropout_p
    )


@needs_triton
@pytest.mark.slow
def test_kernels_in_the_interpreter():
    kernels = Path(__file__).with_name("test_triton_kernels.py")
    command = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", kernels)
    report = run(*command, cwd=ROOT, env={"TRITON_INTERPRET": "1"}).stdout
    skips = [line for line in report.splitlines() if line.startswith("SKIPPED")]
    assert " passed" in report
    assert all(line.endswith("needs a GPU") for line in skips), report


def test_it_refuses_other_devices():
    assert "NVIDIA GPU, and the input is on meta" in backend.refusal(meta_call())


@pytest.mark.parametrize(
    ("torch_is_recent", "installed", "capability", "hip", "reason"),
    [
        (False, True, (8, 0), None, "torch 2.8"),
        (True, False, (8, 0), None, "not installed"),
        (True, True, (7, 5), None, "compute capability 8.0"),
        (True, True, (9, 0), "6.2", "NVIDIA"),
        (True, True, (8, 0), None, None),
    ],
)
def test_what_it_asks_of_a_gpu_machine(
    monkeypatch, torch_is_recent, installed, capability, hip, reason
):
    monkeypatch.setattr(backend, "_IS_TORCH_RECENT", torch_is_recent)
    monkeypatch.setattr(backend, "_IS_INSTALLED", installed)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    refusal = backend._machine_refusal(torch.device("cuda"))
    assert refusal is None if reason is None else reason in refusal


@pytest.mark.parametrize(
    ("refused", "accepted", "reason"),
    [
        ({"dtype": torch.float64}, {"dtype": torch.float16}, "not torch.float64"),
        ({"dropout_p": 0.1}, {}, "attn_drop_rate"),
        ({"window": (3, 25)}, {"window": (24, 24)}, "not 3x25"),
        ({"head_dims": 129}, {"head_dims": 128}, "not 129"),
        ({"size": (2**30, 7, 7)}, {"size": (2**30 - 1, 7, 7)}, "CUDA grid"),
    ],
)
def test_the_limits_of_a_call(monkeypatch, refused, accepted, reason):
    monkeypatch.setattr(backend, "_machine_refusal", lambda device: None)
    assert reason in backend.refusal(meta_call(**refused))
    assert backend.refusal(meta_call(**accepted)) is None


def test_it_refuses_to_be_exported(monkeypatch):
    monkeypatch.setattr(backend, "_machine_refusal", lambda device: None)
    monkeypatch.setattr(torch.jit, "is_tracing", lambda: True)
    assert "exported" in backend.refusal(meta_call())


def test_it_refuses_forward_mode_derivatives(monkeypatch):
    monkeypatch.setattr(backend, "_machine_refusal", lambda device: None)
    with torch.autograd.forward_ad.dual_level():
        assert "forward-mode" in backend.refusal(meta_call())


@needs_triton
def test_flops_equal_torchs_count_for_attention_over_the_same_windows():
    from torch.utils.flop_counter import sdpa_flop_count

    windows = (2 * 2 * 4, 2, 35, 32)
    with FlopCounterMode(display=False) as forward:
        output = backend.run(meta_call(window=(7, 5)))
    with FlopCounterMode(display=False) as backward:
        output.sum().backward()
    assert forward.get_total_flops() == sdpa_flop_count(*[windows] * 3)
    assert backward.get_total_flops() == 2 * sdpa_flop_count(*[windows] * 3)
