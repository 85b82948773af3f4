"""Whole detectors and segmentors, with the shipped configs."""

import copy
import json
from importlib.machinery import PathFinder
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import load_checkpoint, load_state_dict
from mmengine.structures import InstanceData

from mmswin.checkpoint.convert import convert
from mmswin.errors import CheckpointError
from tests.checkpoint.layouts import authors_layout
from tests.checkpoint.libraries import assert_same_state, image, prefixed, save
from tests.checkpoint.test_golden import GOLDEN, golden
from tests.helpers import ROOT, assert_all_close, randomise, run_python

CASCADE = ROOT / "configs/cascade_rcnn/cascade-mask-rcnn_swin-t_fpn_3x_coco.py"
UPERNET = ROOT / "configs/upernet/upernet_swin-t_160k_ade20k-512x512.py"
WIDTHS = [16, 32, 64, 128]
PIXELS = 1e-3  # four random box regressions in a row magnify float32's rounding to about 1e-4


@pytest.fixture(autouse=True)
def _restore_scope():
    """The inferencers set the default scope for good."""
    with DefaultScope.overwrite_default_scope("mmengine"):
        before = copy.copy(DefaultScope._instance_dict)
        yield
        DefaultScope._instance_dict = before


def narrow_cascade():
    cfg = Config.fromfile(CASCADE)
    model, roi = cfg.model, cfg.model.roi_head
    model.backbone.update(GOLDEN, arch=None, init_cfg=None)
    model.neck.update(in_channels=WIDTHS, out_channels=16)
    model.rpn_head.update(in_channels=16, feat_channels=16)
    roi.bbox_roi_extractor.out_channels = roi.mask_roi_extractor.out_channels = 16
    roi.mask_head.update(in_channels=16, conv_out_channels=16)
    for head in roi.bbox_head:
        head.update(in_channels=16, conv_out_channels=16, fc_out_channels=32)
        head.norm_cfg.type = "BN"
    model.test_cfg.rcnn.update(score_thr=0, max_per_img=20)
    return cfg


def narrow_upernet():
    cfg = Config.fromfile(UPERNET)
    cfg.model.backbone.update(GOLDEN, arch=None, init_cfg=None)
    cfg.model.decode_head.update(in_channels=WIDTHS, channels=16)
    cfg.model.auxiliary_head.update(in_channels=64, channels=16)
    return cfg


def build(cfg):
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        return MODELS.build(cfg.model).eval()


def sample_for(x):
    from mmdet.structures import DetDataSample

    shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape"), tuple(x.shape[2:]))
    return DetDataSample(metainfo={**shapes, "scale_factor": (1.0, 1.0)})


def assert_same_detections(found, expected, pixels=1e-4):
    assert_all_close([found.bboxes], [expected["boxes"]], pixels)
    assert_all_close([found.scores], [expected["scores"]])
    assert torch.equal(found.labels, expected["labels"])
    assert torch.equal(found.masks, expected["masks"].bool())


def test_the_authors_cascade(assets):
    path, recorded = golden(assets, "cascade_mask_rcnn")
    model, x = build(narrow_cascade()), recorded["input"].float()
    load_checkpoint(model, path, strict=True)
    assert_same_detections(model.predict(x, [sample_for(x)])[0].pred_instances, recorded)


def test_the_authors_upernet(assets):
    path, recorded = golden(assets, "upernet")
    model = build(narrow_upernet())
    load_checkpoint(model, path, strict=True)
    logits = model.decode_head(model.extract_feat(recorded["input"].float()))
    assert_all_close([logits], [recorded["logits"]])


@pytest.mark.parametrize(("config", "name"), [(CASCADE, "cascade-mask-rcnn"), (UPERNET, "upernet")])
def test_every_key_of_the_released_files_has_its_place(assets, config, name):
    shapes = json.loads((assets / "golden" / f"keys_{name}_swin-t.json").read_text())
    with torch.device("meta"):
        model = build(Config.fromfile(config))
        state = {key: torch.empty(shape) for key, shape in shapes.items()}
    load_state_dict(model, state, strict=True)
    derived = [key for key in shapes if key.endswith("relative_position_index")]
    assert len(model.state_dict()) == len(shapes) - len(derived)


def saved_by_the_authors(model, path):
    state = {k: v for k, v in model.state_dict().items() if not k.startswith("backbone.")}
    state |= prefixed("backbone.", authors_layout(model.backbone.state_dict()))
    meta = {"CLASSES": ("cat", "dog"), "PALETTE": [[1, 2, 3], [4, 5, 6]]}
    return save({"meta": meta, "state_dict": state, "optimizer": {}}, path)


@pytest.mark.parametrize("toolbox", ["mmdet", "mmseg"])
def test_inferencers(tmp_path, toolbox):
    apis = pytest.importorskip(f"{toolbox}.apis")
    cfg = narrow_cascade() if toolbox == "mmdet" else narrow_upernet()
    inferencer = apis.DetInferencer if toolbox == "mmdet" else apis.MMSegInferencer
    source = randomise(build(cfg))
    path = saved_by_the_authors(source, tmp_path / "a.pth")
    loaded = inferencer(copy.deepcopy(cfg), path, device="cpu").model
    assert_same_state(loaded.state_dict(), source.state_dict())
    assert loaded.dataset_meta["classes"] == ("cat", "dog")

    cfg.model.backbone.depths = (2, 2, 4, 2)
    with pytest.raises(CheckpointError, match=r"a\.pth does not fit.*too shallow"):
        inferencer(cfg, path, device="cpu")


def test_a_whole_model_moves_between_the_authors_layout_and_openmmlabs(tmp_path):
    source, cfg = randomise(build(narrow_upernet())), narrow_upernet()
    path = saved_by_the_authors(source, tmp_path / "a.pth")
    assert convert(path, tmp_path / "b.pth", "openmmlab").dropped == ["optimizer"]
    cfg.model.backbone.type = "SwinTransformer"
    del cfg.model.backbone["arch"]
    stock = build(cfg)
    assert load_checkpoint(stock, str(tmp_path / "b.pth"), strict=True)["meta"]["CLASSES"]
    assert_all_close([stock(image(64))], [source(image(64))])

    convert(tmp_path / "b.pth", tmp_path / "c.pth", "microsoft")
    original, returned = (torch.load(file)["state_dict"] for file in (path, tmp_path / "c.pth"))
    assert_same_state({k: v for k, v in returned.items() if not k.endswith("_index")}, original)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a briefly trained detector and its config for stock mmdet; its detections."""
    from mmdet.structures.mask import BitmapMasks

    torch.manual_seed(0)
    folder, cfg, x = tmp_path_factory.mktemp("trained"), narrow_cascade(), image(64, 96)
    cfg.model.train_cfg.rpn_proposal.max_per_img = cfg.model.test_cfg.rpn.max_per_img = 20
    model, sample = randomise(build(cfg)).train(), sample_for(x)
    sample.gt_instances = InstanceData(
        bboxes=torch.tensor([[8.0, 8, 60, 50]]),
        labels=torch.tensor([3]),
        masks=BitmapMasks(np.ones((1, 64, 96), np.uint8), 64, 96),
    )
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)
    for _ in range(2):
        with torch.enable_grad():
            model.parse_losses(model.loss(x, [sample]))[0].backward()
        optimiser.step()
    with torch.no_grad():
        found = model.eval().predict(x, [sample_for(x)])[0].pred_instances
    cfg.model.backbone.type = "SwinTransformer"
    del cfg.model.backbone["arch"]
    Config({"model": cfg.model, "default_scope": "mmdet"}).dump(folder / "stock.py")
    torch.save({"state_dict": model.state_dict(), "input": x}, folder / "trained.pth")
    return folder, {"boxes": found.bboxes, **{k: found[k] for k in ("scores", "labels", "masks")}}


def test_a_trained_detector_on_mmdets_own_backbone(trained):
    folder, expected = trained
    stock, x = build(Config.fromfile(folder / "stock.py")), image(64, 96)
    assert type(stock.backbone).__module__.startswith("mmdet.")
    load_checkpoint(stock, str(folder / "trained.pth"))
    assert_same_detections(stock.predict(x, [sample_for(x)])[0].pred_instances, expected, PIXELS)


@pytest.mark.slow
@pytest.mark.skipif(
    not PathFinder.find_spec("_ext", find_spec("mmcv").submodule_search_locations),
    reason="without mmswin, mmdet needs compiled mmcv",
)
def test_a_trained_detector_where_mmswin_cannot_be_imported(trained):
    folder, expected = trained
    code = """
        import sys
        sys.modules["mmswin"] = None
        import torch
        from mmdet.registry import MODELS
        from mmdet.structures import DetDataSample
        from mmengine import Config, init_default_scope
        from mmengine.runner import load_checkpoint

        init_default_scope("mmdet")
        model = MODELS.build(Config.fromfile("stock.py").model).eval()
        x = load_checkpoint(model, "trained.pth")["input"]
        shapes = dict(img_shape=(64, 96), ori_shape=(64, 96), scale_factor=(1.0, 1.0))
        with torch.no_grad():
            (sample,) = model.predict(x, [DetDataSample(metainfo=shapes)])
        torch.save(sample.pred_instances.to_dict(), "found.pth")
    """
    run_python(code, start_up_hook=False, cwd=folder)
    assert_same_detections(InstanceData(**torch.load(folder / "found.pth")), expected, PIXELS)
