"""``test --report`` with trained models. tests/report checks the figures themselves."""

import json
from pathlib import Path

import pytest
from PIL import Image

from tests.runs.processes.ranks import in_ranks, needs_fork

pytestmark = pytest.mark.slow


def record(folder):
    return json.loads(Path(folder, "report.json").read_bytes())


def test_the_report_agrees_with_the_metrics(run, cli):
    assert "index.html" in cli(
        "test", run.folder, "--data", run.data, "--split=all", "--report=out"
    )
    report = record("out")
    means, metrics, classes = report["means"], report["metrics"], report["classes"]
    if run.model.task == "detection":
        expected = [metrics[f"coco/{name}"] for name in ("bbox_mAP", "bbox_mAP_50", "segm_mAP")]
        assert [round(means[name], 3) for name in ("ap", "ap50", "mask_ap")] == expected
        assert [each["labelled"] for each in classes] == [5, 5]
    elif run.model.task == "segmentation":
        assert 100 * means["iou"] == pytest.approx(metrics["mIoU"], abs=0.01)
        assert sum(each["labelled"] for each in classes) == 10 * 64 * 64
    else:
        assert 10 * sum(each["right"] for each in classes) == pytest.approx(
            metrics["accuracy/top1"]
        )
    for example in report["worst"]:
        assert (run.data / example["file"]).is_file()
        assert Image.open(Path("out", example["picture"])).width >= 300
    assert Path("out/index.html").read_text().count("<img") == 2 + len(report["worst"])


def test_merged_views_have_curves_only_if_their_scores_are_kept(segmentor):
    segmentor.model.test(segmentor.data, tta="turns", report="out")
    (_, red, _) = record("out")["classes"]
    assert red["ap"] > 0.5
    assert red["best_f1"] >= red["f1"] - 0.01
    segmentor.model.test(segmentor.data, tta=True, report="out")
    assert "no curves" in record("out")["remarks"][-1]
    assert not list(Path("out").glob("curves.*"))


@needs_fork
def test_two_processes_count_each_image_once(detector):
    """Of five images, the second process is given one again."""

    def work(folder):
        detector.model.test(detector.data, split="all", report=folder)

    in_ranks(work, "two")
    in_ranks(work, "one", count=1)
    assert record("two") == record("one")
    assert len(record("two")["worst"]) == record("two")["images"] == 5
