"""RepPoints v2 against the authors' files, mmcv's and mmdet's parts, and definitions by hand."""

import json
import math
from pathlib import Path

import pytest
import torch
from mmcv.ops import DeformConv2d
from mmdet.models.task_modules import MlvlPointGenerator, PointAssigner
from mmdet.structures import DetDataSample
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import load_checkpoint, load_state_dict
from mmengine.structures import InstanceData
from safetensors.torch import load_file

from mmswin.compare.flops import count_flops, count_parameters
from mmswin.config.adaptation.sizes import zoom
from mmswin.det.reppoints import NearestPointAssigner
from mmswin.det.reppoints.criterion import Maps
from mmswin.det.reppoints.layers import PointConv
from mmswin.errors import MMSwinError
from mmswin.runs.config import load_config
from mmswin.runs.training import train
from tests.configs.test_real_images import two_steps
from tests.det import reppoints_by_hand as by_hand
from tests.helpers import SMALL, assert_all_close, data_root, randomise

SWIN_T = "reppoints-v2_swin-t_bifpn_3x_coco"
STRIDES = (8, 16, 32, 64, 128)


def narrowed(width, corner_width, backbone):
    """Options that leave the recipe as it is, but for its widths."""
    backbone = {"_delete_": True, "type": "mmswin.SwinTransformer", **backbone}
    head = ("in_channels", "feat_channels", "point_feat_channels")
    return {
        "model.backbone": {**backbone, "out_indices": (1, 2, 3)},
        "model.neck.in_channels": [backbone["embed_dims"] * factor for factor in (2, 4, 8)],
        "model.neck.out_channels": width,
        "model.bbox_head.corner_dim": corner_width,
        **{f"model.bbox_head.{name}": width for name in head},
    }


GOLDEN = narrowed(64, 32, {"embed_dims": 16, "depths": (2, 2, 2, 2), "num_heads": (1, 2, 4, 8)})
TINY = {
    **narrowed(8, 4, SMALL),
    "model.bbox_head.num_classes": 3,
    "model.bbox_head.norm_cfg.num_groups": 2,
    "model.neck.norm_cfg.num_groups": 2,
}


@pytest.fixture(autouse=True)
def _scope():
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


def build(options):
    return MODELS.build(load_config(SWIN_T, options).model)


def objects_in(size, count):
    """Boxes from a few pixels to the whole image, some of them crowded, one at the far edges."""
    limits = torch.tensor(size[::-1], dtype=torch.float32)
    sides = limits * (0.03 + 0.97 * torch.rand(count, 1) ** 2) * (0.5 + torch.rand(count, 2) / 2)
    starts = (limits - sides) * torch.rand(count, 2)
    boxes = torch.cat([starts, starts + sides], 1)
    boxes[:1, 2:] = limits
    boxes[1:3] = boxes[3:5] * 0.98 if count > 4 else boxes[1:3]
    return InstanceData(bboxes=boxes, labels=torch.randint(3, (count,)))


def random_maps(batch, size):
    """Head outputs whose boxes are a few cells wide, and now and then inverted."""

    def levels(channels):
        shapes = [[math.ceil(side / stride) for side in size] for stride in STRIDES]
        return [torch.randn(batch, channels, *shape) for shape in shapes]

    spread = torch.tensor([-1.5, -1.5, 1.5, 1.5, *[0] * 14])[:, None, None]
    first, refined = ([each + spread for each in levels(18)] for _ in range(2))
    return levels(3), first, refined, levels(2), levels(4), levels(3)


def as_lists(maps):
    return [[level.tolist() for level in levels] for levels in maps]


def assert_same_rows(ours, theirs, tolerance=1e-3):
    """Whatever their order, which rounding decides among equal scores."""
    assert len(ours) == len(theirs) > 0
    distances = (ours[:, None] - theirs).abs().amax(2)
    assert max(distances.amin(0).max(), distances.amin(1).max()) < tolerance


def as_table(found):
    return torch.column_stack([found.bboxes, found.scores, found.labels])


def batch_of(size, counts):
    images = [torch.randint(256, (3, *size), dtype=torch.uint8) for _ in counts]
    meta = {"img_shape": size, "ori_shape": size, "scale_factor": (1, 1)}
    samples = [DetDataSample(metainfo=meta, gt_instances=objects_in(size, n)) for n in counts]
    return {"inputs": images, "data_samples": samples}


def test_takes_every_key_of_the_released_file(assets):
    shapes = json.loads((assets / "golden" / "keys_reppoints-v2_swin-t.json").read_text())
    with torch.device("meta"):
        model = build({})
        load_state_dict(model, {key: torch.empty(shapes[key]) for key in shapes}, strict=True)
    assert sum(parameter.numel() for parameter in model.parameters()) == 44_916_202
    # In their order too, which an optimiser's state depends on.
    ours, theirs = (
        [k for k in keys if "backbone" not in k] for keys in (model.state_dict(), shapes)
    )
    assert ours == theirs


@pytest.mark.parametrize(
    ("backbone", "millions", "billions"), [("swin-t", 45, 283), ("r50", 42, 274)]
)
def test_has_the_papers_size(backbone, millions, billions):
    with torch.device("meta"):
        model = MODELS.build(load_config(SWIN_T.replace("swin-t", backbone), {}).model)
    assert round(count_parameters(model) / 1e6) == millions
    assert count_flops(model, (1280, 800)) / 1e9 == pytest.approx(billions, rel=0.03)


@pytest.mark.parametrize("loader", ["mmengine", "torch"])
@torch.no_grad()
def test_equals_the_authors_code(assets, loader):
    model = build({**GOLDEN, "model.test_cfg.max_per_img": 20}).eval()
    path = str(assets / "golden" / "reppoints_v2.pth")
    if loader == "mmengine":
        load_checkpoint(model, path, strict=True)
    else:
        model.load_state_dict(torch.load(path, weights_only=True)["state_dict"])
    golden = load_file(assets / "golden" / "reppoints_v2.safetensors")
    levels = model.extract_feat(golden["input"].float())
    for name, ours in zip(("neck", *Maps._fields), (levels, *model.bbox_head(levels)), strict=True):
        assert_all_close(ours, [golden[f"{name}{level}"] for level in range(5)])
    (found,) = model.bbox_head.predict(levels, [DetDataSample(metainfo={"img_shape": (256, 256)})])
    assert_all_close([found.scores], [golden["scores"]], 1e-5)
    expected = torch.column_stack([golden[name] for name in ("boxes", "scores", "labels")])
    assert_same_rows(as_table(found), expected)


@pytest.mark.slow
def test_the_commands_take_the_authors_file(assets, cli):
    path, root = assets / "golden" / "reppoints_v2.pth", data_root(assets, SWIN_T)
    options = {
        **GOLDEN,
        **two_steps(root),
        "load_from": str(path),
        "optim_wrapper.optimizer.lr": 0,
        "default_hooks.checkpoint": {"type": "CheckpointHook", "by_epoch": False, "interval": 2},
        "test_dataloader.dataset.indices": 2,
        **{f"{split}_dataloader.num_workers": 0 for split in ("train", "val", "test")},
    }
    cfg = load_config(SWIN_T, options, Path("run"))
    zoom(cfg, 0.15)
    cfg.dump("narrow.py")
    train(cfg)
    expected, trained = build(GOLDEN), build(GOLDEN)
    load_checkpoint(expected, str(path), strict=True)
    load_checkpoint(trained, "run/iter_2.pth", strict=True)
    torch.testing.assert_close(trained.state_dict(), expected.state_dict(), rtol=0, atol=0)

    assert "bbox_mAP" in cli("test", "narrow.py", path)  # it refuses a file that leaves any gap
    image, found = min((root / "val2017").iterdir()), []
    for out, checkpoint in enumerate([path, "run/iter_2.pth"]):
        cli("predict", "narrow.py", checkpoint, image, "--out", out)
        found.append(json.loads(Path(f"{out}/{image.stem}.pred.json").read_text())["objects"])
    assert found[0] == found[1]
    # These weights invert most boxes, which predict leaves out.
    boxes = torch.tensor([each["box"] for each in found[0]])
    assert 0 < len(boxes) < cfg.model.test_cfg.max_per_img
    assert (boxes[:, 2:] >= boxes[:, :2]).all()


@pytest.mark.parametrize("size", [(7, 10), (1, 2)])
def test_point_convolution_is_mmcvs_deformable_one(size):
    ours, theirs = randomise(PointConv(5, 4, 3)), DeformConv2d(5, 4, 3, padding=1)
    theirs.load_state_dict(ours.state_dict())
    features = torch.randn(2, 5, *size, requires_grad=True)
    points = (2 * torch.randn(2, 18, *size)).requires_grad_()
    taps = torch.cartesian_prod(*[torch.arange(-1.0, 2)] * 2).view(1, 18, 1, 1)
    upstream = torch.randn(2, 4, *size)

    def with_gradients(layer, where):
        out = layer(features, where)
        return [out, *torch.autograd.grad(out, [features, points, layer.weight], upstream)]

    assert_all_close(with_gradients(ours, points), with_gradients(theirs, points - taps))


@pytest.mark.parametrize(("count", "positions"), [(0, 1), (40, 1), (40, 3)])
def test_first_assignment_is_mmdets(count, positions):
    sizes = [(640 // stride, 768 // stride) for stride in STRIDES]
    grid = MlvlPointGenerator(STRIDES, offset=0).grid_priors(sizes, device="cpu", with_stride=True)
    arguments = InstanceData(priors=torch.cat(grid)), objects_in((640, 768), count)
    ours, theirs = (
        kind(4, positions).assign(*arguments) for kind in (NearestPointAssigner, PointAssigner)
    )
    assert torch.equal(ours.gt_inds, theirs.gt_inds)
    assert torch.equal(ours.labels, theirs.labels)


@pytest.mark.parametrize(
    "images",
    [
        [((160, 224), 9), ((96, 160), 6), ((160, 96), 0)],
        [((75, 131), 5)],
        [((64, 64), 0)],
    ],
    ids=["padded batch", "odd size", "no objects"],
)
def test_losses_equal_their_definitions(images):
    maps = random_maps(len(images), images[0][0])
    objects = [objects_in(*image) for image in images]
    metas = [{"pad_shape": size} for size, _ in images]
    losses = build(TINY).bbox_head.loss_by_feat(*maps, objects, metas)
    described = [
        (size, each.bboxes.tolist(), each.labels.tolist())
        for (size, _), each in zip(images, objects, strict=True)
    ]
    expected = by_hand.losses(as_lists(maps), described, STRIDES)
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected, rel=1e-4)


def test_boxes_snap_to_corners_as_defined():
    """The authors' recorded boxes all come from the finest level, which does not snap."""
    head = build({**TINY, "model.test_cfg.nms_pre": 20, "model.test_cfg.score_thr": 0.4}).bbox_head
    maps, sizes = random_maps(2, (160, 224)), [(150, 224), (160, 131)]
    metas = [{"img_shape": size, "scale_factor": (2, 4)} for size in sizes]
    results = head.predict_by_feat(*maps, batch_img_metas=metas, rescale=True, with_nms=False)
    for image, (size, found) in enumerate(zip(sizes, results, strict=True)):
        rows = by_hand.candidates(as_lists(maps), image, (160, 224), size, STRIDES, 20, 0.4)
        assert_same_rows(as_table(found), torch.tensor(rows) / torch.tensor([2, 4, 2, 4, 1, 1]))


def test_the_second_stage_sends_a_tenth_of_its_gradient_to_the_first_points():
    head, level = randomise(build(TINY).bbox_head), torch.randn(1, 8, 6, 7)

    def gradient():
        maps = Maps(*head([level]))
        total = maps.cls[0].sum() + maps.points_refine[0].sum()
        return torch.autograd.grad(total, head.reppoints_pts_init_out.bias)[0]

    tenth, head.gradient_mul = gradient(), 1.0
    assert tenth.abs().min() > 0
    assert_all_close([10 * tenth], [gradient()], 1e-3)
    head.gradient_mul = 0.0
    assert not gradient().any()


def test_starts_from_the_authors_initial_weights():
    model = build(GOLDEN)
    model.init_weights()
    head = model.bbox_head
    for layer in (head.cls_convs[0].conv, head.shared_convs[0].conv, head.reppoints_cls_conv):
        assert layer.weight.std().item() == pytest.approx(0.01, rel=0.05)
    for layer in (head.reppoints_cls_out, head.reppoints_sem_out, head.reppoints_hem_br_score_out):
        assert_all_close([layer.bias.sigmoid()], [torch.full_like(layer.bias, 0.01)])
    xavier_bound = math.sqrt(6 / (2 * 64 * 9))
    weight = model.neck.bi_fpn[1].out_combine_conv[0].conv.weight
    assert weight.abs().max().item() == pytest.approx(xavier_bound, rel=0.01)


@pytest.mark.parametrize("is_mixed", [False, True], ids=["float32", "bfloat16"])
@pytest.mark.parametrize(("size", "counts"), [((67, 45), [3]), ((64, 96), [0, 0]), ((9, 14), [1])])
def test_every_parameter_gets_a_gradient(size, counts, is_mixed):
    """As DDP demands, even of a process whose images are empty."""
    options = {"model.data_preprocessor.pad_size_divisor": 1, "model.test_cfg.score_thr": 0}
    model = build({**TINY, **options})
    batch = model.data_preprocessor(batch_of(size, counts), training=True)
    with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
        losses = model(**batch, mode="loss")
        found = model(**batch, mode="predict")[0].pred_instances
    sum(losses.values()).backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None, name
        assert parameter.grad.isfinite().all(), name
    assert len(found) > 0
    assert {each.dtype for each in (found.bboxes, found.scores, *losses.values())} == {
        torch.float32
    }


def test_boxes_without_area_or_beyond_the_image_give_finite_gradients():
    head, size = build(TINY).bbox_head, (64, 96)
    maps = [[level.requires_grad_() for level in levels] for levels in random_maps(1, size)]
    boxes = torch.tensor([[8.0, 8, 8, 8], [5, 9, 5, 40], [-30, -20, 200, 100], [99, 70, 120, 90]])
    objects = InstanceData(bboxes=boxes, labels=torch.tensor([0, 1, 2, 0]))
    total = sum(head.loss_by_feat(*maps, [objects], [{"pad_shape": size}]).values())
    assert total.isfinite()
    gradients = torch.autograd.grad(total, [level for levels in maps for level in levels])
    assert all(each.isfinite().all() for each in gradients)


def test_positions_on_a_crowd_learn_no_class_if_the_assigner_ignores_them():
    head = build({**TINY, "model.train_cfg.refine.assigner.ignore_iof_thr": 0.5}).bbox_head
    size, (logits, first, *rest) = (64, 192), random_maps(1, (64, 192))
    for level in first:  # boxes of one cell
        level[:, :4] = torch.tensor([0, 0, 1, 1])[:, None, None]
    objects = InstanceData(bboxes=torch.tensor([[9.0, 9, 50, 50]]), labels=torch.tensor([1]))
    crowd = InstanceData(bboxes=torch.tensor([[128.0, 0, 192, 64]]))
    logits[0].requires_grad_()
    losses = head.loss_by_feat(logits, first, *rest, [objects], [{"pad_shape": size}], [crowd])
    (gradient,) = torch.autograd.grad(losses["loss_cls"], logits[0])
    assert gradient[..., : 128 // 8].all()
    assert not gradient[..., 128 // 8 :].any()


def test_mixed_precision_does_not_round_coordinates():
    """bfloat16 has steps of 8 beyond 1024."""
    head, size = build(TINY).bbox_head, (32, 2400)
    maps = [[level.bfloat16() for level in levels] for levels in random_maps(1, size)]
    objects, metas = [objects_in(size, 6)], [{"pad_shape": size, "img_shape": size}]

    def results(maps):
        (found,) = head.predict_by_feat(*maps, batch_img_metas=metas)
        return [found.bboxes, *head.loss_by_feat(*maps, objects, metas).values()]

    layer, features = randomise(PointConv(2, 2, 3)), torch.randn(1, 2, 4, 300).bfloat16()
    points = torch.randn(1, 18, 4, 300)
    with torch.autocast("cpu", torch.bfloat16):
        mixed, sampled = results(maps), layer(features, points)
    assert_all_close(mixed, results([[level.float() for level in each] for each in maps]), 0)
    assert_all_close([sampled.float()], [layer(features.float(), points)], 0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model.backbone.out_indices": (0, 1, 2, 3)}, r"gives \[8, 16, 32, 64\].*out_indices"),
        (
            {"model.backbone.out_indices": (0, 1, 2), "model.neck.in_channels": [8, 16, 32]},
            r"point_strides=\[8, .*are \[16, 8, 4, 2, 1\] wide",
        ),
        ({"model.neck.num_outs": 4}, "point_strides.*num_outs"),
        ({"model.neck.num_outs": 2}, "3 inputs.*num_outs=2"),
        ({"model.bbox_head.num_classes": 2}, "class 2.*num_classes=2"),
        ({"model.bbox_head.num_points": 8}, "num_points=8 must be a square"),
        ({"model.train_cfg": None}, "without the model's train_cfg"),
    ],
)
def test_refuses_a_config_that_does_not_fit(options, message):
    def step():
        model = build({**TINY, **options})
        model(**model.data_preprocessor(batch_of((64, 64), [20]), training=True), mode="loss")

    with pytest.raises(MMSwinError, match=message):
        step()


def test_the_neck_can_skip_the_backbones_first_output():
    options = {"model.neck.in_channels": [8, 16, 32, 64], "model.neck.start_level": 1}
    skipping, plain = build({**TINY, **options}).neck, randomise(build(TINY).neck)
    skipping.load_state_dict(plain.state_dict())
    inputs = [torch.randn(1, 8 << i, 32 >> i, 32 >> i) for i in range(4)]
    assert_all_close(skipping(inputs), plain(inputs[1:]), 0)
