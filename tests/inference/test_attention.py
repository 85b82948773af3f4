"""`mmswin attention`, against the weights that mmdet's own Swin forms."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.registry import init_default_scope
from PIL import Image

from mmswin import SwinTransformer, SwinTransformerV2
from mmswin.explain.attention import figure
from mmswin.explain.attention.weights import attention_at
from mmswin.ops import SMALL_MAP_RULES
from mmswin.runs.config import load_config
from mmswin.runs.trained import build_model
from tests.equivariant.helpers import small_swin
from tests.helpers import SMALL, randomise

DETECTOR, SEGMENTOR = "cascade-mask-rcnn_swin-micro_fpn_shapes", "upernet_swin-micro_shapes"
BUILT_IN = {"model.backbone.type": "SwinTransformer"}


def noise(file, height, width):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file)
    return pixels


def views_of(cli, config, checkpoint, image, x, y, *flags):
    cli("attention", config, checkpoint, image, "--at", f"{x},{y}", *flags)
    return json.loads(Path(f"{Path(image).stem}.{x}-{y}.attention.json").read_text())["views"]


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(figure, "draw_windows", lambda *_: None)


def mmdets_attention(checkpoint, image, x, y):
    """For each block: the mean weight of each token, by its top and left in the image."""
    from mmdet.apis import inference_detector, init_detector

    model = init_detector(load_config(DETECTOR, BUILT_IN), checkpoint, "random", "cpu")
    assert type(model.backbone).__module__.startswith("mmdet")
    blocks = [
        (index, block.attn)
        for index, stage in enumerate(model.backbone.stages)
        for block in stage.blocks
    ]
    maps, softmaxes = [], []
    for _, attention in blocks:
        attention.register_forward_pre_hook(lambda _, inputs: maps.append(inputs[1]))
        attention.w_msa.softmax.register_forward_hook(lambda *call: softmaxes.append(call[2]))
    zoom = np.array(inference_detector(model, image).scale_factor[::-1])
    for (stage, attention), size, softmax in zip(blocks, maps, softmaxes, strict=True):
        padded = [side + -side % attention.window_size for side in size]
        places = torch.tensor(np.indices(padded)).permute(1, 2, 0)[None]
        places = attention.window_partition(places.roll([-attention.shift_size] * 2, (1, 2)))
        places, token_size = places.flatten(1, 2), (4 << stage) / zoom
        token = torch.tensor((y + 0.5, x + 0.5) // token_size)
        ((window, query),) = (places == token).all(-1).nonzero()
        yield places[window].numpy() * token_size, softmax[window, :, query].mean(0).numpy()


@pytest.mark.parametrize(("x", "y"), [(3, 2), (120, 61), (210, 139)])
def test_weights_and_their_places_are_mmdets(cli, weights, undrawn, x, y):
    noise("a.png", 140, 211)
    views = views_of(cli, DETECTOR, weights(DETECTOR), "a.png", x, y)
    assert [(view["stage"], view["shifted"]) for view in views] == [
        *((stage, shifted) for stage in (1, 2) for shifted in (False, True)),
        *((stage, False) for stage in (3, 4)),
    ]
    expected = mmdets_attention(weights(DETECTOR), "a.png", x, y)
    for view, (places, theirs) in zip(views, expected, strict=True):
        ours = np.stack(np.meshgrid(view["tops"], view["lefts"], indexing="ij"), -1)
        np.testing.assert_allclose(ours.reshape(-1, 2), places, atol=1e-3)
        np.testing.assert_allclose(np.ravel(view["weights"]), theirs, atol=1e-5)
        assert view["on_padding"] == pytest.approx(
            theirs[(places > (139.99, 210.99)).any(1)].sum(), abs=1e-5
        )
        # The lines around the pixel enclose exactly the tokens that it can reach.
        reached = places[theirs > 1e-30]
        for axis, (at, edges) in enumerate(((y, view["grid_y"]), (x, view["grid_x"]))):
            after = np.searchsorted(edges, at + 0.5)
            end = reached[:, axis].max() + view[("token_height", "token_width")[axis]]
            assert edges[after - 1 : after + 1] == pytest.approx(
                [reached[:, axis].min(), end], abs=1e-2
            )


@settings(max_examples=20)
@given(
    kind=st.sampled_from([SwinTransformer, SwinTransformerV2]),
    small_map=st.sampled_from(SMALL_MAP_RULES),
    pad_after_shift=st.booleans(),
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    at=st.tuples(st.floats(0, 0.999), st.floats(0, 0.999)),
)
def test_the_weights_give_each_layers_output(kind, small_map, pad_after_shift, size, at):
    options = {"small_map": small_map, "pad_after_shift": pad_after_shift, "out_indices": 1}
    backbone, calls = randomise(kind(**SMALL, window_size=4, **options)).eval(), []
    for stage in backbone.stages:
        for block in stage.blocks:
            block.attn.w_msa.register_forward_hook(lambda *call: calls.append(call))
    found = attention_at(backbone, torch.randn(3, *size), *np.multiply(at, size))
    assert len(found) == 4
    for one, (layer, (tokens,), output) in zip(found, calls, strict=True):
        values = layer.qkv(F.pad(tokens, (0, 0, 0, 4, 0, 4)))[0].chunk(3, -1)[2]
        values = values + getattr(layer, "v_bias", 0)
        window = values[one.places[0][:, None], one.places[1]].unflatten(-1, (layer.num_heads, -1))
        mixed = torch.einsum("hrc,rchd->hd", one.weights, window).flatten()
        torch.testing.assert_close(layer.proj(mixed), output[0][one.token], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("version", "changes"),
    [
        (1, {}),
        (1, {"group": "D1", "small_map": "shrink_axis", "pad_after_shift": True}),
        (2, {"small_map": "shrink_axis"}),
        (1, {"attention": "coupled"}),
        (1, {"attention": "irrepwise", "group": "C4"}),
    ],
)
@pytest.mark.parametrize("at", [(1, 2), (9, 37)])
def test_so_do_those_of_an_equivariant_swin(version, changes, at):
    backbone, calls = small_swin(version=version, window_size=4, **changes).float(), []
    for stage in backbone.stages:
        for block in stage.blocks:
            block.attn.w_msa.register_forward_hook(lambda *call: calls.append(call))
    found = attention_at(backbone, torch.randn(3, 21, 42), *at)
    for one, (layer, (tokens,), output) in zip(found, calls, strict=True):
        projected = layer.qkv(F.pad(tokens, (0, 0, 4, 4, 4, 4)))[0]
        window = projected[4 + one.places[0][:, None], 4 + one.places[1]]
        values = window.unflatten(-1, (len(backbone.group), 3, -1))[..., 2, :]
        values = values + getattr(layer, "v_bias", 0)
        # The heads of each orientation, of each Fourier coefficient's irrep, or of all at once.
        weights = one.weights.unflatten(0, (-1, layer.num_heads))
        basis = torch.eye(len(backbone.group))
        if changes.get("attention") == "irrepwise":
            basis = layer.transform.value.float()
            weights = weights.repeat_interleave(torch.tensor([1, 1, 2]), 0)
        by_head = (basis @ values).unflatten(-1, (layer.num_heads, -1))
        mixed = basis.T @ torch.einsum("ghrc,rcghd->ghd", weights, by_head).flatten(1)
        expected = output[0][one.token]
        torch.testing.assert_close(layer.proj(mixed.view(1, -1))[0], expected, atol=1e-4, rtol=0)


def test_an_equivariant_models_attention_turns_with_the_image(cli, weights):
    config = "equivariant-upernet_swin-micro-d4_cpu_ade20k-128x128"
    Image.fromarray(noise("a.png", 128, 160).swapaxes(0, 1)[::-1]).save("turned.png")
    upright = views_of(cli, config, weights(config), "a.png", 5, 70)
    turned = views_of(cli, config, weights(config), "turned.png", 70, 159 - 5)
    assert upright[0]["on_padding"] > 0
    for ours, theirs in zip(upright, turned, strict=True):
        np.testing.assert_allclose(np.rot90(ours["weights"]), theirs["weights"], atol=1e-5)
        assert ours["on_padding"] == pytest.approx(theirs["on_padding"], abs=1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        ["--tile", "96"],
        [
            *("--tile", "0", "--cfg-options", "model.test_cfg.mode=slide"),
            "test_dataloader.dataset.pipeline.1.scale=(160,160)",
        ],
    ],
)
def test_a_tile_or_sliding_crop_is_placed_in_the_whole_image(cli, weights, undrawn, flags):
    Image.fromarray(noise("a.png", 96, 160)[:, 64:]).save("part.png")
    whole = views_of(cli, SEGMENTOR, weights(SEGMENTOR), "a.png", 130, 20, *flags)
    part = views_of(cli, SEGMENTOR, weights(SEGMENTOR), "part.png", 130 - 64, 20)
    for view in part:
        view.update({key: [left + 64 for left in view[key]] for key in ("lefts", "grid_x")})
    assert whole == part


def test_a_classifiers_crop_is_followed_and_drawn(cli, weights, classifier):
    noise("$a$ é.png", 96, 192)  # halved, and then 40 pixels are cut out of 48x96
    command = classifier, weights(classifier, ("a", "b", "c")), "$a$ é.png"
    first = views_of(cli, *command, 60, 10)[0]
    assert (first["lefts"], first["tops"]) == ([56, 64, 72, 80], [8, 16, 24, 32])
    picture = np.array(Image.open("$a$ é.60-10.attention.png").convert("RGB"))
    for grid_colour in ((0x4D, 0xD2, 0xFF), (0x7D, 0xFF, 0x6B)):
        assert (abs(picture[: len(picture) * 4 // 5] - np.array(grid_colour)) < 40).all(
            -1
        ).sum() > 500
    assert "Choose X from 56 to 135 and Y from 8 to 87" in cli(
        "attention", *command, "--at", "55,10", fails=True
    )


@pytest.mark.parametrize(("group", "kind"), [("d4", "coupled"), ("d6", "irrepwise")])
def test_the_vits_weights_are_those_that_it_uses(cli, monkeypatch, group, kind):
    pytest.importorskip("mmpretrain")
    cfg = load_config(f"vit-{group}_patternnet-256x256")
    cfg.model.backbone.update(attention=kind, depth=2, patch_size=32)
    cfg.dump("vit.py")
    init_default_scope("mmpretrain")
    model = build_model(cfg)
    meta = {"dataset_meta": {"classes": [*map(str, range(38))]}}
    torch.save({"state_dict": randomise(model).state_dict(), "meta": meta}, "vit.pth")
    pixels = noise("a.png", 256, 256)
    Image.fromarray(pixels.repeat(2, 0).repeat(2, 1)).save("a.png")  # the pipeline halves it
    used, attend = [], F.scaled_dot_product_attention

    def noting(query, key, value):
        used.append(attend(query, key, torch.eye(key.shape[2]).expand(*key.shape[:3], -1))[0])
        return attend(query, key, value)

    monkeypatch.setattr(F, "scaled_dot_product_attention", noting)
    views = views_of(cli, "vit.py", "vit.pth", "a.png", 300, 140)
    assert Path("a.300-140.attention.png").is_file()

    places = 0.5 + torch.cartesian_prod(*2 * [torch.arange(256.0)]).T.reshape(1, 2, 256, 256)
    centres = 2 * model.backbone.grid(places)[0].mean(1)
    patch = int((centres - torch.tensor([140.5, 300.5])).norm(dim=1).argmin())
    for view, heads in zip(views, torch.cat(used).chunk(2), strict=True):
        np.testing.assert_allclose([view["centres_y"], view["centres_x"]], centres.T, atol=0.01)
        assert view["patch"] == patch
        for name, token in (("weights", 1 + patch), ("class_weights", 0)):
            assert np.ptp(view[name]) > 1e-3
            np.testing.assert_allclose(view[name], heads.mean(0)[token, 1:], atol=1e-5)


def test_refusals(cli, weights):
    noise("a.png", 50, 60)
    command = "attention", SEGMENTOR, weights(SEGMENTOR), "a.png", "--at"
    assert "two whole numbers" in cli(*command, "3;4", fails=True)
    assert "X runs from 0 to 59 and Y from 0 to 49" in cli(*command, "10,50", fails=True)
    output = cli(
        *command, "1,1", "--cfg-options", "model.backbone.type=SwinTransformer", fails=True
    )
    assert "backbone is mmseg." in output
    assert "model.backbone.type=mmswin.SwinTransformer" in output
    assert [file.name for file in Path().iterdir()] == ["a.png"]
