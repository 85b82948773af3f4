"""Segmentation that turns with the image, through mmseg's own inference."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv.cnn import Scale
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import PixelData
from mmseg.apis import inference_model, init_model
from mmseg.structures import SegDataSample
from PIL import Image

from mmswin.equivariant.groups import Group
from mmswin.equivariant.measure import randomise
from mmswin.equivariant.turns import symmetric_starts
from mmswin.errors import ArgumentError
from mmswin.runs.catalog import shipped_configs
from tests.equivariant.helpers import EXACT, error, generators, turned

NAME = "equivariant-upernet_swin-micro-d4_cpu_ade20k-128x128"
SMALL = {
    "backbone.embed_dims": 16,
    "backbone.depths": (2, 1, 1, 1),
    "decode_head.in_channels": [16, 32, 64, 128],
    "decode_head.channels": 32,
    "auxiliary_head.in_channels": 64,
    "decode_head.num_classes": 5,
    "auxiliary_head.num_classes": 5,
}
SLIDING = {"test_cfg.mode": "slide", "test_cfg.crop_size": (40, 40), "test_cfg.stride": (33, 33)}
D4 = Group.named("D4")


def config(**changes):
    cfg = Config.fromfile(shipped_configs()[NAME])
    cfg.merge_from_dict({f"model.{key}": value for key, value in (SMALL | changes).items()})
    return cfg


def build(**changes):
    init_default_scope("mmseg")
    model = revert_sync_batchnorm(MODELS.build(config(**changes).model))
    model.init_weights()
    randomise(model)
    return model.double()


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    model = build(**{"decode_head.classifier_channels": 6}).train()
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(2):
        samples = [SegDataSample() for _ in range(2)]
        for sample in samples:
            sample.gt_sem_seg = PixelData(data=torch.randint(5, (1, 40, 48)))
        losses = model.loss(torch.randn(2, 3, 40, 48).double(), samples)
        optimiser.zero_grad()
        (losses["decode.loss_ce"] + losses["aux.loss_ce"]).backward()
        assert all(each.grad is not None for each in model.parameters())
        optimiser.step()
    again = build(**{"decode_head.classifier_channels": 6})
    again.load_state_dict(model.state_dict())
    return again.eval()


@torch.no_grad()
def worst_error(model, size, elements):
    def run(images):
        torch.manual_seed(1)
        maps = model.extract_feat(images)
        return model.decode_head(maps), model.auxiliary_head(maps)

    images = torch.randn(2 if model.training else 1, 3, *size).to(next(model.parameters()))
    plain = run(images)
    return max(
        error(moved, turned(element, each))
        for element in elements
        for moved, each in zip(run(turned(element, images)), plain, strict=True)
    )


@pytest.mark.parametrize("size", [(224, 224), (64, 96), (61, 83), (5, 33)])
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float64, EXACT), (torch.float32, 1e-5)])
def test_both_heads_are_exact_after_training_and_loading(trained, size, dtype, limit):
    assert worst_error(trained.to(dtype), size, D4.elements[1:]) < limit


@pytest.mark.parametrize(
    ("group", "changes"),
    [
        ("D1", {"decode_head.norm_cfg": None, "auxiliary_head.concat_input": True}),
        ("C4", {"decode_head.norm_cfg": {"type": "GN", "num_groups": 16}}),
        ("D2@45", {"decode_head.align_corners": True, "auxiliary_head.dilation": 2}),
    ],
)
def test_exact_in_training_for_other_groups_and_layers(group, changes):
    parts = ("backbone", "decode_head", "auxiliary_head")
    model = build(**{f"{part}.group": group for part in parts}, **changes).train()
    assert worst_error(model, (45, 70), generators(Group.named(group))) < EXACT


def test_mmsegs_own_head_loses_the_symmetry():
    cfg = config(type="EncoderDecoder", **{"decode_head.type": "UPerHead"})
    del cfg.model.decode_head["group"]
    init_default_scope("mmseg")
    model = revert_sync_batchnorm(MODELS.build(cfg.model)).eval()
    randomise(model)
    assert worst_error(model, (64, 64), generators(D4)) > 0.05


@pytest.mark.parametrize(
    ("changes", "turns"),
    [({}, True), (SLIDING, True), ({**SLIDING, "type": "EncoderDecoder"}, False)],
    ids=["whole", "sliding", "mmseg's sliding"],
)
def test_a_turned_file_gets_the_turned_labels(changes, turns, tmp_path):
    cfg = config(**changes)
    cfg.test_pipeline[1].scale = (200, 57)
    model = init_model(cfg, device="cpu")
    model = revert_sync_batchnorm(model)
    randomise(model)
    pixels = torch.randint(256, (1, 3, 47, 69), dtype=torch.uint8)

    def predict(element):
        Image.fromarray(turned(element, pixels)[0].permute(1, 2, 0).numpy()).save(
            tmp_path / "a.png"
        )
        result = inference_model(model, str(tmp_path / "a.png"))
        return result.pred_sem_seg.data[None], result.seg_logits.data

    with torch.no_grad():  # so that several classes win somewhere
        model.decode_head.conv_seg.bias -= predict(D4.elements[0])[1].mean((1, 2))
    labels, logits = predict(D4.elements[0])
    best, second = logits.topk(2, dim=0).values
    is_clear = best - second > 1e-4
    assert len(labels.unique()) > 2
    assert is_clear.float().mean() > 0.99
    agreements = [
        torch.equal(turned(g.inverse(), predict(g)[0])[0, 0][is_clear], labels[0, 0][is_clear])
        for g in D4.elements[1:]
    ]
    assert all(agreements) == turns


@given(st.integers(1, 300), st.integers(1, 60), st.integers(1, 60))
def test_crops_cover_the_axis_the_same_from_either_end(length, crop, stride):
    starts, span = symmetric_starts(length, crop, stride), max(length - crop, 0)
    assert starts == [span - start for start in reversed(starts)]
    assert starts[0] == 0
    assert all(0 < gap <= stride for gap in np.diff(starts))
    assert len(starts) <= -(-span // stride) + 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"auxiliary_head.group": "C4"}, "model.auxiliary_head.group is C4"),
        ({"backbone.output": "invariant"}, "output='regular'"),
        ({"data_preprocessor.test_cfg": {"size_divisor": 32}}, "pads images"),
        ({"decode_head.channels": 36}, "multiples of 8"),
        ({"decode_head.norm_cfg": {"type": "LN"}}, "norm_cfg"),
    ],
)
def test_what_would_lose_the_symmetry_is_refused(changes, message):
    with pytest.raises(ArgumentError, match=message):
        build(**changes)


def options(**changes):
    settings = [f"model.{key}={value}" for key, value in (SMALL | changes).items()]
    return ["--cfg-options", *(each.replace(" ", "") for each in settings)]


def test_the_command_checks_and_draws_a_segmentor(cli, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (21, 30, 3), np.uint8)).save("a.png")
    printed = cli("check-equivariance", NAME, "--image=a.png", "--out=b.png", *options())
    assert "21x30" in printed
    assert "The model is equivariant to D4" in printed
    picture = np.asarray(Image.open(tmp_path / "b.png").convert("RGB")).astype(int)
    is_red = picture[..., 0] - picture[..., 1:].max(-1) > 80
    _, ordinary, equivariant = (rows.sum() for rows in np.array_split(is_red[:-30], 3))
    assert (ordinary > 5000, equivariant) == (True, 0)


def test_the_command_notices_padding_that_the_model_does_not_see(cli):
    padded = options(type="EncoderDecoder", **{"data_preprocessor.test_cfg.size_divisor": 32})
    assert "NOT equivariant to D4" in (
        printed := cli("check-equivariance", NAME, *padded, fails=True)
    )
    assert "(logits," in printed


def test_the_command_claims_only_a_detectors_backbone(cli, tmp_path):
    detector = "cascade-mask-rcnn_swin-micro_fpn_cpu_coco"
    assert "backbone is NOT equivariant" in cli("check-equivariance", detector, fails=True)
    swap = ["--cfg-options", "model.backbone.type=mmswin.EquivariantSwin", "--out=b.png"]
    assert "backbone is equivariant to D4" in cli("check-equivariance", detector, *swap)
    (tmp_path / "alone.py").write_text(
        "model = dict(type='mmswin.EquivariantSwin', group='C4', embed_dims=12, depths=[2])"
    )
    assert "backbone is equivariant to C4" in cli("check-equivariance", "alone.py")
    assert "NOT equivariant to D4" in cli(
        "check-equivariance", "alone.py", "--group=D4", fails=True
    )


@pytest.mark.parametrize("name", [each for each in shipped_configs() if "equivariant-up" in each])
def test_every_pipeline_for_testing_resizes_floats(name):
    cfg = Config.fromfile(shipped_configs()[name])
    for pipeline in (cfg.test_pipeline, cfg.tta_pipeline, cfg.test_dataloader.dataset.pipeline):
        assert pipeline[0].to_float32


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--image=a.png --out=./a.png", "would overwrite --image"),
        ("--out=picture", "picture format"),
        ("--out=missing/b.png", "no folder missing"),
        ("--size=0x3", "at least 1x1"),
        ("--out=b.png --baseline=alone.py", "must be a segmentor"),
    ],
)
def test_the_command_names_mistakes(cli, tmp_path, arguments, message):
    Image.effect_noise((9, 9), 50).save("a.png")
    (tmp_path / "alone.py").write_text(
        "model = dict(type='mmswin.SwinTransformer', embed_dims=3, depths=[1], num_heads=[1])"
    )
    assert message in cli("check-equivariance", NAME, *arguments.split(), *options(), fails=True)


def test_a_dense_heads_scalar_is_randomised():
    scale = Scale()
    randomise(scale)
    assert scale.scale != 1
