"""Loading through init_cfg, pretrained= and load_state_dict."""

import pytest
import torch
from mmengine.config import ConfigDict
from safetensors.torch import save_file

from mmswin import SwinTransformer, load_backbone
from mmswin.errors import ArgumentError, CheckpointError, UnknownArgumentError
from tests.checkpoint.layouts import authors_layout
from tests.checkpoint.libraries import (
    CLASSIFIERS,
    assert_same_state,
    image,
    ours,
    prefixed,
    save,
    snapshot,
    toolbox_swin,
)
from tests.helpers import assert_all_close


def initialised(path, version=1, prefix=None, **options):
    init_cfg = {"type": "Pretrained", "checkpoint": path, "prefix": prefix}
    backbone = ours(version, seed=9, init_cfg=init_cfg, **options)
    backbone.init_weights()
    return backbone


@pytest.fixture(scope="module")
def state():
    return snapshot(ours())


@pytest.mark.parametrize("layout", [dict, authors_layout])
@pytest.mark.parametrize(
    ("container", "prefix"),
    [
        (None, ""),
        ("model", "module."),
        ("state_dict", "backbone."),
        ("state_dict", "module.backbone."),
        ("module", "encoder."),
        ("whatever", "_orig_mod.module.encoder.backbone._orig_mod."),
    ],
)
def test_wrappers(tmp_path, log, state, layout, container, prefix):
    content = prefixed(prefix, layout(state))
    path = save({container: content, "epoch": 3} if container else content, tmp_path / "a.pth")
    assert_same_state(initialised(path).state_dict(), state)
    assert log.warnings == []

    backbone = ours(seed=9)
    assert backbone.load_state_dict(torch.load(path)) == ([], [])
    assert_same_state(backbone.state_dict(), state)


def test_blocks_that_were_compiled_one_by_one(state):
    backbone = ours(seed=9)
    backbone.load_state_dict({k.replace(".attn.", "._orig_mod.attn."): state[k] for k in state})
    assert_same_state(backbone.state_dict(), state)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("library", CLASSIFIERS)
def test_each_library(tmp_path, log, library, version):
    twin = CLASSIFIERS[library](version)
    save_file(twin.model.state_dict(), tmp_path / "a.safetensors")
    log.clear()
    options = {"small_map": "shrink", "norm_indices": [3]}
    if version == 2 and library in ("timm", "transformers"):
        with pytest.raises(CheckpointError, match="Give the backbone pretrained_window_sizes"):
            initialised(tmp_path / "a.safetensors", version, **options)
        with pytest.raises(CheckpointError, match="Give the backbone pretrained_window_sizes"):
            ours(version).load_state_dict(twin.model.state_dict())
        options["pretrained_window_sizes"] = 0
    backbone = initialised(tmp_path / "a.safetensors", version, **options)
    assert_all_close(backbone(image()), twin.features(image()))
    assert log.warnings == []


@pytest.mark.parametrize(
    "naming",
    [
        lambda path: {"pretrained": path},
        lambda path: {"init_cfg": ConfigDict(type="Pretrained", checkpoint=str(path))},
        lambda path: {"init_cfg": [{"type": "Pretrained", "checkpoint": path}]},
        lambda path: {"init_cfg": ConfigDict(checkpoint=str(path))},
        lambda path: {
            "init_cfg": [{"checkpoint": path}, {"type": "Constant", "layer": "Linear", "val": 0}]
        },
        lambda path: {"pretrained": str(path), "convert_weights": True},
    ],
)
def test_ways_to_name_the_file(tmp_path, state, naming):
    save(state, tmp_path / "a.pth")
    backbone = ours(seed=9, **naming(tmp_path / "a.pth"))
    backbone.init_weights()
    assert_same_state(backbone.state_dict(), state)
    assert backbone.is_init


def test_a_classifier_starts_a_detector_exactly_as_in_mmdet(tmp_path, log, state):
    path = save({"model": authors_layout(state, classifier=True)}, tmp_path / "a.pth")
    options = {"window_size": 6, "convert_weights": True}
    init_cfg = ConfigDict(type="Pretrained", checkpoint=path)
    theirs = toolbox_swin("mmdet", seed=9, init_cfg=init_cfg, **options).model
    theirs.init_weights()
    log.clear()
    assert_all_close(initialised(path, **options)(image(61, 83)), theirs(image(61, 83)))
    assert log.text.splitlines() == [
        f"Loaded 117 tensors from {path}",
        "  found: Swin V1 (width 8, depths 2/2/2/2, heads 1/2/2/4), Microsoft layout",
        "  resized: bias tables from window 4 to 6",
        "  dropped on purpose: the classifier's final norm, the classifier's head",
        "  new: norm0, norm1, norm2, norm3",
    ]


def test_prefix_chooses_among_several(tmp_path, state):
    other = snapshot(ours(seed=1))
    both = prefixed("module.teacher.", state) | prefixed("module.student.", other)
    path = save({"model": both, "model_ema": state}, tmp_path / "a.pth")
    with pytest.raises(CheckpointError, match=r"2 Swins, under 'module\.teacher\.', 'module\.st"):
        initialised(path)
    for prefix, expected in [("module.teacher.", state), ("student", other), ("model_ema", state)]:
        assert_same_state(initialised(path, prefix=prefix).state_dict(), expected)
    with pytest.raises(CheckpointError, match=r"prefix='teach'.*under 'module\.teacher\.'"):
        initialised(path, prefix="teach")


def test_stages_after_the_last_output_are_dropped(tmp_path, log, state):
    backbone = initialised(save(state, tmp_path / "a.pth"), out_indices=(0, 1))
    assert_all_close(backbone(image(40)), ours()(image(40))[:2])
    assert "dropped on purpose: stages.2, stages.3 (after the last output)" in log.text
    ours(out_indices=(0, 1)).load_state_dict(load_backbone(tmp_path / "a.pth").state_dict())


def test_without_a_checkpoint_it_starts_afresh_and_applies_init_cfg():
    backbone = ours(init_cfg={"type": "Constant", "layer": "Conv2d", "val": 3})
    backbone.init_weights()
    assert backbone.patch_embed.projection.weight.eq(3).all()
    assert backbone.norm0.weight.eq(1).all()
    assert backbone.stages[3].blocks[0].ffn.layers[1].weight.std() == pytest.approx(0.02, rel=0.1)


def test_loaded_weights_are_never_wiped(tmp_path, state):
    by_state_dict = ours(seed=9)
    by_state_dict.load_state_dict(state)
    for backbone in (load_backbone(save(state, tmp_path / "a.pth")), by_state_dict):
        backbone.init_weights()
        assert_same_state(backbone.state_dict(), state)


def test_a_subclass_keeps_its_own_parameters(tmp_path, log, state):
    backbone = ours(seed=9, pretrained=save(authors_layout(state), tmp_path / "a.pth"))
    backbone.stages[0].adapter = torch.nn.Linear(2, 2)
    extra = prefixed("stages.0.adapter.", snapshot(backbone.stages[0].adapter))
    backbone.init_weights()
    assert_same_state(backbone.state_dict(), state | extra)
    assert "new: stages.0.adapter" in log.text

    adapter = {key: value + 1 for key, value in extra.items()}
    backbone.load_state_dict(adapter, strict=False)
    assert_same_state(backbone.state_dict(), state | adapter)


@pytest.mark.parametrize(
    ("init_cfg", "error", "message"),
    [
        ({"type": "Pretrained"}, ArgumentError, "path, URL or Hub id; got None"),
        ({"type": "Pretrained", "chekpoint": "a"}, UnknownArgumentError, "mean 'checkpoint'"),
        ({"prefix": "backbone."}, ArgumentError, "type='Pretrained'"),
        ([{"type": "Pretrained", "checkpoint": "a"}] * 2, ArgumentError, "2 checkpoints"),
        ({"type": "Pretrained", "checkpoint": "gone.pth"}, FileNotFoundError, "init_cfg=None"),
    ],
)
def test_mistakes_in_init_cfg(init_cfg, error, message):
    with pytest.raises(error, match=message):
        ours(init_cfg=init_cfg).init_weights()


def test_load_backbone_infers_every_argument_that_weights_show(tmp_path):
    options = {
        "embed_dims": 6,
        "depths": (1, 3),
        "num_heads": (3, 2),
        "mlp_ratio": 2.7,
        "patch_size": (2, 3),
        "in_channels": 5,
        "window_size": (5, 3),
        "qkv_bias": False,
        "patch_norm": False,
        "use_abs_pos_embed": True,
        "pretrain_img_size": (12, 18),
    }
    source, x = ours(**options), image(31, 40, channels=5)
    backbone = load_backbone(save(source.state_dict(), tmp_path / "a.pth"))
    assert type(backbone) is SwinTransformer
    assert_all_close(backbone(x), source(x), tolerance=0)


def test_load_backbone_reads_a_saved_config_without_running_it(tmp_path):
    options = {"window_size": 5, "shift_size": 1, "pretrained_window_sizes": 3}
    source, x = ours(2, **options, act_cfg={"type": "ReLU"}), image(70)

    def saved(activation):
        text = (
            f"open({str(tmp_path / 'ran')!r}, 'w')\n"
            f"model = dict(backbone=dict(type='mmswin.SwinTransformerV2', act_cfg={activation}, "
            "window_size=5, shift_size=1, pretrained_window_sizes=[3, 3, 3, 3]))"
        )
        content = {"meta": {"cfg": text}, "state_dict": prefixed("backbone.", source.state_dict())}
        return save(content, tmp_path / "a.pth")

    assert_all_close(load_backbone(saved("dict(type='ReLU')"))(x), source(x), tolerance=0)
    with pytest.raises(CheckpointError, match="does not show its act_cfg"):
        load_backbone(saved("dict(type='tempfile.TemporaryDirectory')"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "outputs", [{"out_indices": (0, -2)}, {"out_indices": (0, 2), "norm_indices": (2,)}]
)
def test_load_backbone_gives_the_outputs_of_a_saved_config(tmp_path, outputs):
    source = ours(**outputs)
    text = f"model = dict(backbone={dict(type='mmswin.SwinTransformer', **outputs)})"
    state = prefixed("backbone.", source.state_dict()) | {"neck.weight": torch.ones(1)}
    backbone = load_backbone(save({"meta": {"cfg": text}, "state_dict": state}, tmp_path / "a.pth"))
    assert_all_close(backbone(image(40)), source(image(40)), tolerance=0)


@pytest.mark.parametrize("prefix", ["", "backbone."])
@pytest.mark.parametrize("window", [4, 6])
def test_our_own_layout_reports_missing_and_unexpected_keys(state, prefix, window):
    backbone = ours(seed=9, window_size=window)
    model = torch.nn.ModuleDict({"backbone": backbone}) if prefix else backbone
    lacking, strays = ["norm1.weight", "norm1.bias"], {"junk": torch.ones(1), "epoch": 3}
    fewer = {key: state[key] for key in state if key not in lacking}
    for given, missing, unexpected in [(fewer, lacking, []), (state | strays, [], strays)]:
        report = model.load_state_dict(prefixed(prefix, given), strict=False)
        assert report.missing_keys == [prefix + key for key in missing]
        assert report.unexpected_keys == [prefix + key for key in unexpected]
        with pytest.raises(RuntimeError, match="Missing key" if missing else "Unexpected key"):
            model.load_state_dict(prefixed(prefix, given))
    assert torch.equal(backbone.norm1.bias, state["norm1.bias"])


def test_other_layouts_and_drops_on_purpose_load_strictly(state):
    assert ours().load_state_dict(authors_layout(state, classifier=True)) == ([], [])
    with_buffers = toolbox_swin().model.state_dict()
    assert ours(out_indices=(1, 2)).load_state_dict(with_buffers) == ([], [])
