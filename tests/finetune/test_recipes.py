"""`mmswin train --data DIR`, without a config."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from mmengine.registry import DATASETS, init_default_scope

import mmswin
from mmswin.config.adaptation import recipe
from mmswin.data import scale
from mmswin.data.options import Task
from mmswin.runs.progress import estimate
from tests.data import sets
from tests.model import runs

WRITERS = {
    Task.DETECTION: runs.write_boxes,
    Task.SEGMENTATION: runs.write_masks,
    Task.CLASSIFICATION: runs.write_classes,
}


def write_objects(root, images):
    """`images` has each one's width, height, and the class and side of its square objects."""
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "usual"}]}
    for id, (width, height, objects) in enumerate(images):
        sets.save(root / f"{id}.png", np.full((height, width), id, np.uint8))
        coco["images"].append(
            {"id": id, "file_name": f"{id}.png", "width": width, "height": height}
        )
        for label, side in objects:
            entry = {"id": len(coco["annotations"]), "image_id": id, "category_id": label}
            coco["annotations"].append({**entry, "bbox": [0, 0, side, side]})
    if any(each["category_id"] == 2 for each in coco["annotations"]):
        coco["categories"].append({"id": 2, "name": "rare"})
    (root / "annotations.json").write_text(json.dumps(coco))
    return root


def built(cfg, split):
    init_default_scope(cfg.default_scope)
    return DATASETS.build(cfg[f"{split}_dataloader"].dataset)


def seen(cfg):
    """The longer side of the first object in each test image, as the model sees it."""
    samples = (each["data_samples"] for each in built(cfg, "test"))
    return [float(s.gt_instances.bboxes.widths[0]) * s.scale_factor[0] for s in samples]


@pytest.mark.parametrize("task", WRITERS)
def test_each_task_gets_its_recipe_with_the_hubs_weights(plan, task):
    cfg, output = plan("--data", WRITERS[task](Path("d"), range(10)))
    assert f"Recipe:        {recipe.NAMES[task]}\n" in output
    assert "the backbone from timm/swin_tiny_patch4_window7_224.ms_in1k (--weights)" in output
    assert recipe.KEY not in cfg
    assert cfg.model.backbone.frozen_stages > 0
    assert cfg.train_cfg.max_iters == cfg.train_cfg.val_interval < 400


@pytest.mark.slow
@pytest.mark.parametrize("task", WRITERS)
def test_a_recipe_trains_and_its_checkpoint_needs_no_adapted_config(
    task, small_swin, tmp_path, capfd
):
    data, narrow = WRITERS[task](tmp_path / "d", range(5)), task != Task.CLASSIFICATION
    flags = {"head_width": 8} if narrow else {}
    given = {**runs.SMALL, "weights": small_swin, "steps": 6, "crop": 64, **flags}
    model = mmswin.train(data=data, work_dir=tmp_path / "run", **given)
    assert model.task == task.value
    assert model.metrics
    assert "Training will take about" in capfd.readouterr().out

    start, end = torch.load(small_swin), model.module.backbone.state_dict()
    for stage, is_frozen in ((0, True), (2, False)):
        name = f"stages.{stage}.blocks.0.attn.w_msa.qkv.weight"
        assert torch.equal(start[name], end[name]) == is_frozen

    image = runs.scene(99)[0]
    shape = {"arch": None, "embed_dims": 8, "depths": (1, 1, 1, 1), "num_heads": (1, 1, 2, 2)}
    options = {f"model.backbone.{key}": value for key, value in shape.items()}
    first = {"detection": "neck", "segmentation": "decode_head"}.get(task.value, "head")
    options[f"model.{first}.in_channels"] = [8, 16, 32, 64] if narrow else 64
    by_name = mmswin.load(model.checkpoint, recipe.NAMES[task], cfg_options=options)
    runs.assert_same(by_name.predict(image, 0), model.predict(image, 0))
    if task == Task.SEGMENTATION:
        assert model.predict(image, tta=True).label_map.shape == image.shape[:2]
        for windows in (model.module.test_cfg, by_name.module.test_cfg):
            assert (windows.crop_size, windows.stride) == ((64, 64), (42, 42))


def test_photos_of_any_resolution_are_shown_alike_and_small(plan):
    images = [(8 * side, 6 * side, [(1, side)]) for side in (75, 100, 150, 225, 300)]
    cfg, _ = plan("--data", write_objects(Path("d"), images), "--val-fraction", 0)
    assert seen(cfg) == pytest.approx([48] * 5, abs=1)


def test_scenes_of_one_survey_keep_their_scale(plan):
    images = [(side, side, [(1, 48), (1, 48), (1, 400)]) for side in (450, 700, 1100, 1800)]
    cfg, _ = plan("--data", write_objects(Path("d"), images), "--val-fraction", 0)
    assert seen(cfg) == [48] * 4
    assert built(cfg, "train")[3]["inputs"].shape[1:] == (416, 416)  # which holds the large ones
    assert seen(plan("--data", "d", "--val-fraction", 0, "--zoom", 0.5)[0]) == [24] * 4


def test_an_image_that_would_shrink_to_nothing_is_named(cli):
    images = [(900, 600, [(1, 300)])] * 5 + [(1, 1500, [])]
    output = cli("train", "--data", write_objects(Path("d"), images), "--dry-run", fails=True)
    assert "5.png is 1x1500 pixels" in output


def test_tiny_objects_are_enlarged(plan):
    cfg, _ = plan("--data", write_objects(Path("d"), [(300, 300, [(1, 8)])] * 2))
    assert seen(cfg) == [16]


@pytest.mark.parametrize(("width", "side"), [(4, 1024), (16, 512), (256, 224)])
def test_a_segmentor_shrinks_images_as_far_as_its_narrowest_class_allows(plan, width, side):
    labels = np.zeros((1024, 1024), np.uint8)
    labels[:, 512 : 512 + width] = 1
    for name in "ab":
        sets.save(Path(f"d/images/{name}.png"), labels * 99 + ord(name))
        sets.save(Path(f"d/masks/{name}.png"), labels)
    assert built(plan("--data", "d")[0], "test")[0]["inputs"].shape[1:] == (side, side)


def test_a_narrow_class_counts_even_if_one_mask_has_it(plan, monkeypatch):
    monkeypatch.setattr(scale, "_MOST_MASKS", 2)
    for seed in range(3):
        labels = np.zeros((448, 448), np.uint8)
        labels[:, 224:], labels[:, 100:104] = 1, 2 * (seed == 1)
        sets.save(Path(f"d/images/{seed}.png"), labels * 99 + seed)
        sets.save(Path(f"d/masks/{seed}.png"), labels)
    assert "448x448 becomes 448x448" in plan("--data", "d", "--val-fraction", 0)[1]


def test_a_segmentor_slides_if_any_image_ends_up_large(plan):
    given = "--data", runs.write_masks(Path("d"), range(5))
    assert plan(*given, "--zoom", 16)[0].model.test_cfg.mode == "whole"  # 2048x2048
    large = plan(*given, "--zoom", 17, "--crop", 96)[0].model.test_cfg
    assert (large.mode, large.crop_size) == ("slide", (1024, 1024))


def test_a_detector_does_not_enlarge_huge_scenes_and_says_what_they_cost(plan, monkeypatch):
    monkeypatch.setattr(recipe, "_LARGEST_DETECTED", 256**2)
    cfg, output = plan("--data", write_objects(Path("d"), [(300, 300, [(1, 8)])] * 2))
    assert seen(cfg) == [8]
    assert "up to 300x300, and validation takes each whole" in output


def test_images_that_are_left_out_do_not_hide_a_rare_class_or_lengthen_the_run(plan, monkeypatch):
    monkeypatch.setattr(recipe, "_LEAST_EPOCHS", 40)
    images = [(32, 32, [(1 if id else 2, 16)] * (id < 20)) for id in range(250)]
    cfg, output = plan("--data", write_objects(Path("d"), images), "--val-fraction", 0)
    assert "images with rare are shown more often" in output
    assert len(built(cfg, "train")) == 21
    assert cfg.train_cfg.max_iters == 40 * 20 // 4


def test_the_length_follows_the_labels_and_not_the_batch(plan):
    def images_seen(objects, *flags):
        data = write_objects(Path(f"d{objects}"), [(64, 64, [(1, 32)] * objects)] * 10)
        cfg, _ = plan("--data", data, "--val-fraction", 0, *flags)
        return cfg.train_cfg.max_iters * cfg.train_dataloader.batch_size

    assert images_seen(80) == pytest.approx(2 * images_seen(10), rel=0.05)
    assert images_seen(80, "--batch-size", 8) == pytest.approx(images_seen(80), rel=0.05)
    assert images_seen(80, "--epochs", 2) == 24  # of three steps


def test_images_of_a_rare_class_are_repeated(plan):
    images = [(64, 64, [(1 if id else 2, 32)]) for id in range(50)]
    cfg, output = plan("--data", write_objects(Path("d"), images), "--val-fraction", 0)
    dataset = built(cfg, "train")
    counts = Counter(dataset.get_data_info(index)["img_id"] for index in range(len(dataset)))
    assert counts.most_common(2)[0] == (0, 3)
    assert counts.most_common(2)[1][1] == 1
    assert "images with rare are shown more often" in output


def test_masks_of_a_rare_class_are_repeated(plan):
    for seed in range(40):
        sets.save(Path(f"d/images/{seed}.png"), sets.photo(seed))
        sets.save(Path(f"d/masks/{seed}.png"), sets.labels(seed, 2 if seed else 3))
    assert len(built(plan("--data", "d", "--val-fraction", 0)[0], "train")) == 41


def test_nothing_is_frozen_that_has_not_been_learned(plan, cli):
    data = runs.write_masks(Path("d"), range(5))
    cfg, output = plan("--data", data, "--weights", "none")
    assert (cfg.model.backbone.init_cfg, cfg.model.backbone.frozen_stages) == (None, -1)
    assert "learns from scratch" in output
    assert "random" in cli("train", "--data", data, "--weights", "none", "--freeze", 1, fails=True)

    plan("--data", data)[0].dump("colour.py")
    for file in Path("d/images").iterdir():
        bands = np.tile(runs.scene(int(file.stem))[0], 2)[..., :5]
        tifffile.imwrite(file.with_suffix(".tif"), bands, planarconfig="contig", photometric=1)
        file.unlink()
    assert plan("--data", data)[0].model.backbone.frozen_stages == -1
    assert plan("colour.py", "--data", data)[0].model.backbone.frozen_stages == -1


def test_a_plan_that_was_made_for_a_far_larger_set_says_so(plan):
    arguments = (
        "upernet_swin-t_160k_ade20k-512x512",
        "--data",
        runs.write_masks(Path("d"), range(5)),
    )
    output = plan(*arguments)[1]
    assert "80,000 epochs" in output
    assert "upernet_swin-t_finetune" in output
    assert "upernet_swin-t_finetune" not in plan(*arguments, "--epochs", 1000)[1]


def test_without_a_config_or_data_the_remedy_is_named(cli):
    assert "--data DIR" in cli("train", fails=True)


@pytest.mark.parametrize(
    ("steps", "amount"), [(10, "20 seconds"), (300, "10 minutes"), (160_000, "4 days")]
)
def test_the_estimate_passes_over_a_slow_step(steps, amount):
    assert f"about {amount} more, at 2 s a step" in estimate([0, 30, 32, 34, 36], steps)
