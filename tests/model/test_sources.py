"""What `mmswin.load` takes, and that a checkpoint's description runs no code."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mmswin
from mmswin.cli.model_options import split_off_images
from mmswin.config import classifiers
from mmswin.config.described import described_config
from mmswin.errors import ArgumentError, CheckpointError
from mmswin.runs import catalog
from mmswin.runs.config import load_config
from mmswin.runs.trained import build_model
from tests.helpers import randomise
from tests.model import runs
from tests.model.runs import assert_same, scene


def edited(run, old, new, file="edited.pth"):
    content = torch.load(run.model.checkpoint, weights_only=False)
    assert old in content["meta"]["cfg"]
    content["meta"]["cfg"] = content["meta"]["cfg"].replace(old, new)
    torch.save(content, file)
    return file


def test_a_work_folder_gives_its_best_checkpoint_or_else_its_last(segmentor):
    folder = shutil.copytree(segmentor.folder, Path("moved"))
    assert mmswin.load(folder).checkpoint == "moved/iter_40.pth"
    shutil.copy(folder / "iter_40.pth", folder / "best_mIoU_iter_20.pth")
    assert mmswin.load(folder).checkpoint == "moved/best_mIoU_iter_20.pth"
    with pytest.raises(ArgumentError, match="holds no checkpoint"):
        mmswin.load(segmentor.data)


def test_a_checkpoint_also_opens_with_its_recipe(segmentor, detector, cli):
    image = scene(100)[0]
    model = mmswin.load(segmentor.model.checkpoint, runs.SEGMENTOR)
    assert_same(model.predict(image), segmentor.model.predict(image))
    file = segmentor.data / "images/0.png"
    cli("predict", runs.SEGMENTOR, segmentor.folder, file, "--out", "a")
    cli("predict", segmentor.folder, file, "--config", runs.SEGMENTOR, "--out", "b")
    assert Path("a/0.labels.png").read_bytes() == Path("b/0.labels.png").read_bytes()
    with pytest.raises(CheckpointError):
        mmswin.load(detector.folder, runs.SEGMENTOR)


def test_weights_without_a_description_ask_for_a_config(segmentor):
    torch.save(segmentor.model.module.state_dict(), "bare.pth")
    with pytest.raises(CheckpointError, match="config=FILE"):
        mmswin.load("bare.pth")


MARK = "__import__('pathlib').Path('ran').touch()"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("type='UPerHead'", "type='pathlib.Path.touch'"),
        ("type='UPerHead'", "type='mmswin.files.make_folder', folder='ran', flag=''"),
        ("type='UPerHead'", f"type='UPerHead', extra={MARK}"),
        ("type='UPerHead'", f"type='UPerHead', **{MARK}"),
        ("type='UPerHead'", f"type='UPerHead', act={MARK!r}"),
        ("type='UPerHead'", f"type='UPerHead', classes=dict(type='FCNHead', act={MARK!r})"),
        ("type='UPerHead'", f"type='UPerHead', metainfo=dict(act={MARK!r})"),
        ("type='UPerHead'", "type='UPerHead', _scope_='marker'"),
        ("type='PackSegInputs'", "type='marker.Step'"),
    ],
)
def test_a_description_that_could_run_code_asks_for_a_config(segmentor, monkeypatch, old, new):
    Path("marker.py").write_text(MARK)
    monkeypatch.syspath_prepend(".")
    file = edited(segmentor, old, new)
    with pytest.raises(CheckpointError, match="name that with config=FILE"):
        mmswin.load(file)
    assert not Path("ran").exists()


def test_what_predicting_does_not_need_is_never_touched(segmentor, monkeypatch):
    Path("marker.py").write_text(MARK)
    monkeypatch.syspath_prepend(".")
    extra = (
        f"{MARK}\ncustom_imports = dict(imports=['marker'])\ncustom_hooks = [dict(type='marker.A')]"
    )
    model = mmswin.load(edited(segmentor, "\ndefault_scope =", f"\n{extra}\ndefault_scope ="))
    assert model.test(segmentor.data) == segmentor.model.metrics
    model = mmswin.load(edited(segmentor, "type='IoUMetric'", "type='marker.Metric'"))
    assert_same(model.predict(scene(0)[0]), segmentor.model.predict(scene(0)[0]))
    with pytest.raises(CheckpointError, match=r"marker\.Metric"):
        model.test(segmentor.data)
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["list.yaml", "list.pkl", "pkl"])
def test_a_list_in_a_format_that_runs_code_is_not_read(segmentor, name):
    (listed,) = (segmentor.folder / "data_lists").glob("val-*")
    with pytest.raises(CheckpointError, match="ann_file"):
        mmswin.load(edited(segmentor, str(listed), name)).test()


def test_every_shipped_config_describes_itself():
    pytest.importorskip("mmpretrain")
    for name in catalog.shipped_configs():
        cfg = load_config(name)
        text = "\n".join(f"{key} = {value!r}" for key, value in cfg.to_dict().items())
        assert described_config({"cfg": text}, name).withheld == {}


def test_torchvisions_classifiers_get_its_own_sizes():
    models = pytest.importorskip("torchvision.models")
    known = classifiers._TORCHVISION_SIZES.values()
    for name, sizes in zip(["t", "s", "b", "v2_t", "v2_s", "v2_b"], known, strict=True):
        theirs = models.get_model_weights(f"swin_{name}").DEFAULT.transforms()
        assert (*theirs.crop_size, *theirs.resize_size) == sizes


def test_a_shipped_name_gets_the_published_file_and_its_class_names(monkeypatch):
    name = "upernet_swin-t_160k_ade20k-512x512"
    assert catalog.published_weights(name).endswith("upernet_swin_tiny_patch4_window7_512x512.pth")
    with pytest.raises(ArgumentError, match="no weights are published"):
        mmswin.load(runs.SEGMENTOR)
    with pytest.raises(ArgumentError, match=f"Did you mean {name}"):
        mmswin.load(name.replace("160k", "16k"))

    small = "upernet_swin-micro_cpu_ade20k-128x128"
    with mmswin.model._as_library():
        cfg = load_config(small)
        cfg.model["_scope_"] = "mmseg"
        torch.save({"state_dict": build_model(cfg).state_dict()}, "published.pth")
    monkeypatch.setattr(catalog, "published_weights", {small: "published.pth"}.get)
    assert mmswin.load(small).classes[:3] == ("wall", "building", "sky")


def test_a_timm_classifier_prepares_and_scores_as_timm_does():
    timm = pytest.importorskip("timm")
    pytest.importorskip("mmpretrain")
    sizes = {"embed_dim": 16, "depths": (2, 2, 2, 2), "num_heads": (1, 1, 2, 2)}
    theirs = timm.create_model("swin_tiny_patch4_window7_224", **sizes).eval()
    randomise(theirs)
    timm.models._hub.save_for_hf(theirs, "folder", safe_serialization=True)
    image = Image.fromarray(scene(0, (300, 417))[0])
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    expected = theirs(prepare(image)[None])[0].softmax(0).detach().numpy()
    assert split_off_images(["swin-t_300e_in1k-224x224", "folder", "."])[1] == ["."]
    result = mmswin.load("folder").predict(image)
    assert result.classes[1] == "goldfish"
    assert result.labels.tolist() == np.argsort(-expected)[:5].tolist()
    assert result.scores == pytest.approx(expected[result.labels], rel=1e-3)
