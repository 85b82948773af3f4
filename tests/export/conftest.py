import pytest


@pytest.fixture(autouse=True, scope="session")
def _needs_onnx():
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
