"""Half precision in the layers, and float32 for everything about boxes."""

import copy
from pathlib import Path

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, DefaultScope
from mmengine.structures import InstanceData
from torch import nn

from mmswin.runs.config import load_config
from mmswin.runs.optim.precision import HalfLayers, use_mixed_precision
from tests.helpers import needs_cpu_half

DETECTOR = "cascade-mask-rcnn_swin-micro_fpn_shapes"
DTYPES = ["bfloat16", pytest.param("float16", marks=needs_cpu_half)]


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "cpu")


def build(config):
    with DefaultScope.overwrite_default_scope("mmdet"):
        return MODELS.build(config)


def test_the_kept_boxes_are_those_of_float32():
    from mmdet.structures import DetDataSample

    cfg = load_config(DETECTOR, {"model.test_cfg.rcnn.max_per_img": 1000})
    cfg.model.roi_head.mask_head = cfg.model.roi_head.mask_roi_extractor = None
    model = build(cfg.model).eval()
    # Scores and offsets that half precision holds exactly, so that only the arithmetic can differ.
    for layer in [each for head in model.roi_head.bbox_head for each in (head.fc_cls, head.fc_reg)]:
        nn.init.zeros_(layer.weight)
        layer.bias.data = torch.randint(-4, 5, layer.bias.shape) / 8
    corners = 1000 + 200 * torch.rand(150, 2)
    proposals = InstanceData(bboxes=torch.cat([corners, corners + 20 + 30 * torch.rand(150, 2)], 1))
    sample = DetDataSample(metainfo={"img_shape": (1333, 1333), "scale_factor": (1, 1)})
    maps = [torch.randn(1, 32, 8, 8) for _ in range(4)]

    @torch.no_grad()
    def detect():
        return model.roi_head.predict(maps, [proposals], [sample])[0]

    expected = detect()
    assert 100 < len(expected) < 3 * 150
    for dtype in ("bfloat16", "float16")[: 1 + (torch.__version__ >= (2, 3))]:
        with HalfLayers(model, dtype):
            found = detect()
        assert torch.equal(found.bboxes, expected.bboxes)
        assert torch.equal(found.scores, expected.scores)
    if torch.__version__ >= (2, 3):  # before, it fails outright
        with torch.autocast("cpu", torch.bfloat16):
            rounded = detect().bboxes.float()
        assert rounded.shape != expected.bboxes.shape or not torch.equal(rounded, expected.bboxes)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_product_is_half_and_every_head_gets_float32(dtype):
    from torch.utils._python_dispatch import TorchDispatchMode

    model, images = build(load_config(DETECTOR).model).eval(), torch.randn(1, 3, 32, 32)
    products = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **(kwargs or {}))
            if operator.overloadpacket.__name__ in ("convolution", "addmm", "mm"):
                products.append(result.dtype)
            return result

    def outputs():
        scores, offsets = model.rpn_head(model.extract_feat(images))
        boxes = model.roi_head.bbox_head[0](torch.ones(2, 32, 7, 7))
        return [*scores, *offsets, *boxes, model.roi_head.mask_head[0](torch.ones(2, 32, 7, 7))]

    with torch.no_grad():
        expected = outputs()
        with HalfLayers(model, dtype), Watch():
            found = outputs()
        assert all(map(torch.equal, outputs(), expected))  # nothing is left behind
    assert set(products) == {getattr(torch, dtype)}
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0.05 * theirs.abs().max())


def wrapper_for(model, dtype, **settings):
    settings["optimizer"] = {"type": "SGD", "lr": 1.0}
    use_mixed_precision(settings, dtype)
    return build_optim_wrapper(model, settings)


def update(model, wrapper, factor):
    with wrapper.optim_context(model):
        loss = factor * model(torch.ones(1, 1)).sum()
    wrapper.update_params(loss)
    return model[0].weight.item()


@needs_cpu_half
def test_float16_scales_its_loss_and_skips_an_overflow():
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    nn.init.zeros_(model[0].weight)
    tiny = 2.0**-30
    assert update(model, wrapper_for(model, "float16", loss_scale=1.0), tiny) == 0
    wrapper = wrapper_for(model, "float16")
    assert update(model, wrapper, tiny) == -tiny
    assert update(model, wrapper, 4) == -tiny

    resumed, other = wrapper_for(model, "float16"), wrapper_for(model, "bfloat16")
    resumed.load_state_dict(copy.deepcopy(wrapper.state_dict()))
    assert resumed.loss_scaler.get_scale() == 2**15
    other.load_state_dict(wrapper.state_dict())
    resumed.load_state_dict(other.state_dict())
    assert update(model, other, tiny) == -2 * tiny


def test_a_config_that_asks_for_bfloat16_everywhere_gets_it_in_the_layers():
    settings = {"type": "AmpOptimWrapper", "dtype": "bfloat16", "optimizer": {}}
    use_mixed_precision(settings, None)
    assert settings["type"] == "mmswin.MixedPrecisionOptimWrapper"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "flags"),
    [
        (DETECTOR, ["--amp"]),
        pytest.param("upernet_swin-micro_shapes", ["--amp", "float16"], marks=needs_cpu_half),
    ],
)
def test_training_and_testing_follow_float32(cli, scenes, config, flags):
    options = ["--cfg-options", f"data_root={scenes}", "model.backbone.with_cp=True"]
    options += ["train_cfg.max_iters=1", "val_cfg=None", "val_dataloader=None"]
    options += ["val_evaluator=None", "train_dataloader.batch_size=2"]
    options += ["model.backbone.depths=(1,1,1,1)"]
    cli("train", config, "--work-dir", "full", *options)
    cli("train", config, "--work-dir", "half", *flags, *options)
    full, half = (
        torch.load(Path(run, "iter_1.pth"))["message_hub"]["log_scalars"]["train/loss"].current()
        for run in ("full", "half")
    )
    assert half != full
    assert half == pytest.approx(full, rel=0.02)
    assert "Test: " in cli("test", config, "half/iter_1.pth", *flags, *options)
