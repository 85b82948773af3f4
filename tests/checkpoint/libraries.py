"""Small random Swins built by the real libraries, behind one interface."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch

from mmswin import SwinTransformer, SwinTransformerV2
from tests.helpers import SMALL, randomise

WIDTH, DEPTHS, HEADS = SMALL["embed_dims"], SMALL["depths"], SMALL["num_heads"]
WINDOW, CLASSES = 4, 5
SIZE = 32 * WINDOW  # the last map is one window, as at 224 with a window of 7


class Twin(NamedTuple):
    """A library's model. ``features`` gives four maps, normalised as the library does it."""

    model: torch.nn.Module
    features: Callable


def ours(version=1, seed=0, **options):
    kind = SwinTransformer if version == 1 else SwinTransformerV2
    return randomise(kind(**{**SMALL, "window_size": WINDOW, **options}), seed).eval()


def image(height=SIZE, width=None, channels=3):
    return torch.randn(1, channels, height, width or height, generator=torch.manual_seed(3))


def channels_first(maps):
    return [feature.permute(0, 3, 1, 2) for feature in maps]


def timm_swin(version, seed=0, **options):
    models = pytest.importorskip("timm.models")
    kind = models.SwinTransformer if version == 1 else models.SwinTransformerV2
    sizes = {"embed_dim": WIDTH, "depths": DEPTHS, "num_heads": HEADS, "num_classes": CLASSES}
    model = kind(**{"img_size": SIZE, "window_size": WINDOW, **sizes, **options})

    def features(x):
        maps = [model.patch_embed(x)]
        for layer in model.layers:
            maps.append(layer(maps[-1]))
        return channels_first([*maps[1:-1], model.norm(maps[-1])])

    return Twin(randomise(model, seed).eval(), features)


def torchvision_swin(version, seed=0, window=WINDOW):
    swin = pytest.importorskip("torchvision.models.swin_transformer")
    v2 = {"block": swin.SwinTransformerBlockV2, "downsample_layer": swin.PatchMergingV2}
    model = swin.SwinTransformer(
        *([4, 4], WIDTH, list(DEPTHS), list(HEADS), [window] * 2),
        num_classes=CLASSES,
        **(v2 if version == 2 else {}),
    )

    def features(x):
        maps = [x]
        for layer in model.features:
            maps.append(layer(maps[-1]))
        return channels_first([*maps[2:-1:2], model.norm(maps[-1])])

    return Twin(randomise(model, seed).eval(), features)


def transformers_config(version, **options):
    library = pytest.importorskip("transformers")
    kind = library.SwinConfig if version == 1 else library.Swinv2Config
    sizes = {"embed_dim": WIDTH, "depths": list(DEPTHS), "num_heads": list(HEADS)}
    return kind(**{"image_size": SIZE, "window_size": WINDOW, **sizes, **options})


def transformers_twin(model):
    def features(x):
        if type(model).__name__.endswith("Backbone"):
            return model(x).feature_maps
        base, outputs = model.base_model, []
        for layer in base.encoder.layers:
            layer.blocks[-1].register_forward_hook(
                lambda _, given, out: outputs.append((given, out))
            )
        normed = base(x).last_hidden_state
        tokens = [out[0] if isinstance(out, tuple) else out for _, out in outputs[:3]] + [normed]
        sizes = [given[1] for given, _ in outputs[:4]]
        return [t.mT.unflatten(2, size) for t, size in zip(tokens, sizes, strict=True)]

    return Twin(model.eval(), features)


def transformers_swin(version, seed=0, kind="ForImageClassification", **options):
    if kind == "Backbone":
        options["out_features"] = [f"stage{stage}" for stage in (1, 2, 3, 4)]
    config = transformers_config(version, num_labels=CLASSES, **options)
    name = ("Swin" if version == 1 else "Swinv2") + kind
    return transformers_twin(
        randomise(getattr(pytest.importorskip("transformers"), name)(config), seed)
    )


def mmpretrain_swin(version, seed=0, **options):
    models = pytest.importorskip("mmpretrain.models")
    arch = {"embed_dims": WIDTH, "depths": DEPTHS, "num_heads": HEADS}
    backbone = {
        "type": "SwinTransformer" if version == 1 else "SwinTransformerV2",
        "arch": arch if version == 1 else {**arch, "extra_norm_every_n_blocks": 0},
        "img_size": SIZE,
        "window_size": WINDOW,
        **options,
    }
    model = mmpretrain_classifier(models, backbone)

    def features(x):
        outputs = []
        for stage in model.backbone.stages:
            stage.blocks[-1].register_forward_hook(
                lambda _, given, out: outputs.append((given, out))
            )
        (normed,) = model.backbone(x)
        return [*(out.mT.unflatten(2, given[1]) for given, out in outputs[:3]), normed]

    randomise(model, seed).eval()
    return Twin(model, features)


def mmpretrain_classifier(models, backbone):
    from mmengine.registry import DefaultScope

    with DefaultScope.overwrite_default_scope("mmpretrain"):
        return models.ImageClassifier(
            backbone=backbone,
            neck={"type": "GlobalAveragePooling"},
            head={"type": "LinearClsHead", "num_classes": CLASSES, "in_channels": 8 * WIDTH},
        )


def toolbox_swin(toolbox="mmseg", seed=0, **options):
    kind = importlib.import_module(f"{toolbox}.models.backbones").SwinTransformer
    model = randomise(kind(**{**SMALL, "window_size": WINDOW, **options}), seed)
    model.eval()
    return Twin(model, model)


CLASSIFIERS = {
    "timm": timm_swin,
    "torchvision": torchvision_swin,
    "transformers": transformers_swin,
    "openmmlab": mmpretrain_swin,
}


def save(content, path):
    torch.save(content, path)
    return str(path)


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def snapshot(model):
    return {key: value.clone() for key, value in model.state_dict().items()}


def assert_same_state(actual, expected):
    torch.testing.assert_close(dict(actual), dict(expected), atol=0, rtol=0)
