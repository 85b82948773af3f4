"""The build steps that pyproject.toml cannot express."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent
MIM_CONTENT = ("configs", "tools", "model-index.yml")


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


setup(cmdclass={"build_py": BuildWithMimFolder})
