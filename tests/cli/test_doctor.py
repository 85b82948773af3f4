import re
import sys

import pytest
import torch

from mmswin.config.toolboxes import remedy
from tests.helpers import run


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
    result = run(sys.executable, "-m", "mmswin", "doctor", cwd=tmp_path, check=False)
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
def test_known_faults_have_remedies(error, advice):
    assert advice in remedy("mmdet", error)
