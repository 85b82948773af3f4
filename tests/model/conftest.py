"""A segmentor, a detector and a classifier, each trained for a moment through `mmswin.train`."""

import os
from contextlib import contextmanager

import pytest

import mmswin
from tests.model import runs


@contextmanager
def inside(folder):
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield folder
    finally:
        os.chdir(before)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def segmentor(tmp_path_factory):
    with inside(tmp_path_factory.mktemp("segmentor")) as root:
        data = runs.write_masks(root / "data", range(10))
        model = mmswin.train(runs.SEGMENTOR, data, work_dir=root / "run", steps=40, **runs.SMALL)
    return runs.Run(model, root / "run", data)


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    finds = {"model.test_cfg.rcnn.score_thr": 0.0, "model.test_cfg.rcnn.max_per_img": 6}
    with inside(tmp_path_factory.mktemp("detector")) as root:
        data = runs.write_boxes(root / "data", range(5))
        flags = {**runs.SMALL, "cfg_options": runs.SMALL["cfg_options"] | finds}
        model = mmswin.train(runs.DETECTOR, data, work_dir=root / "run", steps=4, **flags)
    return runs.Run(model, root / "run", data)


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    pytest.importorskip("mmpretrain")
    with inside(tmp_path_factory.mktemp("classifier")) as root:
        data = runs.write_classes(root / "data", range(5))
        config = runs.write_classifier_config(root / "classifier.py")
        model = mmswin.train(config, data, work_dir=root / "run", epochs=2, batch_size=2)
    return runs.Run(model, root / "run", data)


@pytest.fixture(params=["segmentor", "detector", "classifier"])
def run(request):
    return request.getfixturevalue(request.param)
