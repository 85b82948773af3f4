"""YOLO, VOC, LabelMe and DOTA give the objects that were drawn, or say why they cannot."""

import base64
import io
import json
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path as Contour
from PIL import Image

from mmswin.data import limits, shapes
from mmswin.data.lists import write_list
from mmswin.data.options import Task
from mmswin.data.transforms import LoadMaskAnnotations
from mmswin.errors import DataError
from tests.data import formats, sets
from tests.data.formats import WITH_OUTLINES, WRITERS, objects_of, read, shape, splits_of, write
from tests.data.sets import HEIGHT, OBJECTS, WIDTH, polygon, problems, save

NAMES = st.sampled_from(["cat", "no", "café au lait", "собака", "a&b <c>", "null", "x_1"])
BOXES = st.tuples(st.integers(0, 23), st.integers(0, 15), st.integers(2, 25), st.integers(2, 17))
SETS = st.dictionaries(
    st.sampled_from(["a", "b.rf.1", "é 2", "10", "train"]),
    st.lists(st.tuples(NAMES, BOXES.map(list)), min_size=1, max_size=4),
    min_size=1,
)


def painted(dataset):
    """The labels that the list and the transform give."""
    listed = write_list(dataset, dataset.samples, "all", dataset.root / "work_dirs").read_text()
    load = LoadMaskAnnotations(*dataset.coding)
    entries = json.loads(listed)["data_list"]
    return [load({**entry, "ori_shape": (HEIGHT, WIDTH)})["gt_seg_map"] for entry in entries]


@pytest.mark.parametrize("form", WRITERS)
@settings(max_examples=15)
@given(objects=SETS)
def test_any_set_reads_back_as_it_was_written(form, objects):
    with tempfile.TemporaryDirectory() as folder:
        dataset = read(WRITERS[form](Path(folder), objects))
    assert objects_of(dataset) == objects
    assert (dataset.findings.count("error"), dataset.layout.value) == (0, form.split()[0])
    assert dataset.has_instance_masks() == (form in WITH_OUTLINES)
    areas = [(each.area, each.box) for sample in dataset.samples for each in sample.instances]
    assert all(area == pytest.approx(box[2] * box[3], abs=0.01) for area, box in areas)


SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "accents apart": lambda text: unicodedata.normalize("NFD", text).encode(),
    "capitals in file names": str.encode,
}


@pytest.mark.parametrize("form", ["yolo", "yolo polygons", "voc", "labelme", "dota"])
@pytest.mark.parametrize("saved", SAVED)
def test_however_the_files_were_saved(tmp_path, form, saved):
    objects = {stem: [(name + "é", box) for name, box in found] for stem, found in OBJECTS.items()}
    root = WRITERS[form](tmp_path, objects)
    for file in [file for file in root.rglob("*.*") if file.suffix != ".png"]:
        file.write_bytes(SAVED[saved](file.read_text("utf-8")))
        if saved == "capitals in file names":
            file.rename(file.with_name(file.name.upper()))
    dataset = read(root, val_fraction=0)
    assert (objects_of(dataset), problems(dataset)) == (objects, [])


@pytest.mark.parametrize("form", ["yolo", "voc", "labelme", "dota"])
def test_a_lost_image_and_a_damaged_file_are_errors_and_a_readme_is_none(tmp_path, form):
    objects = OBJECTS | {"d": OBJECTS["a"]}
    root = WRITERS[form](tmp_path, objects)
    label = {file.stem: file for file in root.rglob("?.*") if file.suffix != ".png"}
    next(root.rglob("d.png")).unlink()
    label["b"].write_bytes(label["b"].read_bytes()[:-20])
    write(label["a"].with_name("README.txt"), "1 2 3\nLabelled in 2021.")
    found = problems(read(root, val_fraction=0))
    errors = [(kind, Path(file).stem) for kind, file in found if kind != "NO_OBJECTS"]
    damage = "BAD_RECORD" if form in ("yolo", "dota") else "UNREADABLE"
    assert sorted(errors) == sorted([(damage, "b"), ("MISSING_IMAGE", "d")])


def test_yolo_follows_its_yaml_from_another_machine(tmp_path):
    formats.write_yolo(tmp_path, {"a": OBJECTS["a"], "b": OBJECTS["b"]}, "one/{}")
    formats.write_yolo(tmp_path, {"c.x": OBJECTS["c"]}, "two/{}", ["cat", "dog"])
    formats.write_images(tmp_path, OBJECTS, "all")
    write(tmp_path / "classes.txt", "cta\ndog")
    write(tmp_path / "one/labels.cache", "\0")
    write(tmp_path / "runs/args.yaml", "task: detect\nlr0: 0.01")
    text = "path: C:\\my files\\pets\ntrain: one/images\nval: ../two/images\ntest: # none\n"
    write(tmp_path / "config.yaml", text + "#names: [a, b]\nnames:\n  1: dog\n  0: cat\n")
    dataset = read(tmp_path)
    assert splits_of(dataset) == {"a": "train", "b": "train", "c.x": "val"}
    assert (dataset.classes, problems(dataset)) == (["cat", "dog"], [])
    assert objects_of(dataset)["c.x"] == OBJECTS["c"]
    write(tmp_path / "classes.txt", "dog\ncat")
    with pytest.raises(DataError, match=r"config.yaml: 0=cat,1=dog\n.*classes.txt: 0=dog,1=cat"):
        read(tmp_path)
    assert objects_of(read(tmp_path, classes={0: "dog", 1: "cat"}))["b"][0][0] == "cat"


@pytest.mark.parametrize(
    ("files", "splits"),
    [
        ({"d.yaml": "train: images\nval: images\nnames: [cat, dog]"}, None),
        (
            {
                "d.yaml": "train: t.txt\nval: [v.txt]",
                "t.txt": "./images/a.png\nb.png",
                "v.txt": "c",
            },
            "ttv",
        ),
        ({"d.yaml": "train: images\nval: v.txt", "v.txt": "/data/images/a.png"}, "vtt"),
        ({"train.txt": "data\\obj\\a.png\ndata\\obj\\c.png", "valid.txt": "data/obj/b.png"}, "tvt"),
    ],
)
def test_yolo_never_validates_on_its_training_images(tmp_path, files, splits):
    formats.write_yolo(tmp_path)
    for name, text in files.items():
        write(tmp_path / name, text)
    found = "".join(split[0] for _, split in sorted(splits_of(read(tmp_path)).items()))
    assert found == splits or (splits is None and sorted(found) == ["t", "t", "v"])


def test_yolo_without_names_or_with_a_list_for_each_folder(tmp_path):
    formats.write_yolo(tmp_path, folder="{}/train", listed=False)
    assert read(tmp_path).classes == ["0", "1"]
    assert objects_of(read(tmp_path, classes="cat,dog")) == OBJECTS
    write(tmp_path / "obj.names", "1 euro\n2 cent")
    assert read(tmp_path).classes == ["1 euro", "2 cent"]

    formats.write_yolo(tmp_path, {"d": OBJECTS["a"]}, "{}/val", ["dog", "cat"], listed=False)
    write(tmp_path / "labels/train/classes.txt", "cat\ndog")
    write(tmp_path / "labels/val/classes.txt", "dog\ncat")
    assert objects_of(read(tmp_path)) == OBJECTS | {"d": OBJECTS["a"]}
    assert read(tmp_path, classes=["dog"]).classes == ["dog"]


def test_a_yolo_image_without_a_file_is_a_background_unless_most_are(tmp_path):
    formats.write_images(formats.write_yolo(tmp_path), "d")
    assert objects_of(read(tmp_path)) == OBJECTS | {"d": []}
    formats.write_images(tmp_path, "efg")
    dataset = read(tmp_path, val_fraction=0)
    assert objects_of(dataset) == OBJECTS
    assert problems(dataset) == [("UNLABELLED", f"images/{stem}.png") for stem in "defg"]


@pytest.mark.parametrize(
    ("line", "result"),
    [
        ("1.0 0,25 0,5 0,25 0,5", [6, 8, 12, 16]),
        ("1,0.25,0.5,2.5e-1,0.5", [6, 8, 12, 16]),
        ("1 -0.0025 0 0.25 0 0 0.25", [0, 0, 12, 8]),
        ("1 0.25 0.5 0.25 0.5 0.93", "5 numbers after its class"),
        ("1 12 16 12 16", "not fractions"),
        ("1 nan 0.5 0.25 0.5", "not fractions"),
        ("dog 0.25 0.5 0.25 0.5", "not a class's number"),
        ("2 0.25 0.5 0.25 0.5", "class 2, and classes.txt names 0 to 1"),
    ],
)
def test_a_yolo_line(tmp_path, line, result):
    write(formats.write_yolo(tmp_path) / "labels/b.txt", line)
    dataset = read(tmp_path)
    if isinstance(result, list):
        assert objects_of(dataset)["b"] == [("dog", result)]
    else:
        assert result in "\n".join(dataset.findings.describe_problems("error"))


def test_yolo_keypoints_are_not_taken_for_a_polygon(tmp_path):
    formats.write_yolo(tmp_path, line=lambda *each: formats.yolo_line(*each)[:-1] + " 0.1 0.2\n")
    write(tmp_path / "data.yaml", "kpt_shape: [1, 2]\nnames: [cat, dog]")
    assert objects_of(read(tmp_path)) == OBJECTS


def test_voc_with_its_lists_and_each_tools_habits(tmp_path):
    root = formats.write_voc(tmp_path, OBJECTS | {"d": OBJECTS["a"]})
    formats.write_images(root, "abcd", "SegmentationObject")
    part = "<part><name>paw</name><bndbox><xmin>1</xmin></bndbox></part><difficult>1</difficult>"
    entries = [formats.voc_object("dog", (16, 22, 5, 3), part), formats.voc_object("cat", [9] * 4)]
    write(root / "Annotations/b.xml", formats.voc_text(entries, "a.png", (0, 0)))
    turn = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"
    entries = [
        formats.voc_object("cat", (0.0, 2.6, 40.0, 30.9), turn.format(0.0)),
        formats.voc_object("dog", (10.0, 14, 30, 18), turn.format(90.0)),
    ]
    (root / "Annotations/d.xml").unlink()
    write(root / "Annotations/renamed.xml", formats.voc_text(entries, "d"))
    for name, text in {"train": "a\nb", "val": "c", "test": "d", "trainval": "a\nb\nc"}.items():
        write(root / f"ImageSets/Main/{name}.txt", text)
    write(root / "ImageSets/Main/cat_val.txt", "a -1")
    write(root / "ImageSets/Layout/val.txt", "a 1")
    dataset = read(root, Task.DETECTION)
    cvats = [("cat", [0, 2.6, 40, 28.3]), ("dog", [18, 6, 4, 20])]
    assert objects_of(dataset) == OBJECTS | {"d": cvats}
    assert splits_of(dataset) == {"a": "train", "b": "train", "c": "val", "d": "test"}
    assert problems(dataset) == [("NO_AREA", "JPEGImages/b.png")]
    assert dataset.samples[1].instances[0].is_crowd
    assert not read(root, Task.DETECTION, crowds="train").samples[1].instances[0].is_crowd


def test_voc_corners_count_from_0_where_one_is_0(tmp_path):
    entries = [formats.voc_object("dog", (0, 2, 12, 20))]
    write(formats.write_voc(tmp_path) / "Annotations/b.xml", formats.voc_text(entries))
    assert objects_of(read(tmp_path))["b"] == [("dog", [0, 2, 12, 18])]


def test_voc_polygons_and_rotated_boxes(tmp_path):
    points = "".join(
        f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, x, y in [(1, 4, 2), (2, 16, 2), (3, 4, 22)]
    )
    turned = "<robndbox><cx>20</cx><cy>16</cy><w>20</w><h>4</h><angle>1.5707963</angle></robndbox>"
    entries = [
        formats.voc_object("dog", (5, 3, 16, 22), f"<polygon>{points}</polygon>"),
        f"<object><name>cat</name>{turned}</object>",
    ]
    write(formats.write_voc(tmp_path) / "Annotations/b.xml", formats.voc_text(entries))
    dataset = read(tmp_path)
    assert objects_of(dataset)["b"] == [*OBJECTS["b"], ("cat", [18, 6, 4, 20])]
    assert [round(each.area) for each in dataset.samples[1].instances] == [120, 80]


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("form", "file", "text", "message"),
    [
        (
            "voc",
            "Annotations/b.xml",
            f'<!DOCTYPE a [<!ENTITY e0 "x">{LAUGHS}]><a>&e9;</a>',
            "entities",
        ),
        (
            "voc",
            "Annotations/b.xml",
            '<!DOCTYPE a [<!ENTITY e SYSTEM "a.xml">]><a>&e;</a>',
            "entities",
        ),
        ("voc", "Annotations/b.xml", "<a>" * 5000 + "</a>" * 5000, "nested too deeply"),
        ("labelme", "b.json", '{"shapes": ' + "[" * 200_000, "nested too deeply"),
        ("yolo", "data.yaml", "names: " + "[" * 600, "nested too deeply"),
        ("yolo", "data.yaml", ALIASES + "names: *a12", "no list of class names"),
        ("yolo", "data.yaml", ALIASES + "names: {0: *a12}", "must be text or a number"),
        ("yolo", "data.yaml", "names: [a\nval: b: c", "not valid YAML at line 2"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_would_exhaust_the_machine_is_refused(tmp_path, form, file, text, message):
    write(WRITERS[form](tmp_path) / file, text)
    try:
        report = "\n".join(read(tmp_path).findings.describe_problems("error"))
    except DataError as error:
        report = str(error)
    assert file in report
    assert message in report


@pytest.mark.parametrize("form", ["yolo", "voc", "labelme", "dota"])
def test_the_limit_on_a_files_size(tmp_path, monkeypatch, form):
    root = WRITERS[form](tmp_path)
    for limit in ("LIST_BYTES", "LABEL_BYTES"):
        monkeypatch.setattr(limits, limit, 5000)
    file = next(file for file in root.rglob("b.*") if file.suffix != ".png")
    write(file, file.read_text() + " " * 5000)
    assert "the limit is 5,000" in "\n".join(read(root).findings.describe_problems("error"))


def test_labelmes_shapes(tmp_path):
    Image.fromarray(np.tri(4, dtype=np.uint8)).save(png := io.BytesIO(), "png")
    drawn = [
        shape("crate", polygon([2, 2, 10, 10]), group=0),
        shape("drum", [40, 30, 30, 20], "rectangle"),
        shape("crate", polygon([16, 2, 4, 10]), group=0),
        shape("drum", [10, 24, 14, 24], "circle"),
        shape("drum", [30, 2, 33, 5], "mask", mask=base64.b64encode(png.getvalue()).decode()),
        shape("_background_", polygon([4, 4, 2, 2])),
        shape("__ignore__", polygon([44, 0, 4, 4])),
        shape("rope", [1, 1, 20, 3], "line"),
        shape("peg", [40, 5], "point"),
    ]
    write(formats.write_labelme(tmp_path, {"a": []}) / "a.json", formats.labelme_text(drawn))
    dataset = read(tmp_path)
    drums = [("drum", box) for box in ([30, 20, 10, 10], [6, 20, 8, 8], [30, 2, 4, 4])]
    assert objects_of(dataset) == {"a": [("crate", [2, 2, 18, 10]), *drums]}
    assert [round(each.area) for each in dataset.samples[0].instances] == [140, 100, 50, 10]
    assert problems(dataset) == [("NO_MASK", "a.png"), *[("NO_SHAPE", "a.json")] * 2]

    dataset = read(tmp_path, Task.SEGMENTATION)
    assert dataset.classes == ["background", "crate", "drum"]
    counts = np.bincount(painted(dataset)[0].ravel())
    assert counts[[1, 2, 255]].tolist() == [140 - 4, 100 + 52 + 10, 16]
    assert dataset.samples[0].amounts()["crate"] == 136


def test_dotas_corners_names_and_difficult_objects(tmp_path):
    lines = "gsd:null\r\n15 0 30 10 20 30 0 20 barge 0\r\n30 2 40 2 40 8 30 8 fuel tank 1\r\n"
    write(formats.write_dota(tmp_path) / "labelTxt/b.txt", lines)
    dataset = read(tmp_path)
    assert objects_of(dataset)["b"] == [("barge", [0, 0, 30, 30]), ("fuel tank", [30, 2, 10, 6])]
    found = [(each.area, each.is_crowd) for each in dataset.samples[1].instances]
    assert found == [(475, False), (60, True)]


@pytest.mark.parametrize("form", WITH_OUTLINES)
def test_outlines_teach_a_segmentor(tmp_path, form):
    objects = OBJECTS | {"d": [("dog", [0, 0, 40, 30]), ("cat", [4, 4, 8, 8])]}
    dataset = read(WRITERS[form](tmp_path, objects), Task.SEGMENTATION)
    assert dataset.classes == ["background", "cat", "dog"]
    for labels, found in zip(painted(dataset), objects.values(), strict=True):
        expected = np.zeros_like(labels)
        for name, box in found:
            expected[sets.filled(box) > 0] = dataset.classes.index(name)
        np.testing.assert_array_equal(labels, expected)

    dataset.use_classes(["dog", "background"])  # as for a model that knows no cats
    assert painted(dataset)[3][[0, 5, 31], 5].tolist() == [0, 255, 1]
    only_dogs = read(tmp_path, Task.SEGMENTATION, classes="background,dog")
    assert np.unique(painted(only_dogs)[2]).tolist() == [0]


def test_boxes_teach_no_segmentor(tmp_path):
    with pytest.raises(DataError, match="YOLO text, in which most objects have no outline"):
        read(formats.write_yolo(tmp_path), Task.SEGMENTATION)


@given(seed=st.integers(0, 1000), count=st.integers(3, 9))
def test_a_polygon_covers_the_pixel_centres_inside_it(seed, count):
    points = np.random.default_rng(seed).uniform(-10, 55, (count, 2))
    shapes.fill(
        canvas := np.zeros((HEIGHT, WIDTH), np.uint8), shapes.polygons_of([points.tolist()]), 1
    )
    centres = np.indices(canvas.shape)[::-1].reshape(2, -1).T + 0.5
    np.testing.assert_array_equal(canvas.ravel(), Contour(points).contains_points(centres))
    if canvas.any():
        rows, columns = np.nonzero(canvas)
        box = columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1
        assert shapes.Runs.of(canvas).box() == box


def test_layouts_that_agree_are_one_and_those_that_differ_are_a_question(tmp_path):
    formats.write_voc(formats.write_yolo(tmp_path, listed=False), images="images")
    dataset = read(tmp_path)
    assert (dataset.layout.value, objects_of(dataset)) == ("voc", OBJECTS)
    write(tmp_path / "labels/b.txt", formats.yolo_line(1, [20, 2, 12, 20]))
    with pytest.raises(DataError, match=r"--layout yolo: 3 images, 4 objects.*\n.*--layout voc: 3"):
        read(tmp_path)
    assert read(tmp_path, layout="yolo").classes == ["0", "1"]
    dataset = read(formats.write_coco(tmp_path), val_fraction=0)
    assert (dataset.layout.value, problems(dataset)) == ("coco", [("UNUSED_FILE", "YOLO text")])


def test_two_folders_of_labels_are_a_question(tmp_path):
    (formats.write_yolo(tmp_path) / "labels").rename(tmp_path / "first")
    (formats.write_yolo(tmp_path) / "labels").rename(tmp_path / "second")
    with pytest.raises(DataError, match=r"first/a.txt, second/a.txt.*--label-dir"):
        read(tmp_path)
    assert objects_of(read(tmp_path, label_dir=Path("second"))) == OBJECTS


def test_flags_name_each_splits_folders(tmp_path):
    for folder, objects in (("x", OBJECTS), ("y", {"a": OBJECTS["b"]})):
        formats.write_yolo(tmp_path, objects, folder + "{}", ["cat", "dog"])
    images, labels = {"train": "ximages", "val": "yimages"}, ["train=xlabels", "val=ylabels"]
    dataset = read(tmp_path, image_dir=images, label_dir=labels)
    found = [(sample.split, len(sample.instances)) for sample in dataset.samples]
    assert found == [("train", 2), ("train", 1), ("train", 1), ("val", 1)]


@pytest.mark.parametrize("form", ["coco", "yolo", "yolo polygons", "voc", "dota"])
@pytest.mark.parametrize("orientation", [2, 3])
def test_a_turn_that_sizes_cannot_show_is_a_question(tmp_path, form, orientation):
    file = next(WRITERS[form](tmp_path).rglob("b.png"))
    save(file, sets.photo(), exif=sets.exif(orientation))
    assert ("UNKNOWN_TURN", file.relative_to(tmp_path).as_posix()) in problems(read(tmp_path))
    assert objects_of(read(tmp_path, drawn_on="upright")) == OBJECTS
    turned = [32, 2 if orientation == 2 else 10, 12, 20]
    assert objects_of(read(tmp_path, drawn_on="stored")) == OBJECTS | {"b": [("dog", turned)]}


def test_other_photos_prove_a_turn_and_fractions_follow_a_quarter_turn(tmp_path):
    formats.write_voc(formats.write_yolo(tmp_path), images="images")
    save(tmp_path / "images/b.png", sets.photo(), exif=sets.exif(3))
    save(tmp_path / "images/c.png", sets.photo(), exif=sets.exif(6))
    turned = OBJECTS | {"b": [("dog", [32, 10, 12, 20])], "c": [("cat", [8, 30, 8, 8])]}
    assert objects_of(read(tmp_path, layout="voc")) == turned
    assert objects_of(read(tmp_path, layout="yolo", drawn_on="stored")) == turned


def test_boxes_that_fit_only_the_upright_photo_outweigh_the_stated_sizes(tmp_path):
    root = formats.write_voc(tmp_path)
    for stem in "bc":  # only c's box needs the upright width
        save(root / f"JPEGImages/{stem}.png", np.rot90(sets.photo()), exif=sets.exif(6))
        file = root / f"Annotations/{stem}.xml"
        write(file, file.read_text().replace("48</width><height>32", "32</width><height>48"))
    assert objects_of(read(root)) == OBJECTS


def test_previews_predictions_and_old_copies_are_no_labels(tmp_path):
    formats.write_images(formats.write_yolo(tmp_path), "d")
    formats.write_images(tmp_path, "abc", "AnnotationsVisualization")
    write(tmp_path / "label_list.txt", "labels/a.txt\nlabels/b.txt")
    for folder in ("runs/detect/val/labels", "labels_old"):
        for stem in "abcd":
            write(tmp_path / folder / f"{stem}.txt", "0 0.5 0.5 0.1 0.1")
    dataset = read(tmp_path, val_fraction=0)
    assert objects_of(dataset) == OBJECTS | {"d": []}
    assert problems(dataset) == [("NO_OBJECTS", "images/d.png"), ("UNUSED_FILE", "labels_old/")]


def test_lists_split_a_folder_that_is_called_train(tmp_path):
    formats.write_yolo(tmp_path, folder="obj_train_data")
    write(tmp_path / "train.txt", "data/obj_train_data/b.png\ndata/obj_train_data/c.png")
    write(tmp_path / "valid.txt", "data/obj_train_data/a.png")
    assert splits_of(read(tmp_path)) == {"a": "val", "b": "train", "c": "train"}
