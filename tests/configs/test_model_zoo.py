"""Every config builds, infers, and has the size that is published and that the zoo states."""

import pytest

from benchmarks import model_zoo
from mmswin.runs.catalog import shipped_configs
from tests.helpers import ROOT

ENTRIES = {entry["Name"]: entry for entry in model_zoo.entries()}
UNKNOWN_INPUT_SIZE = "upernet_swin-l_160k_ade20k-640x640"
# Of the authors' own configs, built with their code.
EXACT_PARAMETERS = {
    "cascade-mask-rcnn_swin-t_fpn_3x_coco": 85_629_804,
    "mask-rcnn_swin-t_fpn_3x_coco": 47_794_602,
    "reppoints-v2_swin-t_bifpn_3x_coco": 44_916_202,
    "upernet_swin-t_160k_ade20k-512x512": 59_941_862,
}


def published(name, figure):
    return ENTRIES[name]["Metadata"][figure]


def test_the_index_and_the_page_list_every_config_once():
    listed = [(entry["Name"], ROOT / entry["Config"]) for entry in model_zoo.entries()]
    assert sorted(listed) == sorted(shipped_configs().items())
    assert model_zoo.PAGE.read_text().count("](../configs/") == len(listed)


@pytest.mark.parametrize("name", ENTRIES)
def test_counts(name):
    counts = model_zoo.count(ENTRIES[name])
    if name in EXACT_PARAMETERS:
        assert counts.parameters == EXACT_PARAMETERS[name]
    if "Metadata" in ENTRIES[name]:
        assert counts.parameters == pytest.approx(published(name, "Parameters"), rel=0.02, abs=1e6)
        flops = published(name, "FLOPs")
        if name == UNKNOWN_INPUT_SIZE:  # so the paper's Swin-B row, with the larger backbone
            base, large = (published(f"swin-{s}_in22k-pre_30e_in1k-224x224", "FLOPs") for s in "bl")
            flops = published(name.replace("swin-l", "swin-b"), "FLOPs")
            flops += (large - base) * 2560 * 640 / 224**2
        assert counts.flops == pytest.approx(flops, rel=0.03)
    is_listed = model_zoo.row(ENTRIES[name], counts) in model_zoo.PAGE.read_text()
    assert is_listed, "run python benchmarks/model_zoo.py"
