"""The shipped configs against the paper's and the authors' figures."""

import copy
import functools
import importlib
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, PARAM_SCHEDULERS, DefaultScope

from mmswin.runs.catalog import shipped_configs

CASCADE, UPERNET = "cascade-mask-rcnn_{}_fpn_3x_coco", "upernet_{}_160k_ade20k-512x512"


@functools.cache
def parse(name):
    return Config.fromfile(shipped_configs()[name])


def read(name):
    """A copy, since mmdet writes into the config that it builds."""
    return copy.deepcopy(parse(name))


@functools.cache
def build(name):
    with DefaultScope.overwrite_default_scope(read(name).default_scope), torch.device("meta"):
        return MODELS.build(read(name).model)


def test_auxiliary_heads_fit_the_third_stage():
    """The model zoo's test runs every other part of every config."""
    for model in (parse(name).model for name in shipped_configs() if "upernet" in name):
        if model.auxiliary_head:
            assert model.auxiliary_head.in_channels == model.decode_head.in_channels[2]


@pytest.mark.parametrize("pattern", [CASCADE, UPERNET])
def test_backbones_differ_only_in_the_backbone_and_the_widths_that_it_gives(pattern):
    def without_backbone(name):
        settings = read(name).to_dict()
        model = settings["model"]
        del model["backbone"]
        for part in ["neck"] if "neck" in model else ["decode_head", "auxiliary_head"]:
            del model[part]["in_channels"]
        return settings

    folder = shipped_configs()[pattern.format("swin-t")].parent
    names = [file.stem for file in folder.glob(f"{pattern.format('*')}.py")]
    assert len(names) >= 8
    for name in names:
        assert without_backbone(name) == without_backbone(pattern.format("swin-t")), name


def toolbox_config(toolbox, name):
    folder = Path(importlib.import_module(toolbox).__file__).parent / ".mim" / "configs"
    return Config.fromfile(next(folder.glob(name)), import_custom_modules=False)


def public_settings(value):
    """What a built object holds, so that a setting left to its default compares equal."""
    if isinstance(value, dict):
        return {key: public_settings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [public_settings(item) for item in value]
    if isinstance(value, torch.Tensor):
        return value.shape if value.is_meta else value.tolist()
    if callable(value) and not isinstance(value, torch.nn.Module):
        return None
    if not hasattr(value, "__dict__"):
        return value
    # These repeat the config as written. The objects that were made from them are compared.
    echoes = ("train_cfg", "test_cfg", "norm_cfg", "rcnn_train_cfg")
    state = {
        key: item for key, item in vars(value).items() if key not in echoes and item is not value
    }
    return type(value).__name__, public_settings(state)


@pytest.mark.parametrize(
    ("name", "toolbox", "theirs", "parts"),
    [
        (CASCADE, "mmdet", "convnext/cascade*convnext-t-*", ["neck", "rpn_head", "roi_head"]),
        (
            UPERNET,
            "mmseg",
            "swin/swin-tiny*160k_ade20k-512x512.py",
            ["decode_head", "auxiliary_head"],
        ),
    ],
)
def test_heads_equal_the_toolboxs_own_version_of_the_recipe(name, toolbox, theirs, parts):
    name = name.format("swin-t")
    settings = {**toolbox_config(toolbox, theirs).model, "backbone": read(name).model.backbone}
    with DefaultScope.overwrite_default_scope(toolbox), torch.device("meta"):
        expected = MODELS.build(Config({"model": settings}).model)
    for part in parts:
        assert public_settings(getattr(build(name), part)) == public_settings(
            getattr(expected, part)
        )


@pytest.mark.parametrize("backbone", ["swin-t", "swinv2-t", "x101-32x4d"])
@pytest.mark.parametrize(("pattern", "lr", "decay"), [(CASCADE, 1e-4, 0.05), (UPERNET, 6e-5, 0.01)])
def test_only_norms_and_position_parameters_escape_decay(backbone, pattern, lr, decay):
    name = pattern.format(backbone)
    model = build(name)
    optimizer = build_optim_wrapper(model, read(name).optim_wrapper).optimizer
    assert isinstance(optimizer, torch.optim.AdamW)
    groups = {id(value): group for group in optimizer.param_groups for value in group["params"]}
    for owner, module in model.named_modules():
        for leaf, value in module.named_parameters(recurse=False):
            is_position = leaf in ("relative_position_bias_table", "logit_scale") or "cpb_" in owner
            expected = 0 if is_position or "Norm" in type(module).__name__ else decay
            if value.requires_grad:
                assert (groups[id(value)]["lr"], groups[id(value)]["weight_decay"]) == (
                    lr,
                    expected,
                )


def scheduled_rates(name, steps_per_epoch, steps):
    """The learning rate of each step, from mmengine's own schedulers."""
    cfg = read(name)
    optimizer = torch.optim.SGD([torch.zeros(1)], cfg.optim_wrapper.optimizer.lr)
    schedulers = [
        PARAM_SCHEDULERS.build({**each, "optimizer": optimizer}) for each in cfg.param_scheduler
    ]
    rates = []
    for step in range(1, steps + 1):
        rates.append(optimizer.param_groups[0]["lr"])
        for scheduler in schedulers:
            if not scheduler.by_epoch or step % steps_per_epoch == 0:
                scheduler.step()
    return rates


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_the_cascade_recipe():
    name = CASCADE.format("swin-t")
    cfg, rates = read(name), scheduled_rates(name, 100, 3600)
    assert cfg.train_cfg.max_epochs == 36
    expected = {0: 1e-7, 499: 1e-4, 2699: 1e-4, 2700: 1e-5, 3299: 1e-5, 3300: 1e-6}
    assert [rates[step] for step in expected] == pytest.approx(list(expected.values()))
    assert [
        read(CASCADE.format(f"swin-{size}")).model.backbone.drop_path_rate for size in "tsb"
    ] == [0.2, 0.2, 0.3]

    theirs = toolbox_config("mmdet", "convnext/cascade*convnext-t-*")
    assert cfg.model.test_cfg == theirs.model.test_cfg
    assert cfg.model.data_preprocessor == theirs.model.data_preprocessor
    assert cfg.model.train_cfg.rpn_proposal == theirs.model.train_cfg.rpn_proposal
    for ours, stage in zip(cfg.model.train_cfg.rcnn, theirs.model.train_cfg.rcnn, strict=True):
        assert (ours.mask_size, ours.pos_weight) == (stage.mask_size, stage.pos_weight)
    *_, flip, maybe_crop, resize, _ = cfg.train_dataloader.dataset.pipeline
    assert flip == theirs.train_pipeline[2]
    assert [[resize], [*maybe_crop.transforms, resize]] == theirs.train_pipeline[3].transforms
    assert (maybe_crop.prob, cfg.test_dataloader.dataset.pipeline[1].scale) == (0.5, (1333, 800))


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_the_upernet_recipe():
    cfg = read(UPERNET.format("swin-t"))
    theirs = toolbox_config("mmseg", "swin/swin-tiny*160k_ade20k-512x512.py")
    assert (cfg.param_scheduler, cfg.train_cfg) == (theirs.param_scheduler, theirs.train_cfg)
    assert cfg.model.backbone.drop_path_rate == theirs.model.backbone.drop_path_rate
    assert cfg.model.test_cfg.mode == theirs.model.test_cfg.mode
    for loader in ("train_dataloader", "test_dataloader"):
        assert cfg[loader].batch_size == theirs[loader].batch_size
        for step in theirs[loader].dataset.pipeline:
            step.pop("reduce_zero_label", None)  # the data set's own default
        assert cfg[loader].dataset == theirs[loader].dataset


def test_the_640_configs_use_640_everywhere():
    cfg = read("upernet_swin-l_160k_ade20k-640x640")
    settings = str(
        [cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader, cfg.test_pipeline]
    )
    assert "512" not in settings + str([cfg.model.data_preprocessor, cfg.model.test_cfg])
    scales = [step["scale"][1] / 640 for step in cfg.tta_pipeline[1]["transforms"][0]]
    assert scales == [0.5, 0.75, 1, 1.25, 1.5, 1.75]
