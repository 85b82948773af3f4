import csv
import io
import json

from mmswin.compare import plot, tables
from mmswin.compare.report import Report, Row, Run


def report(*rows, **settings):
    return Report("recipe", 1280, 800, list(rows), **settings)


def measured(name, weights="w.pth", **metrics):
    return Row(name, weights, 86_000_000, 28_000_000, 745 * 10**9, 96 * 10**9, metrics=metrics)


def test_markdown_shows_the_headline_metrics_and_the_size():
    row = measured("swin-t", **{"coco/bbox_mAP": 0.505, "coco/bbox_mAP_50": 0.693})
    lines = tables.as_markdown(report(row, Row("r50", error="No\nmemory."), seed=3)).splitlines()
    assert lines[2:6] == [
        "| Backbone | Weights | Params, M | FLOPs, G | bbox_mAP |",
        "| --- | --- | --: | --: | --: |",
        "| swin-t | pretrained | 86.0 (28.0) | 745.0 (96.0) | 0.505 |",
        "| r50 | failed |  |  |  |",
    ]
    assert "1280 wide and 800 high" in lines[7]
    assert lines[8].endswith("seed 3.")
    assert lines[9:] == ["- Weights: swin-t, w.pth.", "- r50 failed: No memory."]


def test_several_seeds_show_their_spread_and_which_gaps_lie_within_it():
    rows = [measured(name) for name in ("swin-t", "r50", "r18")]
    for row, scores in zip(rows, [(60, 62, 64), (55, 58, 61), (50, 51, 52)], strict=True):
        row.take([Run(seed, {"mIoU": score}) for seed, score in enumerate(scores)])
    text = tables.as_text(report(*rows))
    assert all(cell in text for cell in ("62 ± 2\n", "58 ± 3\n", "51 ± 1\n", "seeds 0, 1, 2."))
    assert "swin-t and r50 overlap" in text
    assert "r18 overlap" not in text
    saved = csv.DictReader(io.StringIO(tables.as_csv(report(*rows))))
    assert [float(row["mIoU_std"]) for row in saved] == [2, 3, 1]


def test_a_users_text_stays_text():
    name, weights = "=SUM(A1)|<b>$x_", '@here,"a".pth'
    given = report(measured("swin-t", weights, **{name: -1.5}), data="[a](b)", seed=0)
    (row,) = csv.DictReader(io.StringIO(tables.as_csv(given)))
    assert (row["weights"], row[f"'{name}"]) == (f"'{weights}", "-1.5")
    markdown = tables.as_markdown(given)
    assert r"| =SUM(A1)\|\<b\>\$x\_ |" in markdown
    assert r"\[a\](b)" in markdown
    assert json.loads(tables.as_json(given))["rows"][0]["metrics"] == {name: -1.5}
    assert plot.as_png(given).startswith(b"\x89PNG")


def test_unequal_pretraining_is_said_in_every_format():
    rows = measured("swin-l", "l_22k.pth"), measured("r50"), measured("swin-t-d4", None)
    for render in (tables.as_text, tables.as_markdown, tables.as_csv, tables.as_json):
        assert "all but swin-t-d4 are pretrained" in render(report(*rows))
        assert "only swin-l had ImageNet-22K" in render(report(*rows))
        assert "like for like" not in render(report(rows[1], measured("swin-t")))
    assert plot.as_png(report(*rows)) is None
