"""What a config becomes for unusual data, and the configs and data that are refused."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.registry import DATASETS, METRICS, init_default_scope

import mmswin
from mmswin.config.adaptation import capacity
from mmswin.config.class_order import require_one_order
from mmswin.errors import DataError
from mmswin.runs.catalog import find_config
from mmswin.runs.config import load_config
from tests.data import formats, sets
from tests.data.formats import write
from tests.data.test_evidence import crowded

DETECTOR, SEGMENTOR = "cascade-mask-rcnn_swin-micro_fpn_shapes", "upernet_swin-micro_shapes"
SEEDS = [("seed", [3 * x, 3 * y, 2, 2]) for x in range(15) for y in range(10)]


@pytest.fixture
def generate(cli):
    def run(config, data, *arguments):
        output = cli("train", config, "--data", data, "--dry-run", *arguments)
        return Config.fromfile(re.findall(r"^Config: +(.*)$", output, re.MULTILINE)[-1])

    return run


def built(cfg, split):
    init_default_scope(cfg.default_scope)
    return DATASETS.build(cfg[f"{split}_dataloader"].dataset)


def test_mmdet_reads_the_objects_of_any_format(generate):
    for form in ("yolo", "dota"):  # boxes, and outlines
        root = formats.WRITERS[form](Path(form))
        dataset = built(generate(DETECTOR, root, "--val-fraction", 0), "train")
        for index, objects in enumerate(sets.OBJECTS.values()):
            found = dataset.get_data_info(index)["instances"]
            names = [dataset.metainfo["classes"][each["bbox_label"]] for each in found]
            assert names == [name for name, _ in objects]
            corners = [[x, y, x + w, y + h] for _, (x, y, w, h) in objects]
            np.testing.assert_allclose([each["bbox"] for each in found], corners, atol=0.01)


def test_mmseg_reads_painted_polygons(generate):
    cfg = generate(SEGMENTOR, formats.write_labelme(Path("d")), "--val-fraction", 0)
    assert (cfg.model.decode_head.num_classes, tuple(cfg.metainfo.palette[0])) == (3, (0, 0, 0))
    labels = built(cfg, "test")[1]["data_samples"].gt_sem_seg.data[0]
    np.testing.assert_array_equal(labels, 2 * sets.filled(sets.OBJECTS["b"][0][1]))


def test_perfect_answers_score_1_with_150_objects_an_image(generate):
    cfg = generate(DETECTOR, formats.write_yolo(Path("d"), {"a": SEEDS, "b": SEEDS}))
    stages = cfg.model.test_cfg
    assert stages.rcnn.max_per_img == 300
    assert stages.rpn.max_per_img == cfg.model.train_cfg.rpn_proposal.nms_pre == 1200
    dataset, metric = built(cfg, "val"), METRICS.build(cfg.val_evaluator)
    metric.dataset_meta = dataset.metainfo
    sample = dataset[0]["data_samples"]
    truth = sample.gt_instances
    found = {"bboxes": truth.bboxes.tensor, "labels": truth.labels, "scores": torch.rand(150)}
    metric.process({}, [{**sample.metainfo, "pred_instances": found}])
    assert metric.evaluate(1)["coco/bbox_mAP"] == 1


@pytest.mark.parametrize("objects", [SEEDS[:100], SEEDS * 3], ids=["100", "450"])
def test_queries_grow_with_the_data_and_a_recipe_can_follow(generate, objects):
    name = "sparse-rcnn_swin-t_fpn_3x_coco"
    cfg = generate(name, formats.write_yolo(Path("d"), {"a": objects, "b": objects}))
    capacity.repeat(recipe := load_config(name), cfg)
    for model in (cfg.model, recipe.model):
        limits = model.rpn_head.num_proposals, model.test_cfg.rcnn.max_per_img
        assert limits == ((300, 300) if len(objects) == 100 else (700, 700))
    assert cfg.val_evaluator.type == "mmswin." * (len(objects) > 100) + "CocoMetric"


def own_config(train, val, classes=("cat", "dog")):
    """A detector's, written by hand for two COCO files."""
    text = f"_base_ = {str(find_config(DETECTOR))!r}\n"
    for split, content in {"train": train, "val": val}.items():
        sets.write_coco(Path("d"), content, f"{split}.json")
        files = f"data_root='d', ann_file='{split}.json', data_prefix=dict(img='images')"
        text += (
            f"{split}_dataloader = dict(dataset=dict({files}, metainfo=dict(classes={classes})))\n"
        )
    return write(
        Path("own.py"), text + "data_root = 'd'\nval_evaluator = dict(ann_file='d/val.json')"
    )


def test_a_class_has_one_label_without_data_too(cli):
    same, swapped = sets.coco(), sets.coco(names=("dog", "cat"))
    output = cli("train", own_config(swapped, same), fails=True)
    assert re.search(r"give dog the label 0 in the train data.*the config has cat, dog", output)
    with pytest.raises(DataError, match=r"dog the label 0 in the val data.*train.json has cat"):
        require_one_order(load_config(own_config(same, swapped)), "val")
    only_dogs = sets.coco("b", ("dog",))
    with pytest.raises(DataError, match="dog the label 0"):
        require_one_order(load_config(own_config(same, only_dogs)), "val")
    require_one_order(load_config(own_config(same, sets.coco("c", ("cat",)))), "val")


def test_a_run_with_nothing_to_learn_is_refused(cli):
    content = crowded(range(4), attributes={"occluded": False})
    assert "no object to learn from" in cli("train", own_config(content, content), fails=True)
    output = cli("train", DETECTOR, "--data", "d", "--crowds", "ignore", fails=True)
    assert "too little to learn" in output


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"type": "RetinaNet", "bbox_head": {}}, "mmdet 2.x.* atss_swin-t_fpn_3x_coco;"),
        (
            {
                "type": "CascadeRCNN",
                "roi_head": {"mask_head": {"type": "FCNMaskHead"}},
                "backbone": {"embed_dim": 128},
            },
            "mmdet 2.x.* cascade-mask-rcnn_swin-b_fpn_3x_coco;",
        ),
        (
            {"decode_head": {}, "backbone": {"embed_dim": 96, "depths": [2, 2, 18, 2]}},
            "mmseg 0.x.* upernet_swin-s_160k_ade20k-512x512;",
        ),
        ({"head": {}}, "mmcls 0.x.* swin-t_300e_in1k-224x224;"),
    ],
)
def test_an_old_config_is_named_with_the_nearest_shipped_one(cli, model, message):
    text = f"model = {json.dumps(model)}\ndata = dict(train=dict())\nlr_config = dict(step=[2])"
    assert re.search(message, cli("train", write(Path("old.py"), text), fails=True))


def test_a_config_for_two_images_is_refused_before_it_is_adapted(cli):
    steps = [{"type": name} for name in ("LoadMultipleRSImageFromFile", "ConcatCDInput")]
    text = f"_base_ = {str(find_config(SEGMENTOR))!r}\nmodel = dict(backbone=dict(in_channels=6))\n"
    config = write(
        Path("change.py"), f"{text}train_dataloader = dict(dataset=dict(pipeline={steps}))"
    )
    output = cli("train", config, "--data", sets.write_pairs(Path("d")), fails=True)
    assert re.search("needs 2 or more files.*6 channels.*--data gives 1 image", output)
    assert not Path("work_dirs").exists()


@pytest.mark.slow
def test_a_model_of_sparse_data_gives_every_object_of_dense_data(tmp_path):
    sparse = formats.write_voc(tmp_path / "sparse", {"a": SEEDS[:2], "b": SEEDS[5:9]})
    found = tmp_path / "found"
    options = {
        "model.test_cfg.rcnn.score_thr": 0,
        "model.test_cfg.rcnn.nms.iou_threshold": 1,
        "test_evaluator.outfile_prefix": str(found),
    }
    model = mmswin.train(
        DETECTOR, data=sparse, steps=1, work_dir=tmp_path / "run", cfg_options=options
    )
    dense = formats.write_yolo(tmp_path / "dense", {"c": SEEDS}, listed=False)
    sets.save(dense / "images/c.png", sets.photo(9, (192, 128)))
    with pytest.raises(DataError, match="Name the data's with classes"):
        model.test(data=dense)
    model.test(data=dense, classes=["seed"])
    assert len(json.loads(found.with_suffix(".bbox.json").read_text())) == 300


@pytest.mark.slow
def test_a_segmentor_of_polygons_scores_the_same_on_their_masks(tmp_path):
    polygons = formats.write_dota(tmp_path / "polygons")
    model = mmswin.train(SEGMENTOR, data=polygons, steps=1, work_dir=tmp_path / "run")
    masks = tmp_path / "masks"
    formats.write_images(masks, sets.OBJECTS)
    for stem, found in sets.OBJECTS.items():
        labels = sum(sets.filled(box) * (1 + (name == "cat")) for name, box in found)
        sets.save(masks / f"masks/{stem}.png", labels)
    write(masks / "classes.txt", "_background_\ndog\ncat")
    scores = [model.test(data=data, split="all") for data in (polygons, masks)]
    assert scores[0]["aAcc"] == scores[1]["aAcc"] > 0
