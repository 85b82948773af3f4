"""Accelerated models against the toolboxes' own classes, with the same weights."""

import copy
import pickle
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import HOOKS, MODELS, DefaultScope
from mmengine.structures import InstanceData, PixelData
from torch import nn

import mmswin
from mmswin.compare.flops import count_flops
from mmswin.errors import ArgumentError
from mmswin.ops.native import library
from mmswin.runs.config import load_config
from mmswin.settings import nested_dicts
from tests.helpers import ROOT, SMALL, randomise
from tests.native import needs_kernels, operators

mmdet = pytest.importorskip("mmdet.structures")
mmseg = pytest.importorskip("mmseg.structures")
pytestmark = needs_kernels

UPERNET = "upernet_swin-t_160k_ade20k-512x512"
CASCADE, MASK = "cascade-mask-rcnn_swin-t_fpn_3x_coco", "mask-rcnn_swin-t_fpn_3x_coco"
GROUP_NORM = {"type": "GN", "num_groups": 4}


@pytest.fixture(autouse=True)
def _native_norms_on_small_maps():
    with mock.patch("mmswin.acceleration.layers.LEAST_NORMALISED", 400):
        yield


def pair(name, width=16, **changes):
    """A shipped model made small, accelerated and as it is."""
    cfg = load_config(name, {})
    counts = {"num_classes": 3, "num": 12, "nms_pre": 20, "max_per_img": 12, "score_thr": 0.0}
    for part in nested_dicts(cfg.model):
        part.update({key: new for key, new in {**counts, **changes}.items() if key in part})
        wide = [key for key in part if key.endswith("channels") and part[key] in (256, 512, 1024)]
        part.update(dict.fromkeys(wide, width))
    cfg.model.backbone = {"type": "mmswin.SwinTransformer", **SMALL, "depths": (1, 1, 1, 1)}
    if name == UPERNET:
        cfg.model.decode_head.update(in_channels=[8, 16, 32, 64], **changes)
        cfg.model.auxiliary_head.in_channels = 32
    else:
        cfg.model.neck.in_channels = [8, 16, 32, 64]
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        stock = randomise(revert_sync_batchnorm(MODELS.build(cfg.model)))
    for key, buffer in stock.named_buffers():
        if "running" in key:
            buffer.uniform_(0.5, 1.5)
    stock.eval()
    return mmswin.accelerate(copy.deepcopy(stock)), stock


def assert_same(ours, theirs):
    assert ours.is_contiguous() == theirs.is_contiguous()
    torch.testing.assert_close(ours, theirs, atol=1e-4 * theirs.abs().max().item(), rtol=0)


def samples(name, images):
    size = tuple(images.shape[2:])
    facts = {**dict.fromkeys(("img_shape", "ori_shape", "pad_shape"), size), "scale_factor": (1, 1)}
    pattern = np.indices(size).sum(0) // 9 % 3
    if name == UPERNET:
        labels = torch.from_numpy(np.where(np.eye(*size), 255, pattern))[None]
        return [
            mmseg.SegDataSample(metainfo=facts, gt_sem_seg=PixelData(data=labels)) for _ in images
        ]
    from mmdet.structures.mask import BitmapMasks

    objects = InstanceData(
        bboxes=torch.tensor([[3.0, 4, 30, 41], [1, 2, 125, 120]]),
        labels=torch.tensor([0, 2]),
        masks=BitmapMasks(np.stack([pattern == 0, pattern == 1]), *size),
    )
    return [mmdet.DetDataSample(metainfo=facts, gt_instances=objects) for _ in images]


def predict(model, name, images):
    with torch.no_grad():
        return model.predict(images, samples(name, images))


def logits(model, images):
    return predict(model, UPERNET, images)[0].seg_logits.data


@pytest.mark.parametrize(
    ("size", "changes"),
    [
        ((64, 64), {}),
        ((37, 101), {"align_corners": True}),
        ((5, 3), {}),
        ((45, 70), {"width": 12, "norm_cfg": GROUP_NORM}),
        ((45, 70), {"mode": "slide", "crop_size": (32, 32), "stride": (20, 20)}),
    ],
)
@pytest.mark.filterwarnings("ignore:When align_corners")
def test_a_segmentor_gives_the_same_logits_and_labels(size, changes):
    is_sliding = "mode" in changes
    ours, stock = pair(UPERNET, **({} if is_sliding else changes))
    images, results = torch.randn(2, 3, *size), []
    for model in (ours, stock):
        model.test_cfg.update(changes if is_sliding else {})
        given = samples(UPERNET, images)
        given[0].set_metainfo({"ori_shape": (90, 31), "img_padding_size": (0, 1, 0, 2)})
        given[1].set_metainfo({"flip": True, "flip_direction": "vertical"})
        with torch.no_grad():
            results.append(model.predict(images, given))
    for found, wanted in zip(*results, strict=True):
        assert_same(found.seg_logits.data, wanted.seg_logits.data)
        assert torch.equal(found.pred_sem_seg.data, found.seg_logits.data.argmax(0, keepdim=True))


@pytest.mark.parametrize("name", [CASCADE, MASK])
def test_a_detector_finds_the_same_objects(name):
    (ours, stock), images = pair(name), torch.randn(2, 3, 128, 160)
    for found, wanted in zip(
        predict(ours, name, images), predict(stock, name, images), strict=True
    ):
        found, wanted = found.pred_instances, wanted.pred_instances
        assert len(found) == 12
        assert torch.equal(found.labels, wanted.labels)
        assert_same(found.scores, wanted.scores)
        assert_same(found.bboxes, wanted.bboxes)
        assert (found.masks != wanted.masks).float().mean() < 1e-4
    assert all(x.is_contiguous() for x in ours.extract_feat(images))


@pytest.mark.parametrize("name", [UPERNET, CASCADE, MASK])
def test_no_head_is_left_to_torch(name):
    if not library.active.multiplies:
        pytest.skip("torch convolves on this processor")
    (ours, _), images = pair(name), torch.randn(1, 3, 64, 64)
    run = operators(lambda: predict(ours, name, images))
    assert "mmswin::convolution" in run
    assert not run & {"aten::convolution", "aten::linear", "aten::batch_norm"}
    assert "torchvision::roi_align" not in run


@pytest.mark.parametrize(
    ("name", "changes"),
    [(UPERNET, {}), (UPERNET, {"norm_cfg": GROUP_NORM}), (CASCADE, {}), (MASK, {})],
)
def test_a_training_step_has_the_same_losses_gradients_and_statistics(name, changes):
    def step(model, images):
        model.train()
        torch.manual_seed(1)
        total, losses = model.parse_losses(model.loss(images, samples(name, images)))
        total.backward()
        gradients = [each.grad for each in model.parameters() if each.grad is not None]
        return [*losses.values(), *gradients, *model.buffers()]

    def error(seed):
        size = (50, 70) if name == UPERNET else (128, 128)
        images = torch.randn(3, 3, *size, generator=torch.Generator().manual_seed(seed))
        results = zip(*(step(model, images) for model in pair(name, **changes)), strict=True)
        # A bias ahead of a batch norm has no gradient but rounding.
        errors = [(a - b).abs().max() / max(b.abs().max().item(), 0.01) for a, b in results]
        return torch.stack(errors).max()

    # On about one batch in five, rounding switches a ReLU, as it does between two runs of the stock
    # model on images that differ in their last bit. A fault would show on every batch.
    assert any(error(seed) < 1e-4 for seed in range(4))


def test_no_weight_is_remembered():
    (ours, stock), images = pair(UPERNET), torch.randn(1, 3, 40, 40)
    logits(ours, images)
    for model in (ours, stock):
        for tensor in model.decode_head.state_dict(keep_vars=True).values():
            tensor.data.copy_(tensor.data.flip(0) if tensor.ndim else tensor.data)
    assert_same(logits(ours, images), logits(stock, images))


@pytest.mark.parametrize("name", [UPERNET, CASCADE])
def test_a_hook_on_any_module_sees_what_it_would_have(name):
    (ours, stock), images = pair(name), torch.randn(1, 3, 32, 64)
    # One of each kind and place: the rest differ by an index.
    paths = [path for path, _ in stock.named_modules() if not set(path) & set("123456789")]
    paths = [path for path in paths if not path.startswith("backbone")]

    def seen(model, paths):
        outputs = {}
        hooks = [
            model.get_submodule(path).register_forward_hook(
                lambda _, __, out, path=path: outputs.update({path: copy.deepcopy(out)})
            )
            for path in paths
        ]
        predict(model, name, images)
        for hook in hooks:
            hook.remove()
        return outputs

    for path, wanted in seen(stock, paths).items():
        found = seen(ours, [path])[path]
        if torch.is_tensor(wanted):
            assert_same(found, wanted)


@pytest.mark.parametrize(
    ("target", "replacement"),
    [
        ("torch.nn.ReLU.forward", lambda _, x: x.tanh()),
        ("torch.nn.functional.batch_norm", lambda x, *_: x),
        ("torch.nn.functional.relu", lambda x, inplace: x.tanh()),
        ("torch.nn.functional.conv2d", lambda *given, conv=F.conv2d: conv(*given) / 2),
        ("mmcv.cnn.ConvModule.forward", lambda self, x, *_: self.conv(x)),
        ("mmseg.models.UPerHead.cls_seg", lambda self, x: -self.conv_seg(x)),
        ("mmseg.models.EncoderDecoder.inference", lambda _, x, metas: x),
    ],
)
def test_a_patch_takes_effect(target, replacement):
    (ours, stock), images = pair(UPERNET), torch.randn(1, 3, 32, 32)
    with mock.patch(target, replacement):
        assert_same(logits(ours, images), logits(stock, images))


def test_autocast_and_float64_run_the_toolbox_code():
    (ours, stock), images = pair(UPERNET), torch.randn(1, 3, 32, 32)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(logits(ours, images), logits(stock, images))
    assert torch.equal(*(logits(model.double(), images.double()) for model in (ours, stock)))


@pytest.mark.parametrize("name", [UPERNET, CASCADE])
def test_it_is_the_same_model_to_everything_else(name):
    ours, stock = pair(name)
    assert repr(ours) == repr(stock)
    assert list(ours.state_dict()) == list(stock.state_dict())
    assert count_flops(ours, (64, 64)) == count_flops(stock, (64, 64))
    kinds = [type(module) for module in ours.modules()]
    assert kinds.count(nn.Conv2d) == sum(type(module) is nn.Conv2d for module in stock.modules())
    assert [type(module) for module in pickle.loads(pickle.dumps(ours)).modules()] == kinds
    assert [type(module) for module in mmswin.accelerate(ours).modules()] == kinds
    undone = mmswin.accelerate(ours, enabled=False)
    assert list(map(type, undone.modules())) == list(map(type, stock.modules())) != kinds


def test_a_subclass_and_a_backbone_are_left_alone():
    from mmcv.cnn import ConvModule

    class Own(ConvModule):
        pass

    parts = {"backbone": ConvModule(4, 4, 1), "head": Own(4, 4, 1), "neck": ConvModule(4, 4, 1)}
    backbone, head, neck = mmswin.accelerate(nn.ModuleDict(parts)).values()
    assert (type(backbone), type(head)) == (ConvModule, Own)
    assert type(neck).__module__.startswith("mmswin")
    with pytest.raises(ArgumentError, match="takes a torch module; got a str"):
        mmswin.accelerate("model.pth")


@pytest.mark.parametrize("enabled", [True, False])
def test_a_loaded_model_is_accelerated_unless_its_config_says_no(enabled):
    options = {} if enabled else {"accelerate": False}
    model = mmswin.load(ROOT / "tests/stored/0.1.0/segmentor/iter_2.pth", cfg_options=options)
    assert type(model.module.decode_head).__module__.startswith("mmswin") == enabled


def test_a_shipped_config_accelerates_a_toolbox_runner():
    cfg, (_, model) = load_config(UPERNET, {}), pair(UPERNET)
    HOOKS.build(cfg.default_hooks.accelerate).before_run(SimpleNamespace(model=model, cfg=cfg))
    assert type(model.decode_head).__module__.startswith("mmswin")


@pytest.mark.skipif(torch.__version__ < (2, 7), reason="nothing is native under torch.compile")
def test_torch_compile_keeps_the_operators_in_one_graph():
    ours, stock = (model.decode_head.train().fpn_convs[0] for model in pair(UPERNET))
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    x, results = torch.randn(2, 16, 6, 7, requires_grad=True), []
    for module, call in ((ours, compiled), (stock, stock)):
        out = call(x)
        results.append([out, *torch.autograd.grad(out, x, x.detach()), module.bn.running_var])
    for found, wanted in zip(*results, strict=True):
        assert_same(found, wanted)
    assert "mmswin::group_norm_forward" in operators(lambda: compiled(x))
