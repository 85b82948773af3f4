import ast
import re
import sys
from functools import partial
from importlib import metadata

import pytest
import torch

from mmswin.config.toolboxes import remedy
from mmswin.errors import MissingOperatorError
from tests.helpers import ROOT, quick_start, run


def test_a_working_environment(cli):
    output = cli("doctor")
    assert re.search(rf"ok +torch +{re.escape(torch.__version__)}", output)
    assert re.search(r"ok +sdpa +runs on cpu", output)
    is_compiled = hasattr(sys.modules["mmcv._ext"], "__file__")
    assert re.search(rf"{'off' if is_compiled else 'ok'} +mmcv-operators", output)


@pytest.mark.slow
def test_a_broken_package_is_reported_with_its_remedy(tmp_path):
    (tmp_path / "ftfy.py").write_text(
        "raise ModuleNotFoundError('No module named ftfy', name='ftfy')"
    )
    result = run(
        sys.executable, "-m", "mmswin", "doctor", cwd=tmp_path, check=False, env=quick_start(ROOT)
    )
    assert result.returncode == 1
    assert re.search(r"broken +mmseg .*pip install ftfy regex", result.stdout)
    assert re.search(r"ok +mmdet", result.stdout)
    assert "Traceback" not in result.stdout


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (ImportError("libGL.so.1: cannot open shared object file"), "opencv-python-headless"),
        (AssertionError("MMCV==2.2.0 is used but incompatible."), "mmcv-lite<2.2"),
        (ImportError("mmcv/_ext.so: undefined symbol: _ZN3c10"), "compiled for another torch"),
        (RuntimeError("operator torchvision::nms does not exist"), "torchvision was built"),
        (ModuleNotFoundError("No module named 'mmdet'", name="mmdet"), "pip install '.[det]'"),
    ],
)
@pytest.mark.usefixtures("install")
def test_known_faults_have_remedies(error, advice):
    assert advice in remedy("mmdet", error)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leave what pip would for these distributions of one package, and hide all others'."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(metadata, "distributions", partial(metadata.distributions, path=[tmp_path]))

    def record(package, *names):
        for name in names:
            (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
            (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
            (info / "RECORD").write_text(f"{package}/__init__.py,,\n{info.name}/RECORD,,\n")

    return record


@pytest.mark.parametrize(
    ("package", "names", "then"),
    [
        ("mmengine", ("mmengine", "onedl_mmengine"), "`pip install onedl-mmengine`"),
        ("mmcv", ("mmcv", "mmcv_lite"), "install one"),
    ],
)
def test_twins_that_overwrite_each_other_are_broken(cli, install, package, names, then):
    install(package, *names)
    both = " ".join(names).replace("_", "-")
    assert f"Run `pip uninstall {both}`, then {then}." in cli("doctor", fails=True)


def test_any_other_shared_package_is_named_but_no_namespace(cli, install, tmp_path):
    for package, text in {"twinned": "x = 1", "spread_out": ""}.items():
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text(text)
        install(package, f"{package}_a", f"{package}_b")
    output = cli("doctor")
    assert re.search(r"warn +twinned +twinned-a and twinned-b", output)
    assert "spread" not in output


@pytest.mark.parametrize(
    ("engine", "mmcv", "adding", "replacing"),
    [
        ("mmengine", "mmcv-lite", "'.[det]'", "mmcv-lite && pip install 'mmcv-lite<2.2'"),
        ("mmengine", "mmcv", "mmdet==3.3.0", "mmcv && pip install 'mmcv-lite<2.2'"),
        ("mmengine-lite", "mmcv", "mmdet==3.3.0", "mmcv && pip install 'mmcv-lite<2.2'"),
        ("onedl-mmengine", "onedl-mmcv", "onedl-mmdetection", "onedl-mmcv && pip install onedl-"),
    ],
)
def test_a_remedy_never_replaces_what_is_installed(install, engine, mmcv, adding, replacing):
    install("mmengine", engine)
    install("mmcv", mmcv)
    assert f"pip install {adding}`" in remedy("mmdet", ModuleNotFoundError(name="mmdet"))
    assert f"pip uninstall {replacing}" in remedy("mmdet", ImportError("undefined symbol"))
    assert f"which {mmcv} lacks" in str(MissingOperatorError("carafe"))


def test_without_mmengine_a_command_says_how_to_get_it(cli, install, monkeypatch):
    def needs_mmengine():
        raise ModuleNotFoundError("No module named 'mmengine'", name="mmengine")

    monkeypatch.setattr("mmswin.cli._build_app", needs_mmengine)
    assert re.search(r"error: This needs mmengine.*'\.\[onedl\]'", cli("list", fails=True))


def test_the_base_install_asks_for_none_of_openmmlabs_packages():
    project = (ROOT / "pyproject.toml").read_text()
    base = ast.literal_eval(re.search(r"^dependencies = (\[.*?^])", project, re.M | re.S)[1])
    assert any(each.startswith("torch") for each in base)
    assert not [each for each in base if each.startswith(("mm", "onedl", "opencv"))]
