"""The same outputs as each real library, from its files and for them."""

import ast
import json
import re

import pytest
import torch
from safetensors.torch import load_file, save_file

from mmswin import load_backbone
from mmswin.checkpoint.convert import convert
from mmswin.errors import CheckpointError
from tests.checkpoint.libraries import (
    CLASSIFIERS,
    DEPTHS,
    HEADS,
    SIZE,
    WIDTH,
    WINDOW,
    image,
    ours,
    prefixed,
    save,
    timm_swin,
    toolbox_swin,
    torchvision_swin,
    transformers_config,
    transformers_swin,
    transformers_twin,
)
from tests.helpers import assert_all_close, randomise

both_versions = pytest.mark.parametrize("version", [1, 2])
WINDOWS = {"window_size": WINDOW, "pretrained_window_sizes": 0}  # which V2's weights do not show


def assert_reproduces(source, twin, x=None, **overrides):
    x = image() if x is None else x
    assert_all_close(load_backbone(source, **overrides)(x), twin.features(x))


@both_versions
@pytest.mark.parametrize("library", CLASSIFIERS)
def test_from_a_classifier(tmp_path, library, version):
    twin = CLASSIFIERS[library](version)
    path = save(twin.model.state_dict(), tmp_path / "model.pth")
    if version == 2 and library in ("timm", "transformers"):
        with pytest.raises(CheckpointError, match=r"model\.pth does not show its window_size"):
            load_backbone(path)
        with pytest.raises(CheckpointError, match="does not show its pretrained_window_sizes"):
            load_backbone(path, window_size=WINDOW)
        assert_reproduces(path, twin, **WINDOWS)
    else:
        assert_reproduces(path, twin)


@both_versions
@pytest.mark.parametrize("library", CLASSIFIERS)
def test_to_a_classifier(tmp_path, library, version):
    source = torchvision_swin(version)
    target = CLASSIFIERS[library](version, seed=1)
    path = save(source.model.state_dict(), tmp_path / "source.pth")
    if library == "transformers":
        convert(path, tmp_path / "folder", library)
        model, report = type(target.model).from_pretrained(
            tmp_path / "folder", output_loading_info=True
        )
        assert not any(report.values())
        target, logits = transformers_twin(model), model(image()).logits
    else:
        convert(path, tmp_path / "target.pth", library)
        state = torch.load(tmp_path / "target.pth")
        # mmpretrain's V2 deletes the buffers that it is given, and then misses them.
        strict = (library, version) != ("openmmlab", 2)
        target.model.load_state_dict(state.get("state_dict", state), strict=strict)
        logits = target.model(image())
    assert_all_close(target.features(image()), source.features(image()))
    assert_all_close([logits], [source.model(image())])


@both_versions
@pytest.mark.parametrize("size", [(2 * SIZE, 2 * SIZE), (SIZE, 7 * 32), (5 * 32, 6 * 32), (64, 64)])
def test_small_map_rule_and_padding_order(tmp_path, version, size):
    x = image(*size)
    twin = torchvision_swin(version)
    assert_reproduces(save(twin.model.state_dict(), tmp_path / "torchvision.pth"), twin, x)
    twin = timm_swin(version, img_size=size)
    window = WINDOWS if version == 2 else {}
    assert_reproduces(save(twin.model.state_dict(), tmp_path / "timm.pth"), twin, x, **window)


def test_timm_fixes_its_shifts_at_construction(tmp_path):
    twin = timm_swin(1, strict_img_size=False)
    path = save(twin.model.state_dict(), tmp_path / "timm.pth")
    assert_reproduces(path, twin, image(2 * SIZE), shift_size=(2, 2, 2, 0))


@both_versions
def test_timm_reads_the_authors_layout_from_us(tmp_path, version):
    """timm's importer of the authors' files is an independent reader of that layout."""
    source, target = torchvision_swin(version), timm_swin(version, seed=1)
    convert(save(source.model.state_dict(), tmp_path / "a.pth"), tmp_path / "b.pth", "microsoft")
    module = pytest.importorskip(type(target.model).__module__)
    state = module.checkpoint_filter_fn(torch.load(tmp_path / "b.pth"), target.model)
    target.model.load_state_dict(state)
    assert_all_close(target.features(image()), source.features(image()))
    assert_reproduces(tmp_path / "b.pth", target)


@both_versions
def test_timm_feature_extractor(tmp_path, version):
    twin = timm_swin(version)
    wrapper = pytest.importorskip("timm.models").FeatureListNet
    model = wrapper(twin.model, (0, 1, 2, 3), flatten_sequential=True)
    path = save(model.state_dict(), tmp_path / "features.pth")
    expected = [feature.permute(0, 3, 1, 2) for feature in model(image())]
    assert_all_close(load_backbone(path, **WINDOWS if version == 2 else {})(image()), expected)


@pytest.mark.parametrize(
    "name",
    [
        "swinv2_base_window3to4_64to128.pth",
        "swinv2-base-patch4-window3to4-64to128/pytorch_model.bin",
    ],
)
def test_a_bare_files_name_gives_the_windows(tmp_path, name):
    twin = timm_swin(2, pretrained_window_sizes=(3, 3, 3, 2))
    (tmp_path / name).parent.mkdir(exist_ok=True)
    assert_reproduces(save(twin.model.state_dict(), tmp_path / name), twin)


def test_timm_folder_names_the_windows(tmp_path):
    twin = timm_swin(2, pretrained_window_sizes=(3, 3, 3, 2))
    save_file(twin.model.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "swinv2_base_window3to4_64to128"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_reproduces(tmp_path, twin)


@both_versions
@pytest.mark.parametrize("kind", ["ForImageClassification", "Model", "Backbone"])
def test_transformers_folder(tmp_path, version, kind):
    twin = transformers_swin(version, kind=kind)
    twin.model.save_pretrained(tmp_path)
    for x in (image(150, 201), image()):  # V1's forward drops its shift for good at the second
        assert_reproduces(tmp_path, twin, x)


def test_transformers_backbone_in_memory(tmp_path):
    twin = transformers_swin(1, kind="Backbone")
    assert_reproduces(save(twin.model.state_dict(), tmp_path / "backbone.pth"), twin)


def test_transformers_config_is_honoured_and_passed_on(tmp_path):
    options = {"window_size": 6, "pretrained_window_sizes": [3, 3, 3, 2], "hidden_act": "relu"}
    twin = transformers_swin(2, **options)
    twin.model.save_pretrained(tmp_path / "a", max_shard_size="200KB")
    assert len(list((tmp_path / "a").glob("*.safetensors"))) > 1
    x = image(200, 270)
    assert_reproduces(tmp_path / "a", twin, x)
    convert(tmp_path / "a", tmp_path / "b", "transformers")
    copy = transformers_twin(type(twin.model).from_pretrained(tmp_path / "b"))
    assert_all_close(copy.features(x), twin.features(x))


def test_transformers_absolute_positions(tmp_path):
    twin = transformers_swin(1, use_absolute_embeddings=True)
    twin.model.save_pretrained(tmp_path)
    assert_reproduces(tmp_path, twin)


def test_backbone_inside_a_transformers_segmentor(tmp_path):
    library = pytest.importorskip("transformers")
    backbone = transformers_config(1, out_features=["stage1", "stage2", "stage3", "stage4"])
    config = library.UperNetConfig(
        backbone_config=backbone, hidden_size=8, auxiliary_in_channels=32, auxiliary_channels=8
    )
    model = randomise(library.UperNetForSemanticSegmentation(config))
    model.save_pretrained(tmp_path / "folder")
    for source in (tmp_path / "folder", save(model.state_dict(), tmp_path / "memory.pth")):
        assert_reproduces(source, transformers_twin(model.backbone))


def test_maskformer_backbone(tmp_path):
    library = pytest.importorskip("transformers")
    sizes = transformers_config(1, out_features=["stage1", "stage2", "stage3", "stage4"]).to_dict()
    kept = ("embed_dim", "depths", "num_heads", "window_size", "out_features")
    config = library.MaskFormerSwinConfig(**{key: sizes[key] for key in kept})
    twin = transformers_twin(randomise(library.MaskFormerSwinBackbone(config)))
    assert_reproduces(save(twin.model.state_dict(), tmp_path / "maskformer.pth"), twin)


def test_pyramid_to_transformers_backbone(tmp_path):
    library = pytest.importorskip("transformers")
    backbone, x = ours(), image(61, 83)
    done = convert(save(backbone.state_dict(), tmp_path / "a.pth"), tmp_path / "b", "transformers")
    model = library.SwinBackbone.from_pretrained(tmp_path / "b")
    assert_all_close(model(x).feature_maps, backbone(x))
    assert done.differences == []


@pytest.mark.parametrize("toolbox", ["mmdet", "mmseg"])
def test_from_and_to_the_toolboxes(tmp_path, toolbox):
    from mmengine.config import ConfigDict

    twin, x = toolbox_swin(toolbox), image(61, 83)
    assert_reproduces(save(twin.model.state_dict(), tmp_path / "a.pth"), twin, x)

    backbone = ours(seed=1)
    convert(save(backbone.state_dict(), tmp_path / "b.pth"), tmp_path / "c.pth", "openmmlab")
    init_cfg = ConfigDict(type="Pretrained", checkpoint=str(tmp_path / "c.pth"))
    theirs = toolbox_swin(toolbox, init_cfg=init_cfg).model
    theirs.init_weights()
    assert_all_close(theirs(x), backbone(x))


def test_pretrained_window_is_read_off_the_buffers_and_reaches_torchvision(tmp_path):
    twin = CLASSIFIERS["openmmlab"](2, pretrained_window_sizes=[3, 3, 6, 2])
    path = save(twin.model.state_dict(), tmp_path / "a.pth")
    assert load_backbone(path).pretrained_window_sizes == (3, 3, 6, 2)
    assert_reproduces(path, twin)
    convert(path, tmp_path / "b.safetensors", "torchvision")
    target = torchvision_swin(2, seed=1)
    target.model.load_state_dict(load_file(tmp_path / "b.safetensors"))
    assert_all_close(target.features(image()), twin.features(image()))


def test_v2_keeps_its_offsets_in_a_larger_window(tmp_path):
    source = torchvision_swin(2)
    path = save(source.model.state_dict(), tmp_path / "a.pth")
    convert(path, tmp_path / "b.pth", "timm")
    twin = timm_swin(2, img_size=256, window_size=8, pretrained_window_sizes=(WINDOW,) * 4)
    twin.model.load_state_dict(torch.load(tmp_path / "b.pth"))
    assert_reproduces(path, twin, image(256), window_size=8)


@pytest.mark.parametrize(
    "name",
    [
        "tiny_window8_256",
        "tiny_window16_256",
        "base_window12_192",
        "base_window12to16_192to256",
        "base_window12to24_192to384",
    ],
)
def test_the_advice_for_a_released_v2_reproduces_it(tmp_path, cli, name):
    sizes = {"embed_dim": WIDTH, "depths": DEPTHS, "num_heads": HEADS}
    model = randomise(pytest.importorskip("timm").create_model(f"swinv2_{name}", **sizes)).eval()
    path, x = save(model.state_dict(), tmp_path / "a.pth"), image(size := int(name[-3:]))

    def advice(text):
        return re.search(f"{name.partition('_')[2]}: (.*)", text)[1]

    with pytest.raises(CheckpointError) as refusal:
        load_backbone(path)
    assert advice(cli("inspect", path)) == advice(str(refusal.value))
    call = ast.parse(f"f({advice(str(refusal.value))})", mode="eval").body
    overrides = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    expected = model.forward_features(x).permute(0, 3, 1, 2)
    assert_all_close(load_backbone(path, **overrides)(x)[-1:], [expected])

    command = ("convert", path, tmp_path / "b", "--to", "transformers")
    output = cli(*command, *advice(cli(*command, fails=True)).split())
    assert f"image_size={size} " in output
    assert "needs --window-size" not in output
    copy = pytest.importorskip("transformers").Swinv2ForImageClassification
    assert_all_close([copy.from_pretrained(tmp_path / "b").eval()(x).logits], [model(x)])


@pytest.mark.parametrize(
    ("windows", "size", "notice"),
    [
        (16, 1024, "needs --window-size 16,16,16,8"),
        ((16, 16, 16, 8), 256, "windows at (16, 16, 16, 8)"),
        ((4, 8, 8, 8), 512, "windows of (4, 8, 8, 8), so every input differs"),
    ],
)
def test_what_follows_from_the_image_size_is_said(tmp_path, windows, size, notice):
    path = save(ours(2).state_dict(), tmp_path / "a.pth")
    done = convert(path, tmp_path / "b", "transformers", **WINDOWS | {"window_size": windows})
    assert json.loads((tmp_path / "b/config.json").read_text())["image_size"] == size
    assert any(f"image_size={size} " in line and notice in line for line in done.differences)


@pytest.mark.parametrize(
    ("scope", "saved", "pads"),
    [
        ("mmdet", {"type": "mmpretrain.SwinTransformer"}, False),
        ("mmdet", {"type": "mmcls.SwinTransformer", "arch": "tiny"}, False),
        ("mmdet", {"type": "SwinTransformer", "_scope_": "mmpretrain"}, False),
        ("mmdet", {"type": "SwinTransformer", "arch": "tiny"}, False),
        ("mmpretrain", {"type": "SwinTransformer"}, False),
        ("mmdet", {"type": "mmpretrain.SwinTransformer", "pad_small_map": True}, True),
        ("mmdet", {"arch": "tiny", "stage_cfgs": {"block_cfgs": {"pad_small_map": True}}}, True),
        ("mmpretrain", {"type": "mmswin.SwinTransformer", "arch": "tiny"}, True),
        ("mmdet", {"type": "SwinTransformer"}, True),
    ],
)
def test_a_saved_config_tells_mmpretrains_backbone_in_a_detector(tmp_path, scope, saved, pads):
    source = pytest.importorskip("mmpretrain.models").SwinTransformer(
        arch={"embed_dims": WIDTH, "depths": DEPTHS, "num_heads": HEADS},
        window_size=WINDOW,
        out_indices=(0, 1, 2, 3),
        pad_small_map=pads,
    )
    randomise(source).eval()
    meta = {"cfg": f"default_scope = {scope!r}\nmodel = dict(backbone={saved})"}
    content = {"meta": meta, "state_dict": prefixed("backbone.", source.state_dict())}
    assert_all_close(load_backbone(save(content, tmp_path / "a.pth"))(image()), source(image()))
