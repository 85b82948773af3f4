"""Class folders, the split, and the real data sets."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from mmswin.data.dataset import Dataset, Sample
from mmswin.data.findings import Findings
from mmswin.data.options import Layout, ReadOptions
from mmswin.data.reading import read_dataset
from mmswin.data.splitting import complete_split
from tests.data.sets import photo, problems, save, write_folders


def counts(dataset):
    return Counter((sample.split, sample.label) for sample in dataset.samples)


def held_out(root, **options):
    return [Path(s.file).stem for s in read_dataset(root, ReadOptions(**options)).split("val")]


def test_wrapped_folders_with_litter(tmp_path):
    write_folders(tmp_path / "download/photos", ["train", "é b", ".ipynb_checkpoints"])
    write_folders(tmp_path / "__MACOSX")
    for litter in (".DS_Store", "._0.png", "Thumbs.db"):
        (tmp_path / "download/photos/train" / litter).write_text("litter")
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, problems(dataset)) == (["train", "é b"], [])
    assert sorted(counts(dataset).values()) == [1, 1, 4, 4]


def test_given_splits_are_kept_and_matched_by_name(tmp_path):
    write_folders(tmp_path / "train")
    write_folders(tmp_path / "valid", ["dog"], 2)
    write_folders(tmp_path / "test", ["cat", "eel"], 1)
    dataset = read_dataset(tmp_path)
    assert dataset.classes == ["cat", "dog", "eel"]
    assert [counts(dataset)[key] for key in [("val", "dog"), ("test", "eel")]] == [2, 1]
    assert problems(dataset) == [("UNTRAINED_CLASS", "eel")]
    assert len(held_out(tmp_path, val_fraction=0.5)) == 6  # of train and valid


@pytest.mark.parametrize("folder", ["images", "unknown"])
def test_a_test_split_without_labels_is_no_class(tmp_path, folder):
    write_folders(tmp_path / "train")
    write_folders(tmp_path / "test", [folder], 1)
    dataset = read_dataset(tmp_path)
    assert dataset.classes == ["cat", "dog"]
    assert problems(dataset) == [("UNLABELLED", f"test/{folder}/0.png")]


def test_splits_inside_the_class_folders_are_kept(tmp_path):
    for name in ("cat", "dog"):
        write_folders(tmp_path / name, ["train", "eval"], 2)
    held = [sample.file for sample in read_dataset(tmp_path).split("val")]
    assert held == [f"{name}/eval/{index}.png" for name in ("cat", "dog") for index in (0, 1)]


def test_an_image_with_other_bands_is_named(tmp_path):
    write_folders(tmp_path)
    tifffile.imwrite(tmp_path / "cat/x.tif", np.zeros((9, 9, 5), np.uint8), planarconfig="contig")
    assert problems(read_dataset(tmp_path)) == [("BANDS_DIFFER", "cat/x.tif")]
    assert problems(read_dataset(tmp_path, ReadOptions(bands="3,2,1"))) == []


def test_the_split_is_fixed_until_a_flag_changes_it(tmp_path):
    write_folders(tmp_path / "set", count=10)
    # The lots are a stored format: `test --data` must draw those of earlier training runs.
    assert held_out(tmp_path) == held_out(tmp_path / "set") == ["2", "6", "2", "6"]
    assert held_out(tmp_path, split_seed=1) != held_out(tmp_path)
    assert held_out(tmp_path, split_by="order") == ["8", "9", "8", "9"]
    assert held_out(tmp_path, val_fraction=0) == []


def test_alike_neighbours_are_not_split_at_random(tmp_path):
    for name in ("a", "b"):
        film = photo(ord(name), (12, 4)).repeat(16, 0).repeat(16, 1)
        for frame in range(20):
            save(tmp_path / name / f"{frame}.png", film[:, 6 * frame : 6 * frame + 64])
    assert held_out(tmp_path) == ["16", "17", "18", "19"] * 2


@given(sizes=st.lists(st.integers(2, 40), min_size=1, max_size=6), fraction=st.floats(0.01, 0.5))
def test_each_class_is_split_in_proportion_and_keeps_a_training_image(sizes, fraction):
    samples = [
        Sample(f"{label}/{index}.png", None, "", label=str(label))
        for label, size in enumerate(sizes)
        for index in range(size)
    ]
    dataset = Dataset(Path(), Layout.FOLDERS, [], samples, Findings())
    complete_split(dataset, ReadOptions(val_fraction=fraction, split_by="random"))
    assert len(dataset.split("val")) == max(1, round(fraction * len(samples)))
    for label, size in enumerate(sizes):
        assert counts(dataset)["train", str(label)] >= 1
        assert abs(counts(dataset)["val", str(label)] - fraction * size) <= 1


@pytest.mark.parametrize(
    ("name", "classes", "train", "val", "objects"),
    [
        ("coco_mini", 80, 80, 79, 1363),
        ("ade20k_mini", 150, 6, 9, 0),
        ("nwpu_vhr10", 10, 520, 130, 3921),
        ("isbi2012_membrane", 2, 24, 6, 0),
        ("eurosat", 10, 8000, 2000, 0),
        ("camvid", 11, 367, 101, 0),
        ("pennfudan", 1, 136, 34, 423),
    ],
)
def test_real_data_as_it_lies(assets, name, classes, train, val, objects):
    if not (assets / "data" / name).is_dir():
        pytest.skip(f"needs data/{name}")
    dataset = read_dataset(assets / "data" / name)
    assert dataset.findings.count("error") == 0
    found = len(dataset.classes), len(dataset.split("train")), len(dataset.split("val"))
    assert found == (classes, train, val)
    assert sum(len(sample.instances) for sample in dataset.samples) == objects
