import errno
import json
import os

import pytest
import torch

from mmswin import load_backbone
from tests.checkpoint.layouts import authors_layout
from tests.checkpoint.libraries import assert_same_state, image, ours, save, torchvision_swin

LIBRARIES = ["openmmlab", "microsoft", "timm", "torchvision", "transformers"]


@pytest.fixture
def convert(cli):
    return lambda line, **options: cli("convert", *line.split(), **options)


@pytest.mark.parametrize(("version", "suffix"), [(1, "pth"), (2, "safetensors")])
@pytest.mark.parametrize("library", LIBRARIES)
def test_converting_twice_changes_nothing(convert, tmp_path, library, version, suffix):
    source = ours(version)
    save(source.state_dict(), "a.pth")
    options = f"--to {library}" + " --window-size 4 --pretrained-window-sizes 0" * (version == 2)
    convert(f"a.pth b.{suffix} {options}")
    convert(f"b.{suffix} c.{suffix} {options}")
    assert (tmp_path / f"b.{suffix}").read_bytes() == (tmp_path / f"c.{suffix}").read_bytes()
    unshown = {"pretrained_window_sizes": 0} if version == 2 else {}
    returned = load_backbone(f"c.{suffix}", window_size=4, **unshown)
    assert_same_state(returned.stages.state_dict(), source.stages.state_dict())


@torch.no_grad()
def test_it_says_when_the_target_computes_something_else(convert):
    save(ours(norm_indices=[3], out_indices=[3]).state_dict(), "classifier.pth")
    assert "differs" not in convert("classifier.pth same.pth --to microsoft")

    source = ours()
    save(source.state_dict(), "a.pth")
    output = convert("a.pth b.pth --to torchvision")
    assert "dropped: norm0, norm1, norm2" in output
    assert "strict=False: the classifier's head" in output
    assert "torchvision pads the map and does not shift" in output
    twin = torchvision_swin(1, seed=1)
    twin.model.load_state_dict(torch.load("b.pth"), strict=False)
    gaps = [(twin.features(image(s))[3] - source(image(s))[3]).abs().max() for s in (160, 128)]
    assert gaps[0] < 1e-4 < 1e-2 < gaps[1]
    assert "timm shifts and then pads" in convert("a.pth c.pth --to timm")


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_never_over_the_source(convert, tmp_path, link):
    save(authors_layout(ours().state_dict()), "a.pth")
    before = (tmp_path / "a.pth").read_bytes()
    if link:
        link("a.pth", "b.pth")
    name = "b.pth" if link else "./a.pth"
    assert "is the source itself" in convert(f"a.pth {name} --to timm --force", fails=True)
    assert (tmp_path / "a.pth").read_bytes() == before


def test_never_over_a_source_folder(convert):
    save(ours().state_dict(), "a.pth")
    convert("a.pth new/folder --to transformers")
    assert os.stat("new/folder/model.safetensors").st_mode == os.stat("a.pth").st_mode
    output = convert("new/folder new/folder --to transformers --force", fails=True)
    assert "is the source itself" in output


@pytest.mark.parametrize("force", ["", "--force"])
@pytest.mark.parametrize(
    ("weights", "line"),
    [
        ("pytorch_model.bin", "src src"),
        ("pytorch_model.bin", "src/pytorch_model.bin src"),
        ("pytorch_model.bin", "src src/model.safetensors"),  # which would be read in its place
        ("shard.bin", "src/pytorch_model.bin.index.json src"),
    ],
)
def test_never_over_a_part_of_the_source(convert, tmp_path, weights, line, force):
    (folder := tmp_path / "src").mkdir()
    save(ours().state_dict(), folder / weights)
    (folder / "config.json").write_text('{"drop_path_rate": 0.3}')
    if weights == "shard.bin":
        index = json.dumps({"weight_map": {"all": weights}})
        (folder / "pytorch_model.bin.index.json").write_text(index)
    before = {file: file.read_bytes() for file in folder.iterdir()}
    output = convert(f"{line} --to transformers {force}", fails=True)
    assert "is the source itself, or a part of it" in output
    assert "--force" not in output
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_meta_that_torchs_safe_reader_refuses_is_left_out(convert, tmp_path):
    meta = {"classes": ["cat"], "folders": [tmp_path]}
    save({"meta": meta, "state_dict": ours().state_dict()}, "a.pth")
    convert("a.pth b.pth --to openmmlab")
    assert torch.load("b.pth", weights_only=True)["meta"] == {"classes": ["cat"]}


def test_another_file_is_replaced_only_by_force(convert, tmp_path):
    save(ours().state_dict(), "a.pth")
    (tmp_path / "b.pth").write_text("precious")
    assert "--force" in convert("a.pth b.pth --to timm", fails=True)
    assert (tmp_path / "b.pth").read_text() == "precious"
    convert("a.pth b.pth --to timm --force")
    convert("a.pth b.pth --to timm")  # the same bytes again
    assert "layers.3.downsample.reduction.weight" in torch.load("b.pth")


def test_a_failed_write_leaves_everything_as_it_was(convert, tmp_path, monkeypatch):
    def fill_the_disk(_, file):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    save(ours().state_dict(), "a.pth")
    (tmp_path / "b.pth").write_text("precious")
    monkeypatch.setattr(torch, "save", fill_the_disk)
    assert "Cannot write b.pth: No space" in convert("a.pth b.pth --to timm --force", fails=True)
    assert sorted(os.listdir()) == ["a.pth", "b.pth"]
    assert (tmp_path / "b.pth").read_text() == "precious"


@pytest.mark.parametrize(
    ("options", "line", "message"),
    [
        ({}, "b.pth --to tim", "Did you mean 'timm'?"),
        ({}, "b --to timm", "ending in .pth or .safetensors"),
        ({}, "a.pth/b.pth --to timm", "Cannot write"),
        ({}, "b.pth --to timm --window-size 12", "V1, whose tables fix its window"),
        ({"version": 2}, "b.pth --to torchvision", "give --window-size"),
        ({"version": 2}, "b.pth --to openmmlab --window-size 4", "give --pretrained-window-sizes"),
        ({"version": 2}, "b.pth --to torchvision --window-size x", "whole numbers"),
        ({"version": 2}, "b.pth --to torchvision --window-size 8,8", "or 4 of them"),
        ({"version": 2}, "b.pth --to torchvision --window-size 0", "at least 1"),
        ({"use_abs_pos_embed": True}, "b.pth --to timm", "absolute positions"),
        ({"patch_norm": False}, "b.pth --to microsoft", "no norm"),
        ({"in_channels": 4}, "b.pth --to torchvision", "not RGB"),
        ({"window_size": (4, 4, 4, 2)}, "b --to transformers", "different windows"),
    ],
)
def test_mistakes(convert, options, line, message):
    save(ours(**options).state_dict(), "a.pth")
    assert message in convert(f"a.pth {line}", fails=True)
    assert os.listdir() == ["a.pth"]
