"""The package as users get it: built, installed outside the checkout, and run."""

import shutil
import sys

import pytest

from tests.helpers import ROOT, quick_start, run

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


def install(requirement, repository, **env):
    """Gives the installed package's folder, and its command. The repository is gone by then."""
    site = repository.with_name("site")
    flags = ["--no-deps", "--no-cache-dir", "--target", site]
    run(sys.executable, "-m", "pip", "install", *flags, requirement, env=env)
    shutil.rmtree(repository)

    def mmswin(*arguments):
        return run(site / "bin/mmswin", *arguments, cwd=site.parent, env=quick_start(site)).stdout

    assert str(site / "mmswin/.mim/configs/upernet") in mmswin("list")
    assert (site / "mmswin/.mim/tools/train.py").is_file()
    assert "usage: " in run(site / "mmswin/.mim/tools/dist_train.sh", check=False).stdout
    assert (site / "mmswin/.mim/model-index.yml").is_file()
    return site / "mmswin", mmswin


def test_a_wheel_runs_the_demo(repository, tmp_path):
    # It is built from the source archive, which must therefore be complete.
    run(sys.executable, "-m", "build", "--outdir", tmp_path, repository)
    _, mmswin = install(next(tmp_path.glob("*.whl")), repository)
    assert "mIoU" in mmswin("demo", "--steps", "2")
    assert (tmp_path / "work_dirs/demo/predictions.png").is_file()


def test_an_install_from_git_trains_without_a_compiler(repository, scenes):
    package, mmswin = install(f"git+{repository.as_uri()}", repository, CC="false", CXX="false")
    assert not list(package.glob("**/*.so"))
    options = ["--cfg-options", f"data_root={scenes}", "train_cfg.max_iters=2"]
    assert "mIoU" in mmswin("train", "upernet_swin-micro_shapes", *options)
