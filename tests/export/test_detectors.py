"""R-CNNs against mmdet's own prediction, on real images where there are some."""

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import load_checkpoint

from mmswin.export import ExportError, export_onnx, paste_masks
from mmswin.export.detection import graph
from tests.checkpoint.test_golden import golden
from tests.checkpoint.test_recipes import PIXELS, build, narrow_cascade
from tests.export.files import OnnxFile
from tests.helpers import assert_all_close, randomise


def small_cascade():
    cfg = narrow_cascade()
    cfg.model.backbone.update(depths=(1, 1), num_heads=(1, 2))
    cfg.model.neck.update(in_channels=[16, 32], num_outs=3)
    cfg.model.rpn_head.anchor_generator.update(strides=[4, 8, 16], scales=[12])
    roi = cfg.model.roi_head
    roi.bbox_roi_extractor.featmap_strides = roi.mask_roi_extractor.featmap_strides = [4, 8]
    for head in roi.bbox_head:
        head.update(num_classes=3, num_shared_convs=0)
    roi.mask_head.update(num_classes=3, num_convs=1)
    cfg.model.test_cfg.rpn.update(nms_pre=100, max_per_img=60)
    cfg.model.train_cfg = None
    return cfg


def small_mask_rcnn():
    cfg = small_cascade()
    roi = cfg.model.roi_head
    cfg.model.type = "MaskRCNN"
    roi.update(type="StandardRoIHead", bbox_head=roi.bbox_head[0])
    del roi["num_stages"], roi["stage_loss_weights"]
    return cfg


def predict(model, images, scale=1.0):
    """mmdet's detections in ``[C, H, W]`` pixels that were resized by ``scale``."""
    from mmdet.structures import DetDataSample

    size = tuple(images[0].shape[1:])
    original = tuple(round(side / scale) for side in size)
    meta = {"img_shape": size, "ori_shape": original, "scale_factor": (scale, scale)}
    batch = {"inputs": images, "data_samples": [DetDataSample(metainfo=meta) for _ in images]}
    with torch.no_grad():
        return [sample.pred_instances for sample in model.test_step(batch)]


def assert_same_detections(file, model, images, scale=1.0):
    boxes, scores, labels, index, *masks = file(torch.cat([file.prepare(x) for x in images]))
    for number, expected in enumerate(predict(model, images, scale)):
        own = index == number
        assert own.any()
        assert torch.equal(labels[own], expected.labels)
        assert_all_close([boxes[own] / scale], [expected.bboxes], 10 * PIXELS)
        assert_all_close([scores[own]], [expected.scores])
        assert bool(masks) == ("masks" in expected)
        if masks:
            assert_same_masks(masks[0][own].numpy(), expected)


def assert_same_masks(probabilities, expected):
    """Every pixel agrees, but for those within rounding of the threshold, where CPUs differ."""
    theirs, boxes = expected.masks.numpy(), expected.bboxes.numpy()
    surely, perhaps = (
        paste_masks(probabilities, boxes, theirs.shape[1:], 0.5 + margin)
        for margin in (5e-6, -5e-6)
    )
    assert surely.any()
    assert theirs[surely].all()
    assert not theirs[~perhaps].any()


def test_the_authors_cascade_on_real_images(assets, tmp_path):
    import mmcv

    weights, recorded = golden(assets, "cascade_mask_rcnn")
    model = build(narrow_cascade())
    load_checkpoint(model, weights, strict=True)
    file = OnnxFile(export_onnx(model, tmp_path / "a.onnx").path)
    assert file.shapes["masks"] == ["detections", 28, 28]

    x = recorded["input"].float()
    boxes, scores, labels, _, masks = file(x)
    assert_all_close([boxes, scores], [recorded["boxes"], recorded["scores"]], PIXELS)
    assert torch.equal(labels, recorded["labels"])
    assert (
        paste_masks(masks.numpy(), boxes.numpy(), x.shape[2:]) == recorded["masks"].numpy()
    ).all()

    photos = [mmcv.imread(p) for p in sorted((assets / "data/coco_mini/val2017").iterdir())[:3]]
    pixels = [torch.from_numpy(mmcv.imrescale(each, 0.5)).permute(2, 0, 1) for each in photos]
    for each in pixels:
        assert_same_detections(file, model, [each], scale=0.5)
    assert_same_detections(file, model, [each[:, :150, :190] for each in pixels[:2]])


@pytest.mark.parametrize("kind", ["mask", "boxes"])
def test_other_r_cnns(kind, tmp_path):
    cfg = small_mask_rcnn() if kind == "mask" else small_cascade()
    if kind == "boxes":
        cfg.model.roi_head.update(mask_head=None, mask_roi_extractor=None)
        for head in cfg.model.roi_head.bbox_head:
            head.reg_class_agnostic = True
    cfg.model.test_cfg.rcnn.update(score_thr=0.3, max_per_img=500)  # so the threshold decides
    model = randomise(build(cfg))
    model.rpn_head.rpn_reg.weight.data /= 10
    model.rpn_head.rpn_cls.bias.data -= 16  # as after training, few anchors look like objects
    file = OnnxFile(export_onnx(model, tmp_path / "a.onnx").path)
    assert_same_detections(file, model, list(torch.randint(256, (2, 3, 75, 130))))
    assert model.roi_head.test_cfg.score_thr == 0.3


def test_no_detections_are_empty_outputs_and_do_not_blind_the_check(tmp_path, monkeypatch):
    cfg = small_mask_rcnn()
    cfg.model.test_cfg.rcnn.score_thr = 1.0
    model = randomise(build(cfg))
    file = OnnxFile(export_onnx(model, tmp_path / "a.onnx").path)
    shapes = [tuple(each.shape) for each in file(torch.randn(2, 3, 50, 70))]
    assert shapes == [(0, 4), (0,), (0,), (0,), (0, 28, 28)]

    pool = graph._pool  # a fault that only a batch with detections shows
    monkeypatch.setattr(graph, "_pool", lambda *given: pool(*given[:3], 0 * given[3]))
    with pytest.raises(ExportError, match=r"\[2, 3, 224, 224\] images it matches only \d+ of 40"):
        export_onnx(model, tmp_path / "b.onnx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_cfg.rcnn.nms.type": "soft_nms"}, "test_cfg.rcnn.nms is .*soft_nms"),
        ({"test_cfg.rcnn.nms.class_agnostic": True}, "test_cfg.rcnn.nms is .*class_agnostic"),
        ({"roi_head.bbox_roi_extractor.roi_layer.pool_mode": "max"}, "does not average"),
        ({"roi_head.bbox_roi_extractor.type": "GenericRoIExtractor"}, "GenericRoIExtractor"),
    ],
)
def test_what_the_graph_would_not_reproduce_is_refused(options, message, tmp_path):
    cfg = small_mask_rcnn()
    cfg.merge_from_dict({f"model.{key}": value for key, value in options.items()})
    with pytest.raises(ExportError, match=message):
        export_onnx(build(cfg), tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_a_one_stage_detector_is_refused(tmp_path):
    parts = {key: small_cascade().model[key] for key in ("backbone", "neck")}
    head = {"type": "RetinaHead", "num_classes": 2, "in_channels": 16, "stacked_convs": 1}
    model = {"type": "RetinaNet", "bbox_head": head, **parts}
    with pytest.raises(ExportError, match=r"this RetinaNet: .*Cascade Mask R-CNN.*backbone alone"):
        export_onnx(build(Config({"model": model, "default_scope": "mmdet"})), tmp_path / "a.onnx")
