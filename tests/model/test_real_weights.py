"""The authors' ImageNet Swin-T from the Hugging Face Hub, on real photos and against timm."""

import csv
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from matplotlib import cbook
from PIL import Image

import mmswin
from mmswin.data import imagenet
from tests.helpers import assert_all_close

timm = pytest.importorskip("timm")
pytest.importorskip("mmpretrain")
pytestmark = pytest.mark.slow

TIMM, TRANSFORMERS = (
    "timm/swin_tiny_patch4_window7_224.ms_in1k",
    "microsoft/swin-tiny-patch4-window7-224",
)
PHOTO = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)


def from_hub(name):
    try:
        hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"needs the Hugging Face Hub: {error}")
    return name


@pytest.fixture(scope="module")
def reference():
    return timm.create_model(from_hub(TIMM).removeprefix("timm/"), pretrained=True).eval()


def as_timm_reads(files, model):
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.stack([prepare(Image.open(file).convert("RGB")) for file in files])


@pytest.mark.parametrize("name", [TIMM, TRANSFORMERS])
@torch.no_grad()
def test_both_copies_give_timms_logits(name, reference, cli):
    photo = as_timm_reads([PHOTO], reference)
    model = mmswin.load(from_hub(name), device="cpu")
    assert_all_close(model.module(photo), reference(photo))
    last = mmswin.load_backbone(name)(photo)[-1]
    assert_all_close(last.permute(0, 2, 3, 1), reference.forward_features(photo))
    assert "grace_hopper.pred.png: military uniform" in cli("predict", name, PHOTO)


def test_a_part_of_imagenet_scores_as_in_timm(reference, assets):
    for file in sorted((assets / "data/imagenet_val").glob("*/*"))[::20]:
        Path("part", file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, Path("part", file.parent.name))
    metrics = mmswin.load(TIMM).test("part", report="report")
    rows = list(csv.DictReader(Path("report/images.csv").read_text().splitlines()))
    files = [Path("part", row["file"]) for row in rows]
    labels = torch.tensor([imagenet.ids_1k().index(file.parent.name) for file in files])
    with torch.no_grad():
        expected = reference(as_timm_reads(files, reference)).softmax(1)
    scores = torch.tensor([float(row["label_score"]) for row in rows])
    assert_all_close(scores, expected[range(len(rows)), labels])
    top1 = 100 * float((expected.argmax(1) == labels).float().mean())
    assert (len(rows), metrics["accuracy/top1"]) == (32, pytest.approx(top1))
    assert top1 > 70
