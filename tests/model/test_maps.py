"""Georeferenced images with gaps, through trained models. tests/inference checks the geometry."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mmswin
from mmswin.explain.report.curves import ScoreCounts
from mmswin.explain.report.detection import DetectionTally
from mmswin.inference import raster
from mmswin.inference.maps import gdal
from mmswin.inference.predictor import Predictor
from tests.data import sets
from tests.model import runs
from tests.model.runs import assert_same, scene

IMAGE = scene(100, (64, 160))[0]
GAPS = np.zeros(IMAGE.shape[:2], bool)
GAPS[:, 70:] = True
CLEAR = np.dstack([IMAGE, np.where(GAPS, 0, 255).astype(np.uint8)])


def write_map(name="scene"):
    sets.save(Path(f"in/{name}.png"), CLEAR)
    Path(f"in/{name}.pgw").write_text("0.001\n0\n0\n-0.001\n10.0005\n49.9995\n")
    Path(f"in/{name}.png.aux.xml").write_text("<PAMDataset><SRS>EPSG:4326</SRS></PAMDataset>")
    return f"in/{name}.png"


def test_gaps_get_no_label_and_empty_tiles_no_model(segmentor, monkeypatch):
    predict, run, looks = segmentor.model.predict, Predictor.run, []
    expected = np.where(GAPS, 255, predict(IMAGE, tile=64).label_map)
    monkeypatch.setattr(Predictor, "run", lambda *given: looks.append(1) or run(*given))
    masked = np.ma.array(IMAGE, mask=np.dstack([GAPS] * 3))
    monkeypatch.setattr(raster, "HELD_PIXELS", 0)
    for image in (write_map(), Image.fromarray(CLEAR), masked):
        result = predict(image, tile=64)
        assert (result.label_map == expected).all()
    assert len(looks) == 3 * 2
    assert result.as_dict()["no_data"] == GAPS.sum()
    assert sum(one["pixels"] for one in result.as_dict()["regions"]) == (~GAPS).sum()
    assert (np.array(result.plot())[::3, ::3][GAPS] == IMAGE[GAPS]).all()
    assert ((predict(np.where(GAPS[..., None], np.nan, IMAGE)).label_map == 255) == GAPS).all()


def test_an_array_whose_bands_are_named_has_no_alpha(segmentor):
    predict = segmentor.model.predict
    assert_same(predict(CLEAR, bands=[1, 2, 3]), predict(IMAGE))
    assert ((predict(Image.fromarray(CLEAR), bands=[1, 2, 3]).label_map == 255) == GAPS).all()


def test_objects_in_gaps_are_dropped_and_masks_trimmed(detector):
    whole = detector.model.predict(IMAGE, 0)
    left, top, right, bottom = np.round(whole.boxes[0]).astype(int)
    opacity = np.full(GAPS.shape, 255, np.uint8)
    opacity[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1], opacity[::8] = 0, 0
    result = detector.model.predict(np.dstack([IMAGE, opacity]), 0)
    kept = [whole.scores.tolist().index(score) for score in result.scores.tolist()]
    assert kept
    assert 0 not in kept
    assert (result.masks != whole.masks[kept]).any()
    assert (result.masks == whole.masks[kept] & (opacity > 0)).all()


def test_an_image_without_data_has_no_result(run):
    result = run.model.predict(np.full((64, 64, 3), np.nan))
    assert result.summary() in ("no data", "nothing")
    assert result.save("out").exists()


def test_a_map_gives_a_map_also_beside_itself(run):
    rasterio = pytest.importorskip("rasterio", "1.4")
    result = run.model.predict(write_map(), 0, tile=0)
    for _ in range(2):
        assert len(run.model.save_predictions("in", "in", score_thr=0, tile=0).files) == 1
    file = Path("in", json.loads(Path("in/scene.pred.json").read_text())["map"])
    assert not list(Path("in").glob("scene-2*"))
    if result.label_map is not None:
        with rasterio.open(file) as labels:
            assert labels.bounds == pytest.approx((10, 49.936, 10.16, 50))
            assert (labels.read(1) == result.label_map).all()
    else:
        scores = [one["properties"]["score"] for one in json.loads(file.read_text())["features"]]
        expected = result.scores[:1] if result.boxes is None else result.scores
        assert scores == pytest.approx(expected.tolist(), abs=1e-4)


def test_without_rasterio_a_line_says_that_the_place_is_lost(segmentor, monkeypatch, capsys):
    with_it = segmentor.model.predict(write_map())
    monkeypatch.setattr(gdal, "is_installed", lambda: False)
    assert_same(segmentor.model.predict(write_map()), with_it)
    assert "keep its place only with rasterio" in capsys.readouterr().err


def test_labels_under_gaps_are_not_scored(segmentor):
    scores = []
    for name, fill in (("right", lambda labels: labels), ("wrong", lambda labels: 2 - labels)):
        for seed in (50, 51):
            (image, labels, _), opacity = scene(seed), np.tri(64, dtype=np.uint8) * 255
            sets.save(Path(f"{name}/images/{seed}.png"), np.dstack([image, opacity]))
            sets.save(Path(f"{name}/masks/{seed}.png"), np.where(opacity, labels, fill(labels)))
        scores.append(segmentor.model.test(name)["mIoU"])
    assert scores[0] == scores[1] > 50


def test_detections_in_gaps_are_not_scored(detector, monkeypatch):
    from mmdet.evaluation import CocoMetric

    data = runs.write_boxes(Path("data"), [50])
    (image, _, _), opacity = scene(50), np.full((64, 64), 255, np.uint8)
    left, top, right, bottom = detector.model.predict(image, 0).boxes[0].astype(int)
    opacity[top : bottom + 1, left : right + 1] = 0
    sets.save(data / "images/50.png", np.dstack([image, opacity]))
    scored, reported = [], []
    monkeypatch.setattr(ScoreCounts, "add", lambda _, labels, *__: reported.append(len(labels)))
    monkeypatch.setattr(CocoMetric, "compute_metrics", lambda _, all: scored.extend(all) or {})
    detector.model.test(data, report="out")
    expected = detector.model.predict(data / "images/50.png", 0).scores
    assert 0 < len(expected) < 6
    assert scored[0][1]["scores"] == pytest.approx(expected)
    assert sum(reported) == len(expected)


def test_the_report_misses_no_object_in_the_gaps_of_a_configs_own_data(detector, monkeypatch):
    data, (image, _, boxes) = runs.write_boxes(Path("data"), [51]), scene(51)
    opacity = np.tile(np.where(np.arange(64) < 32, 255, 0).astype(np.uint8), (64, 1))
    sets.save(data / "images/51.png", np.dstack([image, opacity]))
    changes = {
        "test_dataloader.dataset.data_root": str(data),
        "test_dataloader.dataset.ann_file": "annotations.json",
        "test_dataloader.dataset.data_prefix.img": "images/",
        "test_evaluator.ann_file": "data/annotations.json",
    }
    reported, add = [], DetectionTally.add

    def record(tally, index, info, sample):
        reported.extend(each["bbox"][:2] for each in info["instances"])
        add(tally, index, info, sample)

    monkeypatch.setattr(DetectionTally, "add", record)
    (config,) = detector.folder.glob("*.py")
    mmswin.load(detector.model.checkpoint, config, cfg_options=changes).test(report="out")
    assert reported == [boxes[0][:2]]
