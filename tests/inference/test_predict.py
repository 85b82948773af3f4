"""`mmswin predict`. tests/cli/test_workflow.py compares whole images with the toolboxes."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from mmswin.errors import DataError
from mmswin.inference import predictor, raster
from mmswin.inference.coco_ids import ids_from_file

DETECTOR, SEGMENTOR = "cascade-mask-rcnn_swin-micro_fpn_shapes", "upernet_swin-micro_shapes"
FIND_FOUR = ["model.test_cfg.rcnn.score_thr=0", "model.test_cfg.rcnn.max_per_img=4"]
AWKWARD = ('say "$x$"', "{two}\nlines\x1b[31m", "港口")


def record(name):
    return json.loads(Path(f"out/{name}.pred.json").read_bytes())


def labels(name):
    return np.array(Image.open(f"out/{name}.labels.png"))


def mosaic(scenes):
    return np.hstack([Image.open(scenes / f"images/val/000{index}.png") for index in range(2)])


def test_coco_results_are_those_that_mmdets_evaluator_writes(cli, weights, scenes):
    options = ["--cfg-options", f"data_root={scenes}", *FIND_FOUR]
    cli("test", DETECTOR, weights(DETECTOR), *options, "test_evaluator.outfile_prefix=theirs")
    cli("predict", DETECTOR, weights(DETECTOR), scenes / "images/val", "--out", "out", *options)
    ours, theirs = (
        json.loads(Path(file).read_text()) for file in ("out/results.coco.json", "theirs.segm.json")
    )
    assert len(ours) == 12
    for one, other in zip(ours, theirs, strict=True):
        close = {key: pytest.approx(other[key], abs=1e-3) for key in ("bbox", "score")}
        assert one == {**other, **close}
    assert len(COCO("out/results.ids.json").loadRes("out/results.coco.json").anns) == 12


def test_a_tiles_objects_are_placed_in_the_whole_image(cli, weights, scenes):
    Image.fromarray(mosaic(scenes)[:, 5:]).save("both.png")
    Image.fromarray(mosaic(scenes)[:, 96:]).save("right.png")
    flags = ["--out", "out", "--score-thr", "0", "--tile", "96", "--tile-overlap", "0.05"]
    flags += ["--cfg-options", *FIND_FOUR, "model.test_cfg.rcnn.max_per_img=20"]
    output = cli("predict", DETECTOR, weights(DETECTOR), "both.png", "right.png", *flags)
    assert "187x96 pixels in 2x1 tiles" in output
    assert "images numbered from 1" in output
    beyond_other_tiles = [one for one in record("right")["objects"] if one["box"][0] > 6]
    assert beyond_other_tiles
    for one in beyond_other_tiles:
        box = pytest.approx(np.add(one["box"], (91, 0, 91, 0)).tolist(), abs=0.011)
        (same,) = [
            other
            for other in record("both")["objects"]
            if (other["label"], other["score"], other["box"]) == (one["label"], one["score"], box)
        ]
        moved = np.pad(coco_mask.decode(one["mask"]), ((0, 0), (91, 0)))
        assert (coco_mask.decode(same["mask"]) == moved).all()


def test_objects_of_a_large_whole_image_are_found_at_a_reduced_size(
    cli, weights, scenes, monkeypatch
):
    Image.fromarray(mosaic(scenes)).resize((700, 330)).save("a.png")
    flags = ["--out", "out", "--score-thr", "0", "--tile", "0", "--cfg-options", *FIND_FOUR]
    flags += ["model.test_cfg.rcnn.mask_thr_binary=0.2"]
    runs = []
    for affordable in (10**6, 50_000):
        monkeypatch.setattr(predictor, "_MASK_VALUES", 4 * affordable)
        cli("predict", DETECTOR, weights(DETECTOR), "a.png", *flags)
        runs.append(record("a")["objects"])
    assert len(runs[0]) == 4
    assert runs[0] != runs[1]
    for exact, reduced in zip(*runs, strict=True):
        assert reduced["box"] == pytest.approx(exact["box"], abs=0.02)
        assert coco_mask.iou([exact["mask"]], [reduced["mask"]], [0]) > 0.9


def test_tiled_labels_are_each_tiles_own_from_memory_or_disk(cli, weights, scenes, monkeypatch):
    pixels = mosaic(scenes)[:, :160]
    for name, part in {"both": pixels, "left": pixels[:, :96], "right": pixels[:, 64:]}.items():
        Image.fromarray(part).save(f"{name}.png")
    tifffile.imwrite("disk.tif", pixels, tile=(32, 32), compression="zlib")
    command = "predict", SEGMENTOR, weights(SEGMENTOR), "--tile", "96", "--out", "out"
    cli(*command, "both.png", "left.png", "right.png")
    monkeypatch.setattr(raster, "HELD_PIXELS", 0)
    cli(*command, "disk.tif")
    expected = np.hstack([labels("left")[:, :80], labels("right")[:, 16:]])
    assert len(np.unique(expected)) > 1
    assert (labels("both") == expected).all()
    assert (labels("disk") == expected).all()
    counts = {region["label"]: region["pixels"] for region in record("disk")["regions"]}
    assert counts == dict(zip(*np.unique(expected, return_counts=True), strict=True))
    assert not list(Path("out").glob(".*"))


def test_each_form_of_an_image_gives_the_clean_files_labels(cli, weights, scenes):
    pixels = mosaic(scenes)[:, :130]
    Path("in/deep").mkdir(parents=True)
    Image.fromarray(pixels).save("in/clean.png")
    Image.fromarray(pixels).convert("RGBA").save("in/alpha.PNG")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(pixels)).save("in/turned.png", exif=exif)
    bands = np.dstack([pixels, pixels // 2]).astype(np.uint16) * 16
    tifffile.imwrite("in/deep/six.tif", bands, photometric="minisblack", planarconfig="contig")
    Image.fromarray(pixels).save("in/cut.jpg")
    os.truncate("in/cut.jpg", os.path.getsize("in/cut.jpg") // 2)

    reader = "test_dataloader.dataset.pipeline.0"
    options = [f"{reader}.type=mmswin.LoadImage", f"{reader}.value_range=(0,4080)"]
    command = "predict", SEGMENTOR, weights(SEGMENTOR), "in", "--out"
    output = cli(*command, "out", "--cfg-options", *options, f"{reader}.bands=[1,2,3]", fails=True)
    assert "cut.jpg: it is damaged" in output
    assert "1 of 5 images could not be used" in output
    for name in ("alpha", "turned", "deep/six"):
        assert (labels(name) == labels("clean")).all()

    tifffile.imwrite("in/deep/six.tif", bands[..., :3])
    output = cli(*command, "stock", fails=True)
    assert "cut.jpg: it is damaged" in output
    for name in ("clean", "deep/six"):  # 12 bits, which OpenCV would turn nearly black
        assert (np.array(Image.open(f"stock/{name}.labels.png")) == labels("clean")).mean() > 0.99


def test_a_classifier_gives_mmpretrains_scores_and_its_names_stay_text(
    cli, weights, scenes, classifier
):
    from mmpretrain import ImageClassificationInferencer

    checkpoint, image = weights(classifier, AWKWARD), scenes / "images/val/0000.png"
    output = cli("predict", classifier, checkpoint, image, "--out", "out")
    assert r"{two}\nlines\x1b[31m" in output
    (expected,) = ImageClassificationInferencer(classifier, checkpoint, "cpu")(str(image))
    scores = expected["pred_scores"]
    assert record("0000")["classes"] == [
        {"label": label, "class": AWKWARD[label], "score": pytest.approx(scores[label], abs=1e-4)}
        for label in np.argsort(-scores)
    ]
    picture = np.array(Image.open("out/0000.pred.png"))
    assert (picture[:480:5, ::5] == Image.open(image)).all()
    bar = (picture[483] != 0).any(-1).sum()
    assert bar == pytest.approx(480 * scores.max(), abs=2)

    torch.save(torch.load(checkpoint)["state_dict"], "bare.pth")
    output = cli("predict", classifier, "bare.pth", image, "--out", "out", fails=True)
    assert "test_dataloader.dataset.metainfo.classes" in output


def test_a_shipped_classifier_needs_no_data(cli, weights, scenes):
    pytest.importorskip("mmpretrain")
    config, names = "vit-c1_patternnet-256x256", tuple(f"class {index}" for index in range(38))
    command = config, weights(config, names), scenes / "images/val/0000.png"
    cli("predict", *command, "--out", "out", "--top-k", "2")
    assert [one["class"] == names[one["label"]] for one in record("0000")["classes"]] == [True] * 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ids_are_found_by_path_and_class_name(tmp_path, encoding):
    names = {"b\\1.jpg": "x", "a/1.jpg": 0, "cafe\u0301.jpg": 7}
    coco = {
        "images": [{"file_name": name, "id": id} for name, id in names.items()],
        "categories": [{"id": 5, "name": "ship "}, {"id": 1, "name": "pe\u0301niche"}],
    }
    file = tmp_path / "ids.json"
    file.write_text(json.dumps(coco, ensure_ascii=False), encoding=encoding)
    images = [Path(name) for name in ("set/a/1.jpg", "set/b/1.jpg", "café.jpg", "new.jpg")]
    ids = ids_from_file(file, images, ["péniche", "ship", "tank"])
    assert (ids.images, ids.categories) == (dict(zip(images, [0, "x", 7], strict=False)), [1, 5, 2])
    assert "new.jpg" in ids.note
    assert "tank" in ids.note
    with pytest.raises(DataError, match="does not name these images"):
        ids_from_file(file, [Path("c/1.jpg")], ["ship"])
    with pytest.raises(DataError, match="none of the model's classes"):
        ids_from_file(file, images, ["tank"])
