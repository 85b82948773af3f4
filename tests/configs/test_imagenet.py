"""The ImageNet configs, against timm, torchvision and the authors' code and settings."""

import functools
import json
import math

import pytest
import torch
from mmengine.dataset import Compose, pseudo_collate
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DATASETS, MODELS, PARAM_SCHEDULERS, init_default_scope
from PIL import Image
from safetensors.torch import load_file

import mmswin
from mmswin.data import imagenet
from mmswin.errors import DataError
from mmswin.runs.catalog import shipped_configs
from mmswin.runs.config import load_config
from mmswin.runs.evaluation import use_test_time_augmentation
from mmswin.runs.runner import build_runner
from tests.helpers import assert_all_close, randomise

pytest.importorskip("mmpretrain")
timm = pytest.importorskip("timm")
pytest.importorskip("timm.scheduler")

SWIN_T = "swin-t_300e_in1k-224x224"
CONFIGS = [name for name, path in shipped_configs().items() if path.parent.name == "imagenet"]
GOLDEN = {  # the sizes of golden/classifier_v1
    "model.backbone.arch": None,
    "model.backbone.embed_dims": 16,
    "model.backbone.depths": (2, 2, 2, 2),
    "model.backbone.num_heads": (1, 2, 4, 8),
    "model.head.in_channels": 128,
}
NO_WORKERS = {
    f"{split}_dataloader.{key}": value
    for split in ("train", "val", "test")
    for key, value in {"num_workers": 0, "persistent_workers": False, "batch_size": 4}.items()
}


def flags(options):
    return ["--cfg-options", *(f"{k}={v}".replace(" ", "") for k, v in options.items())]


def built(cfg):
    init_default_scope("mmpretrain")
    return MODELS.build({**cfg.model, "data_preprocessor": cfg.data_preprocessor})


@pytest.fixture(scope="module")
def photos(assets):
    return sorted((assets / "data/coco_mini/val2017").iterdir())[:12]


def with_head(assets, path, classes, **beside):
    """The authors' file with another head."""
    state = torch.load(assets / "golden/classifier_v1.pth", weights_only=True)["model"]
    state |= {"head.weight": torch.randn(classes, 128), "head.bias": torch.randn(classes)}
    torch.save({"model": state, **beside}, path)
    return state


def class_folders(root, photos):
    """A photo in each of some folders, which `photos` gives by name."""
    for name, photo in photos.items():
        (root / name).mkdir(parents=True)
        for number in range(2 if photo else 0):
            (root / name / f"{number}.JPEG").symlink_to(photo)


@pytest.fixture(scope="module")
def in1k(tmp_path_factory, photos):
    root = tmp_path_factory.mktemp("imagenet")
    folders = dict.fromkeys(imagenet.ids_1k()) | dict(
        zip(imagenet.ids_1k(), photos[:2], strict=False)
    )
    for split in ("train", "val"):
        class_folders(root / split, folders)
    return root


@functools.cache
def timms(arch, side):
    with torch.device("meta"):
        return timm.create_model(f"swin_{arch}_patch4_window{side // 32}_{side}")


@pytest.mark.parametrize("name", CONFIGS)
def test_the_model_is_timms_of_that_name(name):
    cfg, side = load_config(name), int(name[-3:])
    arch = {"t": "tiny", "s": "small", "b": "base", "l": "large"}[name[5]]
    classes = 21841 if "_in22k-" + name[-7:] in name else 1000
    with torch.device("meta"):
        ours, theirs = built(cfg), timms(arch, side)
        theirs.reset_classifier(classes)
    assert sorted(p.shape for p in ours.parameters()) == sorted(
        p.shape for p in theirs.parameters()
    )
    assert ours.data_preprocessor.num_classes == classes
    assert cfg.train_dataloader.dataset.pipeline[1].scale == side
    assert ("ImageNet22K" in cfg.train_dataloader.dataset.type) == (classes > 1000)
    if start := cfg.model.backbone.get("init_cfg"):
        source = f"swin_{arch}_patch4_window7_224.ms_{name.split('_')[1].removesuffix('-pre')}"
        assert start.checkpoint == timm.get_pretrained_cfg(source).url


@pytest.mark.parametrize(
    ("name", "epochs", "warmup", "rate", "decay"),
    [
        (SWIN_T, 300, 20, 1e-3, 0.05),
        ("swin-t_90e_in22k-224x224", 90, 5, 1e-3, 0.05),
        ("swin-b_in22k-pre_30e_in1k-384x384", 30, 5, 4e-5, 1e-8),
    ],
)
def test_rates_and_decay_are_the_authors(name, epochs, warmup, rate, decay):
    cfg = load_config(name, GOLDEN)
    model = built(cfg)
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    decays = {id(p): g["weight_decay"] for g in wrapper.param_groups for p in g["params"]}
    for key, parameter in model.named_parameters():
        assert decays[id(parameter)] == (0 if parameter.ndim == 1 or "table" in key else decay), key

    assert cfg.train_cfg.max_epochs == epochs
    ours, theirs = (torch.optim.SGD([torch.zeros(1)], cfg.optim_wrapper.optimizer.lr) for _ in "ab")
    defaults = {"end": epochs, "epoch_length": 10}
    schedulers = [
        PARAM_SCHEDULERS.build({**defaults, **each, "optimizer": ours})
        for each in cfg.param_scheduler
    ]
    expected = timm.scheduler.CosineLRScheduler(
        theirs,
        (epochs - warmup) * 10,
        rate / 100,
        warmup_t=warmup * 10,
        warmup_lr_init=rate / 1000,
        warmup_prefix=True,
    )
    for epoch in range(epochs):
        expected.step(epoch * 10)
        # mmengine's warm-up reaches the rate one step sooner.
        assert ours.param_groups[0]["lr"] == pytest.approx(theirs.param_groups[0]["lr"], rel=0.021)
        for _ in range(10):
            ours.step()
            for scheduler in schedulers:
                scheduler.step()


@pytest.mark.parametrize("name", [SWIN_T, "swin-b_in22k-pre_30e_in22k-384x384"])
def test_test_images_are_prepared_as_the_authors_do(name, photos):
    from torchvision import transforms

    bicubic = transforms.InterpolationMode.BICUBIC
    sizing = [transforms.Resize(256, bicubic), transforms.CenterCrop(224)]
    if "384" in name:
        sizing = [transforms.Resize((384, 384), bicubic)]
    normalise = transforms.Normalize(
        timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    )
    theirs = transforms.Compose([*sizing, transforms.ToTensor(), normalise])

    cfg = load_config(name, GOLDEN)
    preprocessor, pipeline = (
        built(cfg).data_preprocessor,
        Compose(cfg.test_dataloader.dataset.pipeline),
    )
    batch = preprocessor(pseudo_collate([pipeline({"img_path": str(each)}) for each in photos]))
    assert_all_close(
        batch["inputs"], [theirs(Image.open(each).convert("RGB")) for each in photos], 1e-5
    )


def test_the_authors_file_gives_the_authors_logits(assets):
    path = assets / "golden/classifier_v1.pth"
    recorded = load_file(path.with_suffix(".safetensors"))
    model = mmswin.load(path, SWIN_T, cfg_options=GOLDEN | {"model.head.num_classes": 10}).module
    assert_all_close(model(recorded["input"].float()), recorded["logits"], 2e-5)


def test_22k_labels_are_those_of_the_authors_map_to_1k():
    rows = {name: row for row, name in enumerate(imagenet.ids_22k())}
    assert len(rows) == 21841
    # From their data/map22kto1k.txt, on each side of the two places where sorting would differ.
    recorded = {0: 359, 699: 9019, 845: 11045, 855: 11242, 981: 14965, 982: 15732, 999: 21817}
    assert {label: rows[imagenet.ids_1k()[label]] for label in recorded} == recorded


def test_22k_folders_keep_their_labels_when_others_are_missing(tmp_path, photos):
    class_folders(tmp_path, {"n01440764": photos[0], "n15075141": photos[1]})
    settings = {"type": "mmswin.ImageNet22K", "data_root": str(tmp_path), "split": "test"}
    assert [each["gt_label"] for each in DATASETS.build(settings)] == [359, 21817]
    class_folders(tmp_path, {"extra": photos[0]})
    with pytest.raises(DataError, match="extra is not named like"):
        DATASETS.build(settings)


@pytest.mark.parametrize(
    ("name", "classes", "biased", "folder", "shown"),
    [
        (SWIN_T, 1000, 1, "n01443537", "goldfish"),
        ("swin-t_90e_in22k-224x224", 21841, 21817, "n15075141", "n15075141"),
    ],
)
def test_test_and_predict_take_the_authors_file_whole(
    cli, assets, tmp_path, photos, name, classes, biased, folder, shown
):
    state = with_head(assets, "theirs.pth", classes)
    state["head.bias"][biased] = 1000
    torch.save({"model": state}, "theirs.pth")
    cli("predict", name, "theirs.pth", photos[0], "--out", "out", *flags(GOLDEN))
    assert any(shown in file.read_text() for file in (tmp_path / "out").glob("*.json"))

    folders = dict.fromkeys(imagenet.ids_1k()) | {"n01440764": photos[0], folder: photos[1]}
    class_folders(tmp_path / "set" / ("val" if classes == 1000 else ""), folders)
    printed = cli("test", name, "theirs.pth", *flags(GOLDEN | NO_WORKERS | {"data_root": "set"}))
    assert "accuracy/top1: 50.0000" in printed

    class_folders(tmp_path / "some", {"n01440764": photos[0], folder: photos[1]})
    printed = cli("test", name, "theirs.pth", "--data=some", *flags(GOLDEN | NO_WORKERS))
    assert "accuracy/top1: 50.0000" in printed


def test_tta_is_the_mean_with_the_mirror_image_under_the_models_own_normalisation(in1k, tmp_path):
    own = {"mean": [90] * 3, "std": [30] * 3, "num_classes": 1000}  # another is beside the model
    options = {"data_root": in1k, "model.data_preprocessor": own}
    cfg = load_config(SWIN_T, GOLDEN | NO_WORKERS | options, tmp_path)
    plain = Compose(cfg.test_dataloader.dataset.pipeline)
    use_test_time_augmentation(cfg)
    runner = build_runner(cfg, ["test"])
    model = randomise(runner.model).eval()
    found = model.test_step(next(iter(runner.test_dataloader)))[0]

    pixels = (plain({"img_path": found.img_path})["inputs"] - 90.0) / 30
    scores = model.module(torch.stack([pixels, pixels.flip(2)])).softmax(dim=1)
    assert not torch.allclose(*scores, rtol=0.01)
    torch.testing.assert_close(found.pred_score, scores.mean(dim=0), rtol=1e-3, atol=0)


def before_the_first_step(name, in1k, tmp_path, **changes):
    options = {"data_root": in1k, "model.backbone.init_cfg.checkpoint": str(tmp_path / "start.pth")}
    runner = build_runner(load_config(name, GOLDEN | NO_WORKERS | options | changes, tmp_path), [])
    runner.model.init_weights()
    runner.load_or_resume()
    next(h for h in runner.hooks if "PretrainedHead" in type(h).__name__).before_train(runner)
    return runner.model


def test_fine_tuning_takes_the_22k_heads_rows_and_widens_the_window(assets, in1k, tmp_path):
    state = with_head(assets, tmp_path / "start.pth", 21841)
    model = before_the_first_step("swin-b_in22k-pre_30e_in1k-384x384", in1k, tmp_path)
    for name, parameter in model.head.fc.named_parameters():
        assert torch.equal(parameter[[0, 845, 999]], state[f"head.{name}"][[359, 11045, 21817]])
        assert not parameter[850].any()  # ImageNet-22K has no teddy bear
    assert torch.equal(model.backbone.norm3.weight, state["norm.weight"])
    table = state["layers.3.blocks.1.attn.relative_position_bias_table"].T.reshape(1, 8, 13, 13)
    wider = torch.nn.functional.interpolate(table, (23, 23), mode="bicubic")[0].flatten(1).T
    assert_all_close(
        model.backbone.stages[3].blocks[1].attn.w_msa.relative_position_bias_table, wider
    )


def test_fine_tuning_goes_by_what_is_known_of_the_heads_classes(assets, in1k, tmp_path):
    def biases(**changes):
        name = "swin-t_in22k-pre_30e_in1k-224x224"
        return before_the_first_step(name, in1k, tmp_path, **changes).head.fc.bias

    state = with_head(assets, tmp_path / "start.pth", 1000)
    assert torch.equal(biases(), state["head.bias"])
    state = with_head(assets, tmp_path / "later.pth", 1000)
    assert torch.equal(biases(load_from=str(tmp_path / "later.pth")), state["head.bias"])
    state = with_head(assets, tmp_path / "later.pth", 21841)
    assert biases(load_from=str(tmp_path / "later.pth"))[999] == state["head.bias"][21817]
    named = {"epoch": 1, "dataset_meta": {"classes": ["cat", "n01443537", "n01440764"]}}
    state = with_head(assets, tmp_path / "start.pth", 3, meta=named)
    assert biases()[:3].tolist() == [*state["head.bias"][[2, 1]].tolist(), 0]
    with_head(assets, tmp_path / "start.pth", 21841, meta={"epoch": 1})
    assert not biases().any()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [SWIN_T, "swin-t_90e_in22k-224x224", "swin-b_in22k-pre_30e_in1k-384x384"]
)
def test_each_recipe_trains_and_evaluates_on_real_images(cli, assets, tmp_path, name):
    scenes = assets / "data/eurosat/EuroSAT_RGB"
    if not scenes.is_dir():
        pytest.skip("needs data/eurosat")
    for split, files in (("train", slice(4)), ("val", slice(4, 5))):
        for folder in sorted(scenes.iterdir())[:3]:
            (tmp_path / "set" / split / folder.name).mkdir(parents=True)
            for file in sorted(folder.iterdir())[files]:
                (tmp_path / "set" / split / folder.name / file.name).write_bytes(file.read_bytes())
    options = GOLDEN | NO_WORKERS | {"default_hooks.logger.interval": 1}
    if "pre" in name:
        with_head(assets, "start.pth", 21841)
        options["model.backbone.init_cfg.checkpoint"] = "start.pth"
    printed = cli("train", name, "--data=set", "--epochs=1", "--work-dir=w", *flags(options))
    assert "accuracy/top1" in printed
    lines = next(tmp_path.glob("w/*/vis_data/scalars.json")).read_text().splitlines()
    losses = [record["loss"] for record in map(json.loads, lines) if "loss" in record]
    assert len(losses) == 3
    assert losses[0] == pytest.approx(math.log(3), abs=1e-4 if "pre" in name else 0.3)
    assert "accuracy/top1" in cli("test", f"w/{name}.py", "w/epoch_1.pth")
