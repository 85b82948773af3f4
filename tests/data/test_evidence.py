"""A layout, a name or a turn is taken from what the files prove. Otherwise the user is asked."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmswin.config.adaptation.options import AdaptOptions
from mmswin.data import masks
from mmswin.data.colours import palette
from mmswin.data.images import upright
from mmswin.data.layouts.mask_census import take_census
from mmswin.data.layouts.mask_classes import Clues
from mmswin.data.options import ReadOptions, Task
from mmswin.data.reading import read_dataset
from mmswin.errors import ArgumentError, DataError
from tests.data import formats, sets
from tests.data.formats import objects_of, read, write
from tests.data.sets import OBJECTS, labels, photo, problems, save, write_folders, write_pairs
from tests.data.test_masks import COLOURS, as_trained, clean, paletted, valued

IDS, IN_COLOUR = valued(0, 1, 2), COLOURS.__getitem__


def meanings(dataset):
    return dict(zip(dataset.coding.values, dataset.classes, strict=True))


def mostly_zero(*values):
    def code(labels):
        mask = np.zeros_like(labels)
        mask[:8, : 8 * len(values)] = np.repeat(values, 8)
        return mask

    return code


def test_camvids_three_splits_and_its_names(tmp_path):
    for number, split in enumerate(("train", "val", "test")):
        name = f"0016E5_0{number}{{}}"
        write_pairs(
            tmp_path, valued(0, 3, 11), 3, f"{split}/{name}.jpg", f"{split}annot/{name}.png"
        )
    for options in ({}, {"image_dir": "train", "mask_dir": "trainannot"}):
        dataset = read(tmp_path, **options)
        assert [len(dataset.split(name)) for name in ("train", "val", "test")] == [4] * 3
        assert (dataset.classes[3], dataset.coding.ignored) == ("road", [11])
    alone = read(tmp_path, image_dir={"train": "train"}, mask_dir={"train": "trainannot"})
    assert len(alone.samples) == 4
    assert not read(tmp_path, image_dir=["train", "val"]).findings.count("error")
    with pytest.raises(DataError, match="holds images with masks"):
        read(tmp_path, Task.CLASSIFICATION)


def test_flags_pair_folders_whose_names_say_nothing(tmp_path):
    write_pairs(tmp_path, image="p/{}.png", mask="q/{}.png")
    write_pairs(tmp_path, image="r/{}.png", mask="s/{}.png")
    dataset = read(tmp_path, image_dir=["train=p", "val=r"], mask_dir=["train=q", "val=s"])
    found = {(sample.split, sample.file[0], sample.mask[0]) for sample in dataset.samples}
    assert found == {("train", "p", "q"), ("val", "r", "s")}


@pytest.mark.parametrize("kinds", [["labelIds"], ["labelIds", "labelTrainIds"]])
def test_cityscapes(tmp_path, kinds):
    codes = {
        "color": IN_COLOUR,
        "instanceIds": valued(7, 26000, 1, dtype=np.uint16),
        "labelIds": valued(7, 26, 1),
        "labelTrainIds": valued(0, 13, 255),
    }
    for split in ("train", "val"):
        name = f"{split}/{split}ton/{split}ton_00000{{}}_000019"
        for kind in ("color", "instanceIds", *kinds):
            files = f"leftImg8bit/{name}_leftImg8bit.png", f"gtFine/{name}_gtFine_{kind}.png"
            write_pairs(tmp_path, codes[kind], 3, *files)
    dataset = read(tmp_path)
    assert (len(dataset.classes), dataset.classes[13], len(dataset.split("val"))) == (19, "car", 4)
    assert {kind for kind, _ in problems(dataset)} == {"UNTRAINED_CLASS"}
    np.testing.assert_array_equal(as_trained(dataset)[:4], np.array([0, 13, 255])[clean()])
    objects = read(tmp_path, Task.DETECTION).samples[0].instances
    assert [(each.name, each.area) for each in objects] == [("car", 512)]


@pytest.mark.parametrize("folder", ["SegmentationClass", "SegmentationClassPNG"])
def test_labelme2voc(tmp_path, folder):
    write_pairs(tmp_path, paletted, 3, "JPEGImages/{}.jpg", folder + "/{}.png")
    write_pairs(tmp_path, IDS, 2, "JPEGImages/{}.jpg", "SegmentationObjectPNG/{}.png")
    for seed in range(4):
        save(tmp_path / f"SegmentationClassVisualization/{seed}.jpg", photo(seed))
    write(tmp_path / "class_names.txt", "_background_\ncat\ndog")
    dataset = read(tmp_path)
    assert (dataset.classes, problems(dataset)) == (["_background_", "cat", "dog"], [])
    np.testing.assert_array_equal(as_trained(dataset), clean())


def test_two_kinds_of_mask_are_a_question(tmp_path):
    write_pairs(write_pairs(tmp_path, mask="masks/{}_ann1.png"), mask="masks/{}_ann2.png")
    with pytest.raises(DataError, match=r"0_ann1.png or masks/0_ann2.png.*--mask-suffix"):
        read(tmp_path)
    assert problems(read(tmp_path, mask_suffix="_ann2")) == []


def write_people(root, counts, size=4):
    """Each mask has so many squares in a row, numbered from 1."""
    for seed, count in enumerate(counts):
        mask = np.zeros((sets.HEIGHT, sets.WIDTH), np.uint8)
        for id in range(1, count + 1):
            mask[seed : seed + size, 6 * id : 6 * id + size] = id
        save(root / f"PNGImages/ped{seed}.png", photo(seed))
        save(root / f"PedMasks/ped{seed}_mask.png", mask)
    return root


def test_ids_that_count_up_to_any_number_are_objects(tmp_path):
    counts = [1, 2, 1, 3, 5, 2, 7]
    dataset = read(write_people(tmp_path, counts), classes="person")
    assert objects_of(dataset) == {
        f"ped{seed}": [("person", [6 * id, seed, 4, 4]) for id in range(1, count + 1)]
        for seed, count in enumerate(counts)
    }
    for_segmentor = read(tmp_path, Task.SEGMENTATION)
    assert for_segmentor.samples[3].amounts() == {"background": 48 * 31, "object": 48}
    assert len(read(tmp_path, layout="masks").classes) == 8
    write(tmp_path / "classes.txt", "\n".join(["background", *"abcdefg"]))
    assert len(read(tmp_path).classes) == 8


def test_a_few_ids_could_be_either(tmp_path):
    with pytest.raises(DataError, match=r"--layout masks.*--layout instances"):
        read(write_people(tmp_path, [1, 2, 3, 1]))
    assert len(read(tmp_path, Task.DETECTION).samples[2].instances) == 3
    with pytest.raises(DataError, match=r"look like classes.*--layout instances"):
        read(write_people(tmp_path, [2] * 4), Task.DETECTION)
    assert len(read(tmp_path, layout="instances").samples[2].instances) == 2


def test_grades_inside_each_other_are_not_taken_for_objects(tmp_path):
    depth = 15 - np.abs(np.indices((32, 48)) - [[[16]], [[24]]]).max(0).clip(0, 15)
    for top in range(1, 7):
        save(tmp_path / f"images/{top}.png", photo(top))
        save(tmp_path / f"masks/{top}.png", np.minimum(depth // 2, top).astype(np.uint8))
    with pytest.raises(DataError, match="--layout masks"):
        read(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ["face", "face_mask"],
        ["mask", "no_mask"],
        ["gloves", "goggles", "masks"],
        ["bullet train", "cat", "dog", "eel", "test tube"],
    ],
)
def test_class_folders_of_photos_whatever_they_are_called(tmp_path, names):
    assert read(write_folders(tmp_path, names)).classes == names


@pytest.mark.parametrize(
    "folders", [["all", "train", "val"], ["all", "train/images"], ["image_2", "image_3"]]
)
def test_folders_of_splits_and_roles_are_no_classes(tmp_path, folders):
    with pytest.raises(DataError, match="no labels in a known layout"):
        read(write_folders(tmp_path, folders))


def test_class_folders_of_drawings_need_more_than_a_name_to_be_masks(tmp_path):
    for name in ("face", "face_mask"):
        for seed in range(4):
            save(tmp_path / name / f"{seed}.png", COLOURS[labels(seed)])
    assert read(tmp_path).classes == ["face", "face_mask"]


def test_the_plots_of_a_run_are_no_class(tmp_path):
    write(write_folders(tmp_path, ["cat", "dog", "train5"]) / "train5/args.yaml", "epochs: 3")
    assert read(tmp_path).classes == ["cat", "dog"]


def test_drawings_with_the_names_of_photos_are_a_question(tmp_path):
    write_pairs(tmp_path, image="x/{}.png", mask="y/{}.png")
    with pytest.raises(DataError, match=r"--layout masks.*--layout folders"):
        read(tmp_path)
    assert read(tmp_path, Task.CLASSIFICATION).classes == ["x", "y"]
    assert read(tmp_path, Task.SEGMENTATION).classes == ["0", "1", "2"]


def test_masks_among_class_folders_are_no_images(tmp_path):
    for name in ("benign", "malignant"):
        write_pairs(tmp_path, image=name + "/{}.png", mask=name + "/{}_mask.png")
    assert len(read(tmp_path, Task.CLASSIFICATION).samples) == len(read(tmp_path).samples) == 8


@pytest.mark.parametrize(
    "save_as",
    [
        str.encode,
        lambda text: text.replace(", ", ";").replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.replace(", ", "\t").replace(".png", ".PNG").encode("utf-16"),
    ],
)
def test_a_one_hot_table(tmp_path, save_as):
    header = "filename, Unlabeled, Late stage, Café\n"
    tables = {"train": "a.png, 0, 1, 0\nb.png, 0, 0, 1\nc.png, 1, 0, 0", "valid": "a.png, 0, 0, 1"}
    for split, rows in tables.items():
        formats.write_images(tmp_path, "abc"[: len(rows.splitlines())], split)
        (tmp_path / split / "_classes.csv").write_bytes(save_as(header + rows))
    dataset = read(tmp_path)
    found = [(sample.file, sample.split, sample.label) for sample in dataset.samples]
    assert found == [
        ("train/a.png", "train", "Late stage"),
        ("train/b.png", "train", "Café"),
        ("valid/a.png", "val", "Café"),
    ]
    assert [kind for kind, _ in problems(dataset)] == ["UNLABELLED"]
    write(tmp_path / "valid/_classes.csv", "CAFÉ,remark,file,LATE STAGE\n1,checked,a.png,0")
    assert [(s.file, s.split, s.label) for s in read(tmp_path).samples] == found
    write(tmp_path / "valid/_classes.csv", header + "a.png, 0, 1, 1")
    assert "one class an image" in "".join(read(tmp_path).findings.describe_problems("error"))


ROWS = [(2, "weed", 220, 20, 60), (0, "soil", 0, 0, 0), (1, "café au lait", 0, 160, 40)]
RECORDS = [{"id": id, "name": name, "color": colour} for id, name, *colour in ROWS]


def lines(form, header=""):
    return header + "\n".join(form.format(*row) for row in ROWS)


LISTS = [
    ("class_dict.csv", lines("{},{},{},{},{}", "id,name,r,g,b\n"), [IDS, IN_COLOUR, paletted]),
    ("classes.csv", lines("{1};{0}", "My classes\nClass Name;Class_ID\n"), [IDS]),
    ("classes.csv", lines("{},{}"), [IDS]),
    ("labels.csv", lines('{1},"({2}, {3}, {4})"', "label,RGB\n"), [IN_COLOUR]),
    ("colormap.tsv", lines("{1}\t{2}\t{3}\t{4}", "name\tRed\tGreen\tBlue\n"), [IN_COLOUR]),
    ("label_colors.txt", lines("{2} {3} {4}\t{1}"), [IN_COLOUR, paletted]),
    ("classes.txt", lines("{1} {2} {3} {4}"), [IN_COLOUR]),
    ("classes.txt", lines("{} {} {} {} {}", "# id name r g b\n"), [IDS, IN_COLOUR]),
    ("classes.txt", lines("{1}: #{2:02X}{3:02X}{4:02X}"), [IN_COLOUR]),
    ("classes.txt", lines("{}: '{}'"), [IDS]),
    ("Labels.TXT", lines("{1} = {0}"), [IDS]),
    ("classes.txt", lines('"{}"\t"{}"', "Our classes\n"), [IDS]),
    ("labelmap.txt", lines("{1} {0}"), [IDS]),
    ("classes.txt", "soil, café au lait, weed", [IDS]),
    ("classes.json", json.dumps({"classes": RECORDS}), [IDS, IN_COLOUR]),
    ("id2label.json", json.dumps({row[0]: row[1] for row in ROWS}), [IDS]),
    ("label_map.json", json.dumps({row[1]: row[0] for row in ROWS}), [IDS]),
    ("class_colors.json", json.dumps({row[1]: row[2:] for row in ROWS}), [IN_COLOUR]),
    ("data.yaml", lines("  {}: {}", "names:\n"), [IDS]),
    ("classes.yaml", lines("{1}: {0}"), [IDS]),
]


@pytest.mark.parametrize(("file", "text", "codes"), LISTS, ids=range(len(LISTS)))
def test_each_way_of_listing_names(tmp_path, file, text, codes):
    write(tmp_path / file, text)
    for code in codes:
        dataset = read(write_pairs(tmp_path, code))
        found = np.array(dataset.classes)[as_trained(dataset)]
        np.testing.assert_array_equal(found, np.array(["soil", "café au lait", "weed"])[clean()])


@pytest.mark.parametrize(
    ("code", "names", "result"),
    [
        (mostly_zero(1, 2), "a,b", {0: "background", 1: "a", 2: "b"}),
        (mostly_zero(1, 2), "x,a,b", {0: "x", 1: "a", 2: "b"}),
        (mostly_zero(1), "background,a,b", {0: "background", 1: "a", 2: "b"}),
        (mostly_zero(255), "a", {0: "background", 255: "a"}),
        (mostly_zero(1, 2), "1=a,2=b,3=c", {0: "background", 1: "a", 2: "b", 3: "c"}),
        (lambda x: COLOURS[x % 2], "background,a", {"#000000": "background", "#00a028": "a"}),
        (mostly_zero(1, 2), "a,b,c,d", "a could be 0 or 1"),
        (valued(1, 2, 2), "a,b,c", "a could be 0 or 1"),
        (
            lambda x: np.where(x == 0, 2, x - 1) | (x == 1) * (np.arange(48) > 9),
            "a,b",
            "--ignore 2, or",
        ),
        (mostly_zero(255), "a,background", "does not say which"),
        (IN_COLOUR, "a,b,c", "does not say which"),
        (IN_COLOUR, "background,b,c", "does not say which"),
        (IDS, "sound,void,crack", "If that is a class, pass --ignore none.*--ignore 1"),
        (IDS, "void,a,b", {1: "a", 2: "b"}),
    ],
)
def test_a_name_binds_only_where_one_reading_fits(tmp_path, code, names, result):
    write_pairs(tmp_path, lambda x: code(x).astype(np.uint8))
    write(tmp_path / "classes.txt", names.replace(",", "\n"))
    if isinstance(result, dict):
        assert meanings(read(tmp_path)) == result
    else:
        with pytest.raises(DataError, match=result):
            read(tmp_path)


def test_void_is_what_the_flag_says(tmp_path):
    write(write_pairs(tmp_path) / "classes.txt", "sound\nvoid\ncrack")
    assert read(tmp_path, ignore=[]).classes == ["sound", "void", "crack"]
    assert read(tmp_path, ignore=1).classes == ["sound", "crack"]


def test_an_open_list_means_what_a_model_learned_from_it(tmp_path):
    write(write_pairs(tmp_path, IN_COLOUR) / "classes.txt", "a\nb\nc")
    legend = {"#000000": "a", "#00a028": "b", "#dc143c": "c"}
    assert meanings(read_dataset(tmp_path, known=Clues(legend, "the run", []))) == legend


def test_lists_that_disagree_are_a_question(tmp_path):
    write(write_pairs(tmp_path) / "classes.txt", "a\nb\nc")
    write(tmp_path / "labels.txt", "a\nc\nb")
    with pytest.raises(DataError, match=r"0=a,1=b,2=c, and labels.txt has 0=a,1=c,2=b"):
        read(tmp_path)
    assert read(tmp_path, classes=tmp_path / "labels.txt").classes == ["a", "c", "b"]


@pytest.mark.parametrize(
    ("code", "names", "is_black"),
    [
        (IDS, "sky,road,car", False),
        (IDS, None, False),
        (IN_COLOUR, "#000000=water,#00a028=reed,#dc143c=sand", False),
        (IDS, "Background,road,car", True),
        (mostly_zero(1, 2), None, True),
    ],
)
def test_only_a_background_is_black(tmp_path, code, names, is_black):
    colours = palette(read(write_pairs(tmp_path, code), classes=names))
    assert [colour == (0, 0, 0) for colour in colours] == [is_black, False, False]


@pytest.mark.parametrize(
    ("orientation", "turn"),
    [(3, lambda x: x[::-1, ::-1]), (2, lambda x: x[:, ::-1]), (6, lambda x: np.rot90(x, -1))],
)
def test_a_masks_turn_that_sizes_cannot_show(tmp_path, orientation, turn):
    write_pairs(tmp_path)
    save(tmp_path / "images/1.png", photo(size=(32, 32)), exif=sets.exif(orientation))
    save(tmp_path / "masks/1.png", stored := labels(1)[:, :32])

    def as_drawn(**options):
        dataset = read(tmp_path, **options)
        sample = dataset.samples[1]
        return upright(dataset.coding.read(tmp_path / sample.mask), sample.label_orientation)

    assert problems(read(tmp_path)) == [("UNKNOWN_TURN", "images/1.png")]
    np.testing.assert_array_equal(as_drawn(drawn_on="stored"), turn(stored))
    np.testing.assert_array_equal(as_drawn(drawn_on="upright"), stored)
    save(tmp_path / "images/2.png", photo(), exif=sets.exif(8))
    np.testing.assert_array_equal(as_drawn(), turn(stored))
    save(tmp_path / "masks/2.png", labels(2).T)
    np.testing.assert_array_equal(as_drawn(), stored)


def test_a_few_turned_photos_among_many_are_left_out(tmp_path):
    formats.write_yolo(tmp_path, {str(n): OBJECTS["a"] for n in range(50)})
    save(tmp_path / "images/7.png", photo(), exif=sets.exif(3))
    dataset = read(tmp_path, split_by="random")
    assert (len(dataset.samples), problems(dataset)) == (49, [("FEW_TURNED", "images/7.png")])


def crowded(chosen, **more):
    content = sets.coco()
    for at in chosen:
        columns = sets.filled(content["annotations"][at]["bbox"]).ravel("F")
        counts = np.diff([0, *np.flatnonzero(np.diff(columns)) + 1, columns.size]).tolist()
        runs = {"size": [sets.HEIGHT, sets.WIDTH], "counts": counts}
        content["annotations"][at].update(segmentation=runs, iscrowd=1, **more)
    return content


def test_cvats_brush_masks_are_objects_and_cocos_crowds_are_crowds(tmp_path):
    def crowds(content, **options):
        dataset = read(sets.write_coco(tmp_path, content), **options)
        return [each.is_crowd for sample in dataset.samples for each in sample.instances]

    assert crowds(crowded([0, 1, 2, 3], attributes={"occluded": False})) == [False] * 4
    assert crowds(crowded([0], attributes={"occluded": False}), crowds="ignore")[0]
    assert crowds(crowded([0])) == [True, False, False, False]
    with pytest.raises(DataError, match=r"3 of the 4 objects.*--crowds ignore.*--crowds train"):
        crowds(crowded([0, 1, 2]))
    assert crowds(crowded([0, 1, 2]), crowds="train") == [False] * 4


@pytest.mark.parametrize(
    ("angle", "box", "first"),
    [(90, [22, 6, 4, 20], [26, 6]), (30, [14.34, 9.27, 19.32, 13.46], [16.34, 9.27])],
)
def test_cvats_rotated_boxes_turn_clockwise(tmp_path, angle, box, first):
    content = sets.coco()
    rod = {
        "bbox": [14, 14, 20, 4],
        "area": 80,
        "segmentation": [],
        "attributes": {"rotation": angle},
    }
    content["annotations"][2].update(rod)
    dataset = read(sets.write_coco(tmp_path, content))
    assert objects_of(dataset)["b"] == [("dog", box)]
    assert list(dataset.samples[1].instances[0].outline[0][:2]) == pytest.approx(first, abs=0.01)


@pytest.mark.parametrize("code", [IDS, IN_COLOUR, paletted])
def test_a_mask_is_counted_and_read_in_pieces(tmp_path, monkeypatch, code):
    truth = labels().repeat(16, 0).repeat(16, 1)
    save(file := tmp_path / "mask.png", code(truth))
    whole = take_census(file)
    monkeypatch.setattr(masks, "_STRIP_PIXELS", 7 * truth.shape[1])
    decoded = np.atleast_3d(Image.open(file))
    monkeypatch.setattr(masks, "read_pixels", lambda *_: decoded)
    tracemalloc.start()
    pieces = take_census(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (5 if code is IN_COLOUR else 3.5) * truth.size
    np.testing.assert_array_equal(pieces[2:], whole[2:])
    values = ["#000000", "#00a028", "#dc143c"] if code is IN_COLOUR else [0, 1, 2]
    np.testing.assert_array_equal(masks.MaskCoding(values).read(file), truth)


def test_options_take_python_values_and_record_plain_ones():
    options = ReadOptions(
        annotations=Path("a.json"),
        image_dir={"train": Path("x"), "val": ["y", "z"]},
        classes={0: "a,b", (255, 0, 0): "c"},
        ignore=[0, np.int64(255)],
        bands=(4, 3, 2),
    )
    assert options.given() == {
        "annotations": ["a.json"],
        "image_dir": ["train=x", "val=y", "val=z"],
        "classes": {"0": "a,b", "#ff0000": "c"},
        "ignore": "0,255",
        "bands": "4,3,2",
    }
    assert ReadOptions(**options.given()) == options
    assert AdaptOptions(value_range=(0, 4095)).range_ends() == (0, 4095)


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        (ReadOptions, {"layout": "yollo"}, "Did you mean 'yolo'"),
        (ReadOptions, {"image_dir": {"dev": "x"}}, "'dev' is not one of 'train'"),
        (ReadOptions, {"split_seed": 1.5}, "--split-seed takes a whole number"),
        (AdaptOptions, {"norm": "batch"}, "not one of 'config', 'group'"),
        (AdaptOptions, {"epochs": 0}, "--epochs must be at least 1"),
        (AdaptOptions, {"lr": "fast"}, "--lr takes a number"),
    ],
)
def test_options_refuse_other_values(kind, given, message):
    with pytest.raises(ArgumentError, match=message):
        kind(**given)
