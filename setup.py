"""The build steps that pyproject.toml cannot express."""

import platform
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent
MIM_CONTENT = ("configs", "tools", "model-index.yml")
RECIPE = SimpleNamespace(**runpy.run_path(str(ROOT / "mmswin/ops/native/recipe.py")))


class BuildWithMimFolder(build_py):
    """Ship the configs and tools in ``mmswin/.mim``, where MIM looks for them."""

    def run(self) -> None:
        super().run()
        mim = (ROOT if self.editable_mode else Path(self.build_lib)) / "mmswin" / ".mim"
        shutil.rmtree(mim, ignore_errors=True)
        mim.mkdir(parents=True)
        for name in MIM_CONTENT:
            if self.editable_mode:
                try:
                    (mim / name).symlink_to(Path("..", "..", name), (ROOT / name).is_dir())
                    continue
                except OSError:  # Windows allows links only to some users
                    pass
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, mim / name, ignore=shutil.ignore_patterns("*.pyc"))
            else:
                shutil.copy(ROOT / name, mim / name)


class BuildPlainLibraries(build_ext):
    """Build the CPU kernels as shared libraries for ctypes, not as Python modules."""

    def finalize_options(self) -> None:
        super().finalize_options()
        # The variants share their object files' names, and timestamps miss a change of branch.
        self.parallel, self.force = None, True

    def get_ext_filename(self, fullname: str) -> str:
        *package, variant = fullname.split(".")
        return str(Path(*package, RECIPE.library_name(variant)))

    def get_export_symbols(self, ext: Extension) -> list[str]:
        return []


class WheelForEveryPython(bdist_wheel):
    """The kernels depend on the platform, but not on Python's version."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


def kernels(variant: str) -> Extension:
    return Extension(
        f"mmswin.ops.native.{variant}",
        sources=[path.relative_to(ROOT).as_posix() for path in RECIPE.sources()],
        extra_compile_args=RECIPE.compiler_flags(variant),
        extra_link_args=["-pthread"],
        optional=True,  # without a compiler, the SDPA back end runs
    )


setup(
    ext_modules=[kernels(variant) for variant in RECIPE.variants(platform.machine())],
    cmdclass={
        "bdist_wheel": WheelForEveryPython,
        "build_ext": BuildPlainLibraries,
        "build_py": BuildWithMimFolder,
    },
)
