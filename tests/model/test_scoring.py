"""`test` scores images that the model has not seen, and classes by their names."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mmswin
from mmswin.errors import CheckpointError, DataError
from mmswin.runs.catalog import find_config
from tests.model import runs


def listed(folder, split):
    (file,) = Path(folder, "data_lists").glob(f"{split}-*.json")
    return {Path(entry["img_path"]).stem for entry in json.loads(file.read_text())["data_list"]}


def test_trained_on_images_are_known_by_content(segmentor, capsys):
    copy = shutil.copytree(segmentor.data, Path("copy"))
    runs.write_masks(copy, [50])
    trained = sorted(listed(segmentor.folder, "train"))
    Image.open(copy / f"images/{trained[0]}.png").save(copy / "images/renamed.bmp")
    (copy / f"images/{trained[0]}.png").unlink()
    (copy / f"masks/{trained[0]}.png").rename(copy / "masks/renamed.png")
    model = mmswin.load(shutil.copy(segmentor.model.checkpoint, "alone.pth"))
    model.test(copy, work_dir="held_out")
    assert listed("held_out", "*") == listed(segmentor.folder, "val") | {"50"}
    assert "8 images, left out (split='all')" in capsys.readouterr().out
    model.test(copy, split="all", work_dir="all")
    assert len(listed("all", "*")) == 11
    assert "8 of these, so the score is too high" in capsys.readouterr().out
    with pytest.raises(DataError, match="trained on every image"):
        model.test(runs.write_masks(Path("seen"), map(int, trained)))


def test_new_images_are_scored_in_whichever_split_they_lie(segmentor):
    runs.write_masks(Path("data/train"), range(20, 23))
    runs.write_masks(Path("data/val"), map(int, sorted(listed(segmentor.folder, "train"))[:2]))
    segmentor.model.test("data", work_dir="tested")
    assert listed("tested", "*") == {"20", "21", "22"}


def test_another_folder_is_scored_whole_whatever_training_held_out():
    data = runs.write_masks(Path("data"), range(4))
    model = mmswin.train(runs.SEGMENTOR, data, steps=1, val_fraction=0.5, **runs.SMALL)
    model.test(runs.write_masks(Path("other"), range(20, 27)), work_dir="tested")
    assert len(listed("tested", "*")) == 7


def test_classes_are_matched_by_name(segmentor, capsys):
    model, seeds = segmentor.model, range(20, 24)
    expected = model.test(runs.write_masks(Path("plain"), seeds))
    swapped = np.array([0, 2, 1], np.uint8).__getitem__
    reordered = runs.write_masks(Path("other"), seeds, ("Background", "blue", "red"), swapped)
    assert model.test(reordered) == expected

    renamed = runs.write_masks(Path("renamed"), seeds, ("background", "red", "square"))
    without = np.array([0, 1, 255], np.uint8).__getitem__
    ignored = runs.write_masks(Path("ignored"), seeds, ("background", "red"), without)
    assert model.test(renamed) == model.test(ignored) != expected
    assert "does not know square" in capsys.readouterr().out
    with pytest.raises(DataError, match="matched by name"):
        model.test(runs.write_masks(Path("foreign"), seeds, ("background", "y", "z")))


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("metainfo.classes", ("background", "triangle", "disc", "star"), "label 1 as disc"),
        ("reduce_zero_label", True, "reduce_zero_label"),
    ],
)
def test_a_config_that_counts_classes_otherwise_is_refused(scenes, setting, value, message):
    changes = {"data_root": str(scenes), **runs.SMALL["cfg_options"]}
    model = mmswin.train(runs.SEGMENTOR, cfg_options={**changes, "train_cfg.max_iters": 1})
    changes[f"test_dataloader.dataset.{setting}"] = value
    with pytest.raises(CheckpointError, match=message):
        mmswin.load(model.checkpoint, runs.SEGMENTOR, cfg_options=changes).test()


def test_tta_keeps_a_one_logit_segmentors_score():
    head = "dict(num_classes=2, out_channels=1, threshold=0.5, loss_decode=dict(use_sigmoid=True))"
    Path("binary.py").write_text(
        f"_base_ = {str(find_config(runs.SEGMENTOR))!r}\n"
        f"model = dict(decode_head={head}, auxiliary_head={head})\n"
    )
    data = runs.write_masks(Path("data"), range(6), ("background", "thing"), np.sign)
    model = mmswin.train("binary.py", data, steps=25, **runs.SMALL)
    assert model.metrics["mIoU"] > 70
    assert model.test(data, tta=True)["mIoU"] == pytest.approx(model.metrics["mIoU"], abs=5)
    image, labels, _ = runs.scene(100)
    assert (model.predict(image, tta=True).label_map == (labels > 0)).mean() > 0.85
