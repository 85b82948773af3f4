"""`train --data` and `test --data`, judged by what the toolboxes do with the generated config."""

import importlib
import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmengine.registry import DATASETS, METRICS, PARAM_SCHEDULERS, init_default_scope

from mmswin.config.text import config_text
from mmswin.runs.catalog import find_config
from mmswin.runs.config import load_config
from mmswin.settings import nested_dicts, read_settings
from tests.data import sets
from tests.helpers import data_root

DETECTOR, SEGMENTOR = "cascade-mask-rcnn_swin-micro_fpn_shapes", "upernet_swin-micro_shapes"
RECIPE = "cascade-mask-rcnn_swin-t_fpn_3x_coco"
AWKWARD = ['it\'s "{{fileDirname}}" \\', "a\n{{$HOME:x}} {{{_base_.y}}} 犬"]


def line(output, start):
    return re.findall(rf"^{start}: +(.*)$", output, re.MULTILINE)[-1]


@pytest.fixture
def generate(cli):
    def run(config, data, *arguments):
        output = cli("train", config, "--data", data, "--dry-run", *arguments)
        return Config.fromfile(line(output, "Config")), output

    return run


def stock(toolbox, name):
    package = Path(pytest.importorskip(toolbox).__file__).parent
    return next(package.glob(f".mim/configs/*/{name}.py"))


def built(cfg, split):
    importlib.import_module(f"{cfg.default_scope}.datasets")
    init_default_scope(cfg.default_scope)
    return DATASETS.build(cfg[f"{split}_dataloader"].dataset)


def class_counts(cfg):
    return [each["num_classes"] for each in nested_dicts(cfg.model) if "num_classes" in each]


def boxes_only():
    content = sets.coco()
    for annotation in content["annotations"]:
        del annotation["segmentation"]
    return content


def write_cubes(root, scale=1):
    """Five bands of 16 bits, each on its own scale, with masks of 0 and 255."""
    sets.write_pairs(root, lambda x: x * 255, 2, image="images/{}.tif")
    for seed in range(4):
        cube = (np.tile(sets.photo(seed), 2)[..., :5] * np.array([1, 4, 9, 50, 99]) + 500) * scale
        tifffile.imwrite(root / f"images/{seed}.tif", cube.astype("u2"), planarconfig="contig")
    return root


def test_mmdet_reads_the_right_labels_and_names_stay_text(generate):
    root = Path("my 'pets' {{fileDirname}} é")
    for split, order in (("train", ("cat", "dog")), ("valid", ("dog", "cat"))):
        content = sets.coco("abc", order)
        for category in content["categories"]:
            category["name"] = AWKWARD[category["name"] == "dog"]
        sets.write_coco(root / split, content, "_annotations.coco.json", "")
    before = sets.contents(root)
    cfg, output = generate(RECIPE, root)
    assert class_counts(cfg) == [2] * 4
    assert cfg.val_evaluator.metric == ["bbox", "segm"]
    assert r"a\n{{$HOME:x}}" in output
    for split in ("train", "val"):
        dataset = built(cfg, split)
        assert list(dataset.metainfo["classes"]) == AWKWARD
        assert dataset[1]["data_samples"].img_path == str(
            root.absolute() / split.replace("l", "lid") / "b.png"
        )
        labels = [
            [each["bbox_label"] for each in dataset.get_data_info(i)["instances"]] for i in range(3)
        ]
        assert labels == [[0, 1], [1], [0]]
    assert sets.contents(root) == before


def test_perfect_answers_score_1_with_ids_from_0(generate):
    content = sets.coco()
    for entry in (*content["images"], *content["categories"], *content["annotations"]):
        entry.update({key: value - 1 for key, value in entry.items() if key.endswith("id")})
    sets.write_coco(Path("d"), content, "train.json")
    cfg, _ = generate(DETECTOR, sets.write_coco(Path("d"), content, "val.json"))
    dataset, metric = built(cfg, "val"), METRICS.build(cfg.val_evaluator)
    metric.dataset_meta = dataset.metainfo
    for index in range(3):
        sample = dataset[index]["data_samples"]
        truth = sample.gt_instances
        found = {
            "bboxes": truth.bboxes.tensor,
            "labels": truth.labels,
            "scores": truth.labels + 1.0,
        }
        found["masks"] = truth.masks.to_tensor(torch.bool, "cpu")
        metric.process({}, [{**sample.metainfo, "pred_instances": found}])
    scores = metric.evaluate(3)
    assert (scores["coco/bbox_mAP"], scores["coco/segm_mAP"]) == (1, 1)


def test_real_labels_equal_those_of_the_toolboxes_own_data_sets(generate, assets):
    config = "upernet_swin-micro_cpu_ade20k-128x128"
    own = load_config(config, {"data_root": str(data_root(assets, config))})
    ours, theirs = built(generate(config, own.data_root)[0], "val"), built(own, "val")
    for index in range(len(theirs)):
        masks = [each[index]["data_samples"].gt_sem_seg.data for each in (ours, theirs)]
        assert torch.equal(*masks)

    config = "cascade-mask-rcnn_swin-micro_fpn_cpu_coco"
    own = load_config(config, {"data_root": str(data_root(assets, config))})
    ours, theirs = built(generate(config, own.data_root)[0], "train"), built(own, "train")
    assert (len(ours), ours.metainfo["classes"]) == (len(theirs), theirs.metainfo["classes"])
    for index in range(len(theirs)):
        objects = [each.get_data_info(index)["instances"] for each in (ours, theirs)]
        for one, other in zip(*objects, strict=True):
            assert one == {**other, "bbox": pytest.approx(other["bbox"], abs=0.02)}


def test_run_length_masks_reach_a_config_that_keeps_polygons(generate):
    content = sets.coco()
    for annotation in content["annotations"]:
        annotation["segmentation"] = {"size": [32, 48], "counts": [100, 20, 32 * 48 - 120]}
    cfg, _ = generate(
        "cascade-mask-rcnn_swin-micro_fpn_cpu_coco", sets.write_coco(Path("d"), content)
    )
    assert len(built(cfg, "train")[0]["data_samples"].gt_instances) > 0


def test_images_without_objects_train_only_on_request(generate):
    content = sets.coco()
    del content["annotations"][2]
    root = sets.write_coco(Path("d"), content)
    for flags, count in (([], 2), (["--keep-empty"], 3)):
        cfg, _ = generate(DETECTOR, root, "--val-fraction", "0", *flags)
        assert (len(built(cfg, "train")), cfg.val_dataloader) == (count, None)


@pytest.mark.slow
def test_a_box_only_detector_trains_moves_and_tests_again(cli):
    content = boxes_only()
    content["categories"][0]["name"] = AWKWARD[1]
    root = sets.write_coco(Path("pets"), content)
    anything = ["--cfg-options", "model.test_cfg.rcnn.score_thr=0"]
    output = cli("train", DETECTOR, "--data", root, "--steps", 2, "--work-dir", "first", *anything)
    assert "boxes only" in line(output, "Model")
    assert re.fullmatch(r"(bbox_\w+ \S+ *){6}", line(output, "Validation"))
    shutil.move("first", "run")
    saved = f"run/{DETECTOR}.py"
    assert Config.fromfile(saved).metainfo.classes[0] == AWKWARD[1]
    assert "# Model:" in Path(saved).read_text("utf-8")
    for config, *flags in ([saved, "--work-dir", "run"], [DETECTOR, "--data", root, *anything]):
        tested = cli("test", config, "run/iter_2.pth", *flags)
        assert line(tested, "Test") == line(output, "Validation")
    content["annotations"] = content["annotations"][1::2]
    sets.write_coco(root, content)
    assert "2 images, left out" in cli("test", "run", "--data", root)


@pytest.mark.slow
def test_a_segmentor_of_five_deep_bands_trains_at_batch_one_and_keeps_its_terms(cli):
    root, names = write_cubes(Path("cubes")), ["--classes", "0=soil,255=weed"]
    flags = [
        "--batch-size",
        1,
        "--steps",
        3,
        "--zoom",
        0.75,
        "--split-seed",
        5,
        "--work-dir",
        "run",
    ]
    output = cli("train", SEGMENTOR, "--data", root, *names, *flags)
    cfg = Config.fromfile(f"run/{SEGMENTOR}.py")
    assert (class_counts(cfg), cfg.model.backbone.in_channels) == ([2, 2], 5)
    assert cfg.model.auxiliary_head.norm_cfg.type == "GN"
    sample = built(cfg, "train")[0]
    assert sample["data_samples"].gt_sem_seg.data.unique().tolist() == [0, 1]
    mean, std = (torch.tensor(cfg.model.data_preprocessor[key]) for key in ("mean", "std"))
    normalised = (sample["inputs"].flatten(1).T - mean) / std
    assert normalised.mean(0).abs().max() < 0.1
    assert (normalised.std(0) - 1).abs().max() < 0.1

    shutil.move(root, "moved")
    tested = cli("test", SEGMENTOR, "run/iter_3.pth", "--data", "moved")
    assert line(tested, "Test") == line(output, "Validation")
    assert "the val split's 1 image" in tested

    # Other data is tested whole, and on the scale of the training images.
    other = write_cubes(Path("other"), scale=2)
    for side in ("images/3.tif", "masks/3.png"):
        (other / side).unlink()
    tested = cli("test", SEGMENTOR, "run/iter_3.pth", "--data", other, "--work-dir", "t")
    assert "all 3 images" in tested
    used = read_settings(next(Path("t").glob("*/vis_data/config.py")).read_text("utf-8"))
    assert used["test_dataloader"]["dataset"]["pipeline"] == cfg.test_pipeline
    assert used["model"] == cfg.model
    plain = sets.write_pairs(Path("plain"), lambda x: x * 255, 2)
    refusal = cli("test", SEGMENTOR, "run/iter_3.pth", "--data", plain, fails=True)
    assert "bands is 3, and 5 are needed" in refusal


@pytest.mark.slow
def test_a_config_that_the_weights_fit_but_the_run_did_not_use_is_noticed(cli, scenes):
    count = class_counts(load_config(SEGMENTOR))[0]
    root, saved = sets.write_pairs(Path("d"), classes=count), str(Path(f"run/{SEGMENTOR}.py"))
    flags = ["--data", root, "--steps", 1, "--work-dir", "run"]
    cli("train", SEGMENTOR, *flags, "--zoom", 0.75, "--normalize", "data")
    image, own_data = root / "images/0.png", ["--cfg-options", f"data_root={scenes}"]
    problem = "differs from that run in image size and normalisation"
    refusal = cli("train", SEGMENTOR, "--resume", "run", *own_data, fails=True)
    assert f"{problem}. Its own config is {saved}." in refusal
    for config, out in ((SEGMENTOR, "recipe"), (saved, "own")):  # the recipe is adapted again
        assert "differs" not in cli("predict", config, "run/iter_1.pth", image, "--out", out)
    assert Path("recipe/0.labels.png").read_bytes() == Path("own/0.labels.png").read_bytes()

    cli("train", SEGMENTOR, *flags, "--dry-run", "--overwrite")  # which replaces the run's config
    assert problem in cli("predict", saved, "run/iter_1.pth", image, "--out", "out")
    assert problem in cli("test", saved, "run/iter_1.pth", "--data", root)
    again = cli("train", SEGMENTOR, *flags, "--overwrite")
    assert "is replaced" not in again  # the dry run wrote the same config
    refusal = cli("test", SEGMENTOR, "run/iter_1.pth", *own_data, fails=True)
    assert "the wrong classes would be scored" in refusal


@pytest.mark.slow
def test_a_classifier_trains_and_is_tested_by_class_name(cli):
    pytest.importorskip("mmpretrain")
    root, config = (
        sets.write_folders(Path("pets"), ["cat", "dog", "eel"]),
        "vit-c4_patternnet-256x256",
    )
    small = ["--cfg-options", "model.backbone.depth=1"]
    for split in ("train", "val", "test"):
        loader = f"{split}_dataloader"
        small += [f"{loader}.num_workers=0", f"{loader}.persistent_workers=False"]
    cli("train", config, "--data", root, "--epochs", 1, "--work-dir", "run", *small)
    weights = torch.load("run/epoch_1.pth")
    weights["state_dict"]["head.fc.bias"] = torch.tensor([0, 0, 1e6])  # always "eel"
    torch.save(weights, "eel.pth")
    sets.write_folders(Path("new"), ["eel"], 3)
    sets.write_folders(Path("new"), ["dog", "fox"], 1)
    tested = cli("test", config, "eel.pth", "--data", "new", "--split", "all", *small)
    assert line(tested, "Test") == "top1 75"
    assert "does not know fox" in tested


def test_a_pipeline_for_cifars_arrays_gets_a_loader_and_a_size(generate):
    root = sets.write_folders(Path("pets"))
    cfg, _ = generate(stock("mmpretrain", "resnet18_8xb16_cifar10"), root)
    assert (class_counts(cfg), cfg.data_preprocessor.num_classes) == ([2], 2)
    assert [built(cfg, split)[0]["inputs"].shape for split in ("train", "val")] == [(3, 32, 32)] * 2
    assert cfg.optim_wrapper.optimizer.lr == 0.1 * 8 / 128  # SGD, and a batch of all 8 images


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_either_loader_turns_a_photo_as_its_mask_lies(generate, suffix):
    root = sets.write_pairs(Path("d"), image=f"images/{{}}.{suffix}")
    for seed, file in enumerate(sorted(root.glob("images/*"))):
        sets.save(file, np.rot90(sets.labels(seed) * 100), exif=sets.exif(6))
    sample = built(generate(SEGMENTOR, root)[0], "train")[0]
    labels = sample["data_samples"].gt_sem_seg.data
    assert ((sample["inputs"] / 100).round() == labels).all()


def test_colour_augmentation_goes_with_deep_images(generate):
    root = sets.write_pairs(Path("d"))
    cfg, _ = generate("upernet_swin-t_160k_ade20k-512x512", root)
    kinds = [step.type for step in cfg.train_dataloader.dataset.pipeline]
    assert (kinds[0], kinds[-2]) == ("LoadImageFromFile", "PhotoMetricDistortion")
    sets.save(root / "images/0.png", sets.photo()[..., 0].astype("u2") * 16)
    cfg, output = generate("upernet_swin-t_160k_ade20k-512x512", root)
    assert "PhotoMetricDistortion" not in str(cfg.train_dataloader)
    assert "0 to 4095 scaled" in output  # 12 bits, beside files of 8


def test_a_pipeline_that_needs_floats_keeps_them_when_adapted_again(generate):
    root = sets.write_pairs(Path("d"), image="images/{}.tif")
    first, _ = generate("equivariant-upernet_swin-micro-d4_cpu_ade20k-128x128", root)
    again, _ = generate(first.filename, root)
    for cfg in (first, again):
        loader = cfg.test_pipeline[0]
        assert (loader.type, loader.get("to_float32")) == ("mmswin.LoadImage", True)
    assert again.model.data_preprocessor == first.model.data_preprocessor


def rates(cfg, steps, per_epoch):
    """The learning rate of each step, by mmengine's schedulers."""
    optimiser = OptimWrapper(torch.optim.SGD([torch.zeros(1)], lr=cfg.optim_wrapper.optimizer.lr))
    schedulers = [
        PARAM_SCHEDULERS.build({**s, "optimizer": optimiser}) for s in cfg.param_scheduler
    ]
    found = []
    for step in range(1, steps + 1):
        found += optimiser.get_lr()["lr"]
        optimiser.step()
        for scheduler in schedulers:
            if not scheduler.by_epoch or step % per_epoch == 0:
                scheduler.step()
    return found


def test_the_schedule_keeps_its_shape_at_another_length_and_batch(generate):
    root = sets.write_pairs(Path("d"))
    cfg, _ = generate("upernet_swin-t_160k_ade20k-512x512", root, "--steps", 200, "--batch-size", 4)
    found = rates(cfg, 200, 1)
    assert found[19] == max(found) == pytest.approx(6e-5 * math.sqrt(4 / 16))
    assert (found[0], found[110], found[-1]) == pytest.approx((0, 1.5e-5, 0), abs=2e-7)
    assert cfg.train_cfg.val_interval == cfg.default_hooks.checkpoint.interval == 20

    cfg, _ = generate(RECIPE, sets.write_coco(Path("e")), "--epochs", 12, "--warmup", 3, "--lr", 1)
    assert rates(cfg, 12, 1)[2:] == pytest.approx([1] * 7 + [0.1] * 2 + [0.01])

    root = sets.write_coco(Path("e"))
    cfg, _ = generate(
        RECIPE, root, "--epochs", 2, "--batch-size", 1, "--val-fraction", 0, "--lr", 1
    )
    assert cfg.param_scheduler[-1].milestones == [4, 6]  # of 6 steps, as 27 and 33 are of 36 epochs
    assert not cfg.param_scheduler[-1].by_epoch


@pytest.mark.parametrize(
    ("scheduler", "peak", "last"),
    [
        ("type='CosineAnnealingLR', eta_min=4e-4", 5e-4, 2e-4),
        ("type='OneCycleLR', eta_max=8e-3, total_steps=800", 4e-3, 0),
    ],
)
def test_a_schedulers_own_rates_and_length_follow(generate, scheduler, peak, last):
    text = f"param_scheduler = [dict({scheduler}, by_epoch=False, end=800)]"
    Path("mine.py").write_text(f"_base_ = {str(find_config(SEGMENTOR))!r}\n{text}")
    flags = ["--steps", 100, "--batch-size", 2, "--cfg-options", "auto_scale_lr.base_batch_size=8"]
    cfg, _ = generate("mine.py", sets.write_pairs(Path("d")), *flags)
    found = rates(cfg, 100, 1)
    assert (max(found), found[-1]) == pytest.approx((peak, last), abs=1e-6)
    assert cfg.auto_scale_lr.base_batch_size == 2  # or adapting it again would scale again


def test_flags_and_cfg_options_have_the_last_word(generate):
    options = [
        "optim_wrapper.optimizer.lr=0.5",
        "train_cfg.max_iters=80",
        "train_cfg.val_interval=7",
    ]
    options += ["train_dataloader.batch_size=1", "val_dataloader.dataset.indices=1"]
    root = sets.write_pairs(Path("d"))
    cfg, _ = generate(SEGMENTOR, root, "--norm", "config", "--cfg-options", *options)
    assert (cfg.optim_wrapper.optimizer.lr, cfg.train_cfg.val_interval) == (0.5, 7)
    assert (cfg.param_scheduler[0].end, cfg.val_dataloader.dataset.indices) == (8, 1)
    assert cfg.model.decode_head.norm_cfg.type == "SyncBN"

    cfg, _ = generate(DETECTOR, sets.write_coco(Path("e"), boxes_only()), "--with-masks")
    assert built(cfg, "train")[0]["data_samples"].gt_instances.masks.areas.min() >= 64
    assert cfg.val_evaluator.metric == ["bbox"]  # there are no true masks to score
    cfg, _ = generate(DETECTOR, sets.write_coco(Path("e")), "--boxes-only")
    assert "mask_head" not in cfg.model.roi_head


def test_a_config_in_the_way_is_kept(cli):
    for number in (1, 2):
        Path("mine.py").write_text(text := f"_base_ = {str(find_config(DETECTOR))!r}  # {number}")
        output = cli("train", "mine.py", "--dry-run", "--work-dir", ".")
        assert f"is now mine-earlier{number}.py" in output
        assert Path(f"mine-earlier{number}.py").read_text() == text
    assert "is replaced" not in cli("train", "mine.py", "--dry-run", "--work-dir", ".")


def test_errors_stop_training_unless_skipped(cli, generate):
    root = sets.write_coco(Path("d"))
    (root / "images/c.png").write_text("no image")
    output = cli("train", DETECTOR, "--data", root, fails=True)
    assert re.search(r"1 error; --skip-bad(.|\n)*images/c.png: it is no image", output)
    assert not Path("work_dirs").exists()
    cfg, _ = generate(DETECTOR, root, "--skip-bad")
    assert len(json.loads(Path(cfg.train_dataloader.dataset.ann_file).read_text())["images"]) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{DETECTOR} --with-masks", "applies to --data"),
        (f"{DETECTOR} --zoom 3", "--zoom applies to --data"),
        (f"{DETECTOR} --data d --cfg-options data_root=d", "Leave out data_root"),
        (f"{DETECTOR} --data d --work-dir d", "is the data's folder"),
        ("mine.py --data d --work-dir .", "would replace mine.py"),
        (
            f"{DETECTOR} --data d --ignore 0",
            "holds COCO JSON, not instance masks, images with masks. Check --ignore",
        ),
        (f"{DETECTOR} --data d --value-range 0,9", "more than 8 bits"),
        (f"{RECIPE} --data d --steps 9 --epochs 1", "not both"),
    ],
)
def test_mistake(cli, arguments, message):
    sets.write_coco(Path("d"))
    Path("mine.py").write_text(f"_base_ = {str(find_config(DETECTOR))!r}")
    assert re.search(f"error: .*{message}", cli("train", *arguments.split(), fails=True))


TEXT = st.lists(st.sampled_from([*"{}'\"\\\n$: é", "{{", "}}", "fileDirname", "$HOME:x"])).map(
    "".join
)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(TEXT | st.sampled_from(["a", "in"]), inner)
    ),
    max_leaves=12,
)


@given(value=VALUES, comment=TEXT)
def test_any_config_reads_back_as_itself(tmp_path, value, comment):
    settings = {"metainfo": {"classes": ("{{fileDirname}}", value)}, "x": [value] * 9}
    settings["train_dataloader"] = {"metainfo": settings["metainfo"]}
    (tmp_path / "c.py").write_text(config_text(settings, comment.splitlines()), "utf-8")
    assert Config.fromfile(tmp_path / "c.py").to_dict() == settings
