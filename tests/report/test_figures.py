"""A report's figures against pycocotools' and the toolboxes' own metrics."""

import csv
import json
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData, PixelData
from mmseg.evaluation import IoUMetric
from mmseg.structures import SegDataSample
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmswin.errors import ArgumentError
from mmswin.explain.report import segmentation, writing
from mmswin.explain.report.classification import ClassificationTally
from mmswin.explain.report.detection import DetectionTally
from mmswin.explain.report.page import Example, Subject
from mmswin.explain.report.segmentation import SegmentationTally
from mmswin.explain.report.tally import WORST

CLASSES, COLOURS, SIDE = ("a", "b", "c", "absent"), np.zeros((4, 3), np.uint8), 64


def add_scene(tally, index, objects, found):
    """Objects are (box, label, is crowd), and detections (box, label, score)."""
    instances = [
        {"bbox": box, "bbox_label": label, "ignore_flag": crowd, "mask": [triangle(box)]}
        for box, label, crowd in objects
    ]
    masks = np.array([coco_mask.decode(runs(box)) for box, _, _ in found], bool)
    predicted = InstanceData(
        bboxes=torch.tensor([box for box, _, _ in found]).float().reshape(-1, 4),
        labels=torch.tensor([label for _, label, _ in found]).long(),
        scores=torch.tensor([score for _, _, score in found]),
        masks=torch.from_numpy(masks).reshape(-1, SIDE, SIDE),
    )
    info = {"instances": instances, "height": SIDE, "width": SIDE}
    tally.add(index, info, DetDataSample(pred_instances=predicted))


def triangle(box):
    left, top, right, bottom = box
    return [left, top, right, top, left, bottom]


def runs(box):
    return coco_mask.frPyObjects([triangle(box)], SIDE, SIDE)[0]


def test_a_detectors_figures_are_pycocotools():
    random, tally = np.random.default_rng(0), DetectionTally(CLASSES, COLOURS, scores_masks=True)
    truth, results = [], []

    def coco_entry(image, box, label):
        size = [box[2] - box[0], box[3] - box[1]]
        shape = {"bbox": [*box[:2], *size], "area": 1, "segmentation": runs(box)}
        return {"image_id": image, "category_id": label, **shape}

    for image in range(25):
        objects, found = [], []
        for _ in range(random.integers(6)):
            corner, label = random.integers(4, 30, 2), int(random.integers(3))
            box = np.r_[corner, corner + random.integers(12, 28, 2)]
            objects.append((box.tolist(), label, int(random.random() < 0.15)))
            for _ in range(random.integers(4)):  # scores tie, and some classes are wrong
                guess = label if random.random() < 0.7 else int(random.integers(4))
                near = (box + random.integers(-3, 4, 4)).tolist()
                found.append((near, guess, int(random.integers(1, 32)) / 32))
        add_scene(tally, image, objects, found)
        truth += [coco_entry(image, box, label) | {"iscrowd": on} for box, label, on in objects]
        results += [coco_entry(image, box, label) | {"score": s} for box, label, s in found]

    def evaluated(kind, above=0.0):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": id, "height": SIDE, "width": SIDE} for id in range(25)],
            "categories": [{"id": id} for id in range(4)],
            "annotations": [each | {"id": id} for id, each in enumerate(truth, 1)],
        }
        coco.createIndex()
        check = COCOeval(coco, coco.loadRes([dict(r) for r in results if r["score"] > above]), kind)
        check.evaluate()
        check.accumulate()
        precision, recall = check.eval["precision"][..., :3, 0, -1], check.eval["recall"]
        return precision.mean(1), recall[0, :3, 0, -1]

    assessment = tally.assess()
    table, (boxes, _), (masks, _) = assessment.table, evaluated("bbox"), evaluated("segm")
    np.testing.assert_allclose(table["ap"], [*boxes.mean(0), np.nan])
    np.testing.assert_allclose(table["ap50"][:3], boxes[0])
    np.testing.assert_allclose(table["mask_ap"][:3], masks.mean(0))
    assert 0.05 < assessment.means()["mask_ap"] < assessment.means()["ap"]
    np.testing.assert_allclose(table["recall"][:3], evaluated("bbox", assessment.threshold)[1])
    curves = [assessment.curves[label].recall[600] for label in range(3)]
    np.testing.assert_allclose(curves, evaluated("bbox", 0.6)[1])


def test_a_detectors_threshold_confusion_and_worst_image():
    tally = DetectionTally(CLASSES, COLOURS, scores_masks=False)
    one, two, three = ([x, 0, x + 10, 10] for x in (0, 20, 40))
    add_scene(tally, 0, [(one, 0, 0), (two, 2, 1)], [(one, 0, 0.6), (two, 2, 0.9), (two, 0, 0.2)])
    found = [(one, 0, 0.9), (one, 0, 0.8), (two, 2, 0.7)]  # right, twice, and another class
    add_scene(tally, 1, [(one, 0, 0), (two, 1, 0), (three, 1, 0)], found)
    assessment = tally.assess()
    assert assessment.threshold == pytest.approx(0.4, abs=0.002)
    assert assessment.confusion == {(0, 0): 2, (4, 0): 1, (1, 2): 1, (1, 4): 1}
    assert list(assessment.images.items()) == [
        (1, {"missed": 2, "wrong": 2, "right": 1}),
        (0, {"missed": 0, "wrong": 0, "right": 1}),
    ]
    assert tally.draw(0, None) is None


@pytest.mark.parametrize("logits", [1, 3])
def test_a_segmentors_figures_are_mmsegs(logits, monkeypatch):
    monkeypatch.setattr(segmentation, "_PART", 100)
    classes, metric, seen = CLASSES[: max(logits, 2)], IoUMetric(), []
    metric.dataset_meta = {"classes": classes}
    first, second = (SegmentationTally(classes, COLOURS[:3], 255, True) for _ in range(2))
    for index in range(2 * WORST):
        scores = torch.randn(logits, 9, 7 + index)
        scores = scores.sigmoid() if logits == 1 else scores
        predicted = (scores > 0.5).float() if logits == 1 else scores.argmax(0, keepdim=True)
        noise = torch.randint(len(classes) + 1, predicted.shape)
        noise[noise == len(classes)] = 255
        truth = predicted.long().where(torch.rand(predicted.shape) < 0.5, noise)
        maps = {"seg_logits": scores, "pred_sem_seg": predicted, "gt_sem_seg": truth}
        sample = SegDataSample(**{name: PixelData(data=each) for name, each in maps.items()})
        (first, second)[index % 2].add(index, {}, sample)
        metric.process({}, [sample.to_dict()])
        chance = scores[0] if logits == 1 else scores.softmax(0)[1]
        seen.append(torch.stack([chance[truth[0] != 255], truth[truth != 255]]))
    first.merge(second)

    assessment = first.assess()
    right, union, predicted, labelled = (sum(each) for each in zip(*metric.results, strict=True))
    for name, whole in (("iou", union), ("precision", predicted), ("recall", labelled)):
        np.testing.assert_allclose(assessment.table[name], right / whole, rtol=1e-6)
    chance, truth = torch.cat(seen, 1)
    assert assessment.curves[1].right[250] == (truth[chance > 0.25] == 1).sum()
    assert assessment.curves[1].wrong[250] == (truth[chance > 0.25] != 1).sum()
    accuracy = [float(each[0].sum() / each[3].sum()) for each in metric.results]
    assert [accuracy[index] for index in assessment.images] == sorted(accuracy)
    assert list(first._maps) == list(assessment.images)[:WORST]  # and no other image is kept


def classified(classes, count):
    structures = pytest.importorskip("mmpretrain.structures")
    tally, labels = ClassificationTally(classes, COLOURS), torch.randint(3, (count,))
    scores = (torch.randn(count, 4) + 1.5 * torch.eye(4)[labels]).softmax(1)
    for index, (label, own) in enumerate(zip(labels, scores, strict=True)):
        tally.add(index, {}, structures.DataSample().set_gt_label(label).set_pred_score(own))
    return tally, scores, labels


def test_a_classifiers_figures_are_mmpretrains():
    metrics = pytest.importorskip("mmpretrain.evaluation")
    tally, scores, labels = classified(CLASSES, 200)
    assessment = tally.assess()
    matrix = [[assessment.confusion[row, column] for column in range(4)] for row in range(4)]
    assert matrix == metrics.ConfusionMatrix.calculate(scores, labels).tolist()
    (expected,) = metrics.SingleLabelMetric.calculate(scores, labels, average=None)
    for name, values in zip(("precision", "recall", "f1"), expected, strict=False):
        np.testing.assert_allclose(100 * assessment.table[name][:3], values[:3], rtol=1e-5)
    areas = metrics.AveragePrecision.calculate(scores, torch.eye(4)[labels], average=None)
    # Scores within a thousandth of each other tie here, and not there.
    np.testing.assert_allclose(100 * assessment.table["ap"][:3], areas[:3], atol=0.2)
    own = scores[:, 0].double().mul(1000).ceil()
    at_each_hit = [(labels[own >= step] == 0).double().mean() for step in own[labels == 0]]
    assert assessment.table["ap"][0] == pytest.approx(np.mean(at_each_hit))

    def f1(threshold):
        found = scores[:, 0] > threshold
        return float(2 * (labels[found] == 0).sum() / (found.sum() + (labels == 0).sum()))

    assert f1(assessment.table["best_threshold"][0]) == max(f1(n / 1000) for n in range(1000))


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(file.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.filterwarnings("error:Glyph")
def test_names_stay_text_and_only_a_report_is_replaced(tmp_path):
    classes = ("<script>x</script>", "=$\\frac{$", "{{ 1 }} 猫", "two\nlines")
    assessment, file = classified(classes, 30)[0].assess(), "@<video>\udcff.png"
    subject = Subject("<video>", "<video>", "classification", {"<video>": 1.0, "x": np.nan})
    worst = [Example(file, Image.new("RGB", (8, 8)), classes[0])]
    names = dict.fromkeys(range(30), file)
    (tmp_path / "worst-02.png").touch()
    with pytest.raises(ArgumentError, match=r"worst-02\.png would be replaced"):
        writing.require_free(tmp_path, None)

    page = Page(writing.write_report(tmp_path, subject, assessment, names, worst))
    assert (page.tags.count("script"), page.tags.count("video")) == (1, 0)
    assert {*classes[:3], "two\\nlines", "@<video>\\udcff.png"} <= set(page.texts)
    for name in ("classes", "confusion", "curves", "images"):
        with (tmp_path / f"{name}.csv").open(encoding="utf-8", newline="") as table:
            cells = [cell for row in csv.reader(table) for cell in row]
        assert f"'{classes[1]}" in cells
        assert not any(cell.startswith(("=", "@")) for cell in cells)
    record = json.loads((tmp_path / "report.json").read_bytes(), parse_constant=pytest.fail)
    assert tuple(each["class"] for each in record["classes"]) == classes
    writing.require_free(tmp_path, None)
    assert [each.name for each in tmp_path.glob("worst*")] == ["worst-01.png"]
    with pytest.raises(ArgumentError, match="among the data"):
        writing.require_free(tmp_path / "report", tmp_path)
