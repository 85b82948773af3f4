import pytest
from mmengine.registry import DATASETS

from mmswin.errors import ArgumentError, DataError


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    for name in ("river", "forêt"):
        (root / name).mkdir()
        for number in range(50):
            (root / name / f"{number}.{'JPG' if number % 2 else 'png'}").touch()
        (root / name / "._0.png").touch()
        (root / name / "Thumbs.db").touch()
    (root / "notes.txt").touch()
    return root


def samples(root, **options):
    dataset = DATASETS.build({"type": "mmswin.SplitFolders", "data_root": str(root), **options})
    assert dataset.metainfo["classes"] == ["forêt", "river"]
    return {(each["img_path"], each["gt_label"]) for each in dataset}


def test_the_splits_are_disjoint_nested_and_labelled_by_folder(root):
    test = samples(root, split="test")
    tenth, two_fifths, whole = (samples(root, split="train", percent=p) for p in (10, 40, 100))
    assert [len(each) for each in (test, tenth, two_fifths, whole)] == [20, 8, 32, 80]
    assert tenth < two_fifths < whole
    assert not whole & test
    assert all(("river" in path) == label for path, label in whole | test)


def test_the_split_never_changes(root):
    # The ten names whose SHA-256 comes first, by sha256sum.
    held_out = {
        path.rpartition("/")[2].partition(".")[0] for path, _ in samples(root, split="test")
    }
    assert held_out == set(map(str, (0, 6, 8, 11, 19, 27, 38, 40, 42, 47)))


def test_mistakes_are_named(root):
    with pytest.raises(DataError, match=r"river must hold one folder.*data_root=DIR"):
        samples(root / "river", split="train")
    with pytest.raises(ArgumentError, match="percent must be a percentage"):
        samples(root, split="train", percent=0.1)
    with pytest.raises(ArgumentError, match="split"):
        samples(root, split="val")
