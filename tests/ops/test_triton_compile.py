"""The Triton kernels compiled for GPUs that need not be present, through the real launch code."""

import os
import re
from types import SimpleNamespace

import pytest
import torch

from mmswin.ops import WindowGeometry
from tests.helpers import run

triton = pytest.importorskip("triton", minversion="3.4")
launch = pytest.importorskip("mmswin.ops.backends.triton.launch")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") == "1", reason="interpreter is on"),
]

# Per block: sm_80 offers 163 KiB and sm_90 227, but sm_86 and sm_89 run the same code with 99.
SHARED_MEMORY = 99 * 1024


@pytest.fixture
def compile_for(monkeypatch):
    """A function that turns one call's launches into compilations, and returns the binaries."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import JITFunction

    binaries, real_run = [], JITFunction.run

    def only_compile(kernel, *arguments, warmup, **options):
        binaries.append(real_run(kernel, *arguments, warmup=True, **options))

    monkeypatch.setattr(JITFunction, "run", only_compile)

    def compile_call(capability, dtype, window, head_dims, size=(1, 30, 30), heads=3, shift=(0, 0)):
        driver = SimpleNamespace(
            get_current_device=lambda: f"sm_{capability}",
            get_current_stream=lambda device: None,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
        monkeypatch.setattr(type(triton.runtime.driver), "active", driver, raising=False)
        qkv = torch.zeros(*size, 3 * heads * head_dims, dtype=dtype)
        table = torch.zeros((2 * window - 1) ** 2, heads)
        geometry = WindowGeometry((window, window), shift)
        launcher = launch.Launcher(qkv, table, qkv[0, 0, 0].clone(), geometry, 0.3)
        binaries.clear()
        output, log_sums = launcher.forward()
        launcher.backward(output, output, log_sums)
        return list(binaries)

    return compile_call


# Each dtype, and on each GPU one block and several. The last needs the most shared memory of all.
@pytest.mark.parametrize(
    ("capability", "dtype", "window", "head_dims", "kernels"),
    [
        (80, torch.float16, 7, 32, 2),
        (80, torch.float32, 2, 1, 2),
        (80, torch.bfloat16, 24, 128, 4),
        (90, torch.bfloat16, 7, 20, 2),
        (90, torch.float32, 12, 32, 4),
    ],
    ids=str,
)
def test_kernels_compile_and_fit(compile_for, capability, dtype, window, head_dims, kernels):
    binaries = compile_for(capability, dtype, window, head_dims)
    assert len({binary.name for binary in binaries}) == kernels
    for binary in binaries:
        assert binary.asm["cubin"].startswith(b"\x7fELF")
        assert f".target sm_{capability}" in binary.asm["ptx"]
        assert 0 < binary.metadata.shared <= SHARED_MEMORY
        assert "mma" in binary.asm["ptx"]  # tensor cores
        assert not re.search(r"\b(atom|red)\.global", binary.asm["ptx"])


def test_swins_tokens_move_16_bytes_at_a_time(compile_for):
    for binary in compile_for(80, torch.float16, 7, 32):
        assert "ld.global.v4.b32" in binary.asm["ptx"]
        assert not re.search(r"(ld|st)\.global\.b16", binary.asm["ptx"])


def test_swins_kernels_spill_next_to_nothing(compile_for, tmp_path):
    for binary in compile_for(80, torch.float16, 7, 32):
        (tmp_path / "kernel").write_bytes(binary.asm["cubin"])
        usage = run(triton.knobs.nvidia.cuobjdump.path, "-res-usage", tmp_path / "kernel").stdout
        assert int(re.search(r"STACK:(\d+)", usage)[1]) <= 32  # bytes for each thread


def test_one_binary_serves_every_size_stage_and_shift(compile_for):
    first = compile_for(80, torch.float16, 7, 32)
    for size, heads, shift in [
        ((1, 1, 1), 1, (1, 1)),
        ((16, 16, 32), 16, (3, 0)),
        ((2, 7, 14), 6, (3, 3)),
    ]:
        again = compile_for(80, torch.float16, 7, 32, size, heads, shift)
        assert [id(binary) for binary in again] == [id(binary) for binary in first]


def test_float32_follows_torchs_tf32_setting(compile_for):
    def products():
        return compile_for(80, torch.float32, 2, 1)[0].asm["ptx"].count("mma.sync")

    exact = products()
    torch.set_float32_matmul_precision("high")
    try:
        assert exact == 3 * products() > 0
    finally:
        torch.set_float32_matmul_precision("highest")
