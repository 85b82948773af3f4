"""The kernels' property tests again, under the address and undefined-behaviour sanitizers."""

import os
import platform
import shutil
import sys

import pytest

from mmswin.ops.native import library, recipe
from tests.helpers import ROOT, quick_start, run
from tests.native import needs_kernels

pytestmark = [
    pytest.mark.slow,
    needs_kernels,
    pytest.mark.skipif(
        (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("g++"),
        reason="needs GCC on x86-64 Linux, where torch's tensors come from malloc",
    ),
]
# The variants share their sources, so by default only the fastest is built.
VARIANTS = library.runnable_variants()[: None if os.environ.get("MMSWIN_SANITIZE") == "all" else 1]

PROGRAM = """
import sys, pytest, torch
from tests.native import using

variant = sys.argv[1]
files = [f"tests/ops/test_cpu_{name}.py" for name in ("attention", "operators", "heads")]
assert pytest.main([*files, "-k", variant, "-qs", "-p", "no:cacheprovider"]) == 0

# A clean run means something only if an overrun of a tensor would have been caught.
print("Overrunning on purpose", flush=True)
x = torch.zeros(100)
with using(variant) as kernels:
    kernels.run("gelu", 101, x.data_ptr(), x.data_ptr())
"""


@pytest.mark.parametrize("variant", VARIANTS)
def test_no_kernel_touches_memory_that_is_not_its_own(variant, tmp_path):
    whole = tmp_path / "kernels.cpp"  # one unit compiles the shared templates once
    whole.write_text("".join(f'#include "{source}"\n' for source in recipe.sources()))
    sanitize = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    target = ["-shared", "-fPIC", "-o", tmp_path / recipe.library_name(variant)]
    run("g++", *recipe.compiler_flags(variant), *sanitize, *target, whole)

    # The C++ runtime too, or the sanitizer cannot pass on torch's exceptions.
    runtimes = [
        run("g++", f"-print-file-name={name}").stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "MMSWIN_TEST_KERNELS": str(tmp_path),
        **quick_start(),
    }
    result = run(sys.executable, "-c", PROGRAM, variant, env=environment, cwd=ROOT, check=False)
    tests, finished, overrun = result.stdout.partition("Overrunning on purpose")
    assert finished, tests[-6000:]
    assert "heap-buffer-overflow" in overrun
