"""The package as users get it: built, installed outside the checkout, and run."""

import os
import shutil
import sys

import pytest

from tests.helpers import ROOT, run

pytestmark = [pytest.mark.slow, pytest.mark.packaging]


@pytest.fixture
def repository(tmp_path):
    """The working tree's files as a fresh git repository."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path / "repository"
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listing.stdout.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git without a compiler"])
def test_an_installed_copy_runs_the_demo(repository, tmp_path, source):
    if source == "wheel":  # built from the source archive, which must therefore be complete
        run(sys.executable, "-m", "build", "--outdir", tmp_path, repository)
        requirement, compilers = next(tmp_path.glob("*.whl")), {}
    else:
        requirement, compilers = f"git+{repository.as_uri()}", {"CC": "false", "CXX": "false"}
    site = tmp_path / "site"
    install = ["install", "--no-deps", "--no-cache-dir", "--target", site, requirement]
    run(sys.executable, "-m", "pip", *install, env=compilers)
    shutil.rmtree(repository)

    def mmswin(*arguments):
        return run(
            site / "bin/mmswin", *arguments, cwd=tmp_path, env={"PYTHONPATH": os.fspath(site)}
        )

    assert str(site / "mmswin/.mim/configs/upernet") in mmswin("list").stdout
    assert (site / "mmswin/.mim/tools/train.py").is_file()
    assert "usage: " in run(site / "mmswin/.mim/tools/dist_train.sh", check=False).stdout
    assert (site / "mmswin/.mim/model-index.yml").is_file()
    assert "mIoU" in mmswin("demo", "--steps", "2").stdout
    assert (tmp_path / "work_dirs/demo/predictions.png").is_file()
