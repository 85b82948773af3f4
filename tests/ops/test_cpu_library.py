"""Building the kernels, and choosing a build."""

import re
import shutil
import sys
from unittest import mock

import pytest
import torch

from mmswin.ops.native import library, recipe
from tests.helpers import ROOT, run
from tests.native import FOLDER, needs_kernels, using


@pytest.mark.skipif(not shutil.which("c++") or sys.platform == "win32", reason="needs a compiler")
def test_the_kernels_are_built_wherever_they_can_be():
    """Otherwise a broken build would only skip their tests."""
    assert library.active is not None, library.why_inactive
    assert library.active.variant == library.runnable_variants()[0]


@pytest.mark.parametrize(
    ("machine", "capability", "expected"),
    [
        ("x86_64", "AVX512", ("avx512", "avx2", "portable")),
        ("x86_64", "AVX2", ("avx2", "portable")),
        ("x86_64", "NO AVX", ("portable",)),
        ("x86_64", "DEFAULT", ("portable",)),
        ("aarch64", "SVE256", ("neon",)),
        ("arm64", "DEFAULT", ("neon",)),
        ("ppc64le", "VSX", ("portable",)),
    ],
)
def test_no_variant_is_beyond_what_torch_uses(machine, capability, expected):
    with (
        mock.patch("platform.machine", return_value=machine),
        mock.patch("torch.backends.cpu.get_cpu_capability", return_value=capability),
    ):
        assert library.runnable_variants() == expected


@needs_kernels
def test_a_slower_variant_serves_if_the_fastest_did_not_compile(tmp_path):
    slowest = library.runnable_variants()[-1]
    shutil.copy(FOLDER / recipe.library_name(slowest), tmp_path)
    assert library.load_best(tmp_path)[0].variant == slowest


def test_a_missing_build_says_how_to_make_one(tmp_path):
    loaded, reason = library.load_best(tmp_path)
    assert loaded is None
    assert re.search("not built.*build_ext", reason)


def test_a_damaged_build_is_reported(tmp_path):
    (tmp_path / recipe.library_name(library.runnable_variants()[0])).write_text("not a library")
    with pytest.warns(UserWarning, match="do not load"):
        assert library.load_best(tmp_path)[0] is None


@needs_kernels
@pytest.mark.parametrize("edited", ["tile.h", "gelu.cpp"])
def test_a_build_of_other_sources_is_not_used(tmp_path, edited):
    sources = shutil.copytree(recipe.SOURCE_FOLDER, tmp_path / "csrc")
    with mock.patch.object(recipe, "SOURCE_FOLDER", sources):
        assert library.load_best()[0] is not None
        (sources / edited).write_text("// edited")
        with pytest.warns(UserWarning, match="built from other sources.*build_ext"):
            assert library.load_best()[0] is None


@needs_kernels
@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF dependencies")
def test_the_build_depends_on_neither_torch_nor_python():
    needed = run("ldd", FOLDER / recipe.library_name(library.active.variant)).stdout
    names = [line.split()[0] for line in needed.splitlines()]
    assert any(name.startswith("libc.") for name in names)
    assert not [name for name in names if re.search("torch|c10|python|omp", name)]


@needs_kernels
@pytest.mark.skipif(sys.platform != "linux", reason="torch's OpenMP differs elsewhere")
def test_kernels_run_on_torchs_threads():
    assert (library.active.openmp is not None) == torch.backends.openmp.is_available()


@needs_kernels
def test_working_memory_that_cannot_be_had_is_an_error():
    with using() as kernels, pytest.raises(MemoryError, match="layer_norm"):
        kernels.run("layer_norm", 1, 1, 1 << 50, True, 0.0, None, None, None, None)


def test_the_build_succeeds_without_a_compiler(tmp_path):
    folders = ["--build-lib", tmp_path, "--build-temp", tmp_path]
    missing = dict.fromkeys(("CC", "CXX"), str(tmp_path / "no-compiler"))
    output = run(sys.executable, "setup.py", "build_ext", *folders, env=missing, cwd=ROOT).stdout
    assert "no-compiler" in output
    assert not list(tmp_path.rglob("*.so"))
