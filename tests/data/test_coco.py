"""Every ordinary form of a COCO file gives the clean file's objects, or says why it cannot.

The result is judged by what pycocotools makes of the list that training is given.
"""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from mmswin.data import limits
from mmswin.data.lists import write_list
from mmswin.data.options import ReadOptions
from mmswin.data.reading import read_dataset
from mmswin.data.shapes import Runs
from mmswin.errors import ArgumentError, DataError
from tests.data import sets
from tests.data.sets import OBJECTS, coco, filled, problems, write_coco


@pytest.fixture
def root(tmp_path):
    return write_coco(tmp_path / "set")


def read(root, content=None, **options):
    if content is not None:
        (root / "annotations.json").write_text(json.dumps(content))
    return read_dataset(root, ReadOptions(**options))


def as_trained(dataset, split=None):
    """Each image's objects, after checking that the masks fill the boxes and the ids are sound."""
    samples = dataset.split(split) if split else dataset.samples
    api = COCO(str(write_list(dataset, samples, "all", dataset.root.parent / "work")))
    assert [category["name"] for category in api.dataset["categories"]] == dataset.classes
    assert sorted(api.anns) == list(range(1, len(api.dataset["annotations"]) + 1))
    found = {}
    for id, image in api.imgs.items():
        assert (dataset.root / image["file_name"]).is_file()
        objects = found.setdefault(Path(image["file_name"]).stem, [])
        for each in api.imgToAnns[id]:
            box = [round(number) for number in each["bbox"]]
            np.testing.assert_array_equal(api.annToMask(each), filled(box))
            assert each["area"] >= box[2] * box[3] - 1e-6
            objects.append((api.cats[each["category_id"]]["name"], box))
    return found


def each(table, **changes):
    """An edit of every entry of a table: a function of the entry, or None to delete the key."""

    def edit(content):
        for entry in content[table]:
            for key, change in changes.items():
                entry.pop(key) if change is None else entry.update({key: change(entry)})

    return edit


def renumber(change):
    def edit(content):
        for table in ("images", "categories", "annotations"):
            for entry in content[table]:
                entry.update({key: change(entry[key]) for key in entry if key.endswith("id")})

    return edit


def compressed(annotation):
    runs = coco_mask.encode(np.asfortranarray(filled(annotation["bbox"])))
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def uncompressed(annotation):
    columns = filled(annotation["bbox"]).ravel("F")
    edges = [0, *np.flatnonzero(np.diff(columns)) + 1, columns.size]
    return {"size": [sets.HEIGHT, sets.WIDTH], "counts": np.diff(edges).tolist()}


FORMS = {
    "clean": lambda content: None,
    "ids from 0": renumber(lambda id: id - 1),
    "ids with gaps": renumber(lambda id: id**5),
    "ids as digits": renumber(str),
    "ids as words": renumber(lambda id: f"id-{id}"),
    "ids as floats": renumber(float),
    "ids of two kinds": each("annotations", image_id=lambda a: str(a["image_id"])),
    "categories reversed": lambda content: content["categories"].reverse(),
    "unused parent": lambda content: content["categories"].insert(0, {"id": 0, "name": "pets"}),
    "parent named as a class": lambda c: c["categories"].insert(0, {"id": 0, "name": "dog"}),
    "no info": lambda content: content.pop("info"),
    "no area or iscrowd": each("annotations", area=None, iscrowd=None),
    "area of NaN": each("annotations", area=lambda _: float("nan")),
    "area of 0": each("annotations", area=lambda _: 0),
    "no annotation ids": each("annotations", id=None),
    "no boxes": each("annotations", bbox=None),
    "no sizes": each("images", width=None, height=None),
    "numbers as text": each("annotations", bbox=lambda a: [str(x) for x in a["bbox"]]),
    "empty polygons too": each(
        "annotations", segmentation=lambda a: [[], [1, 1], *a["segmentation"]]
    ),
    "polygon without its list": each("annotations", segmentation=lambda a: a["segmentation"][0]),
    "compressed runs": each("annotations", segmentation=compressed),
    "uncompressed runs": each("annotations", segmentation=uncompressed),
    "runs alone": each("annotations", segmentation=compressed, bbox=None, area=None),
    "Windows separators": each("images", file_name=lambda i: f"images\\{i['file_name']}"),
    "another machine's path": each("images", file_name=lambda i: f"C:\\my data\\{i['file_name']}"),
    "another case": each("images", file_name=lambda i: i["file_name"].upper()),
}


@pytest.mark.parametrize("form", FORMS)
def test_form(root, form):
    content = coco()
    FORMS[form](content)
    dataset = read(root, content)
    assert (dataset.classes, problems(dataset)) == (["cat", "dog"], [])
    assert dataset.has_instance_masks()
    assert as_trained(dataset) == OBJECTS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings_and_scripts(root, encoding):
    content = coco()
    names = ["café", "собака 犬"]
    for category, name in zip(content["categories"], names, strict=True):
        category["name"] = unicodedata.normalize("NFD", name)
    content["images"][0]["file_name"] = "é 1.png"
    (root / "images/a.png").rename(root / "images" / unicodedata.normalize("NFD", "é 1.png"))
    (root / "annotations.json").write_text(json.dumps(content, ensure_ascii=False), encoding)
    dataset = read(root)
    assert (dataset.classes, problems(dataset)) == (names, [])
    assert sorted(map(len, as_trained(dataset).values())) == [1, 1, 2]


@pytest.mark.parametrize(
    ("file", "folder", "splits"),
    [
        ("annotations/instances_{}2017.json", "{}2017", ("train", "val")),
        ("annotations/instances_{}.json", "images/{}", ("Train", "Validation")),
        ("{}/_annotations.coco.json", "{}", ("train", "valid")),
    ],
    ids=["COCO", "CVAT", "Roboflow"],
)
def test_splits_match_categories_by_name_and_keep_to_their_folders(tmp_path, file, folder, splits):
    root = tmp_path / "set"
    for split, content in zip(splits, [coco(), coco("ab", ("dog", "cat"))], strict=True):
        write_coco(root, content, file.format(split), folder.format(split))
    (root / folder.format(splits[1]) / "b.png").unlink()  # the training set's must not stand in
    dataset = read(root)
    assert (dataset.classes, problems(dataset)) == (["cat", "dog"], [("MISSING_IMAGE", "b.png")])
    assert as_trained(dataset, "train") == OBJECTS
    assert as_trained(dataset, "val") == {"a": OBJECTS["a"]}
    assert [sample.file for sample in dataset.split("val")] == [f"{folder.format(splits[1])}/a.png"]


def test_label_studios_boxes(tmp_path):
    content = coco()
    renumber(lambda id: id - 1)(content)
    each("images", file_name=lambda i: f"../../label-studio/upload/1/{i['file_name']}")(content)
    each("annotations", segmentation=lambda _: [], ignore=lambda _: 0)(content)
    dataset = read(write_coco(tmp_path / "set", content, "result.json"))
    assert (as_trained(dataset), problems(dataset)) == (OBJECTS, [])
    assert not dataset.has_instance_masks()


def test_a_single_class_and_an_image_without_objects(root):
    content = coco()
    content["annotations"] = [a for a in content["annotations"] if a["category_id"] == 1]
    dataset = read(root, content)
    assert (dataset.classes, problems(dataset)) == (["cat"], [("NO_OBJECTS", "images/b.png")])
    assert as_trained(dataset) == {"a": OBJECTS["a"][:1], "b": [], "c": OBJECTS["c"]}


def test_duplicate_annotation_ids_lose_no_object(root):
    content = coco()
    each("annotations", id=lambda _: 7)(content)
    dataset = read(root, content)
    assert as_trained(dataset) == OBJECTS
    assert problems(dataset) == [("REPEATED_ID", "annotations.json")] * 3


@pytest.mark.parametrize("empty", [[], [[]], [[3, 4, 5, 6]], None, {"counts": "", "size": [1, 1]}])
def test_an_empty_polygon_gives_way_to_the_box(root, empty):
    content = coco()
    content["annotations"][2]["segmentation"] = empty
    dataset = read(root, content)
    assert (as_trained(dataset), problems(dataset)) == (OBJECTS, [("NO_MASK", "images/b.png")])


def test_boxes_are_clipped_or_left_out_by_name(root):
    content = coco()
    bare = {**content["annotations"][0], "segmentation": [], "id": None}
    content["annotations"] += [{**bare, "bbox": box} for box in ([5, 5, 0, 9], [60, 5, 4, 4])]
    content["annotations"][3].update(bbox=[40, -4, 20, 10], area=200)
    content["annotations"][3]["segmentation"] = [sets.polygon([40, -4, 20, 10])]
    dataset = read(root, content)
    assert as_trained(dataset) == {**OBJECTS, "c": [("cat", [40, 0, 8, 6])]}
    assert problems(dataset) == [("CLIPPED", "images/c.png"), *[("NO_AREA", "images/a.png")] * 2]


def test_a_wrong_size_is_an_error_until_a_flag_says_what_it_means(root):
    content = coco()
    content["images"][1].update(width=24, height=16)
    dataset = read(root, content)
    assert problems(dataset) == [("WRONG_SIZE", "images/b.png")]
    assert "48x32 pixels, and its labels say 24x16" in dataset.findings.problems[0].detail
    assert as_trained(read(root, wrong_sizes="ignore")) == OBJECTS
    content["annotations"][2].update(bbox=[2, 1, 6, 10], area=60)
    content["annotations"][2]["segmentation"] = [sets.polygon([2, 1, 6, 10])]
    assert as_trained(read(root, content, wrong_sizes="rescale")) == OBJECTS


@pytest.mark.parametrize("drawn_upright", [True, False])
def test_exif_rotation(root, drawn_upright):
    stored = Image.fromarray(sets.photo()).transpose(Image.Transpose.ROTATE_90)
    stored.save(root / "images/c.png", exif=sets.exif(6))
    content = coco()
    if not drawn_upright:
        columns = np.rot90(filled(OBJECTS["c"][0][1]))
        box = coco_mask.toBbox(coco_mask.encode(np.asfortranarray(columns))).tolist()
        content["images"][2].update(width=stored.width, height=stored.height)
        content["annotations"][3].update(bbox=box, segmentation=[sets.polygon(box)])
    dataset = read(root, content)
    assert as_trained(dataset) == OBJECTS
    assert problems(dataset) == [("TURNED", "images/c.png")] * (not drawn_upright)


def test_mixed_suffixes_litter_and_a_truncated_file(root):
    content = coco()
    for image, suffix in zip(content["images"], (".JPG", ".jpeg", ".tif"), strict=True):
        old = root / "images" / image["file_name"]
        Image.open(old).save(old.with_suffix(suffix))
        old.unlink()
        image["file_name"] = old.with_suffix(suffix).name
    for litter in (".DS_Store", "images/._a.JPG", "images/Thumbs.db", "._annotations.json"):
        (root / litter).write_bytes(b"\0\5\x16\7\xff")
    dataset = read(root, content)
    assert (as_trained(dataset), problems(dataset)) == (OBJECTS, [])
    (root / "images/b.jpeg").write_bytes((root / "images/b.jpeg").read_bytes()[:-200])
    assert ("UNREADABLE", "images/b.jpeg") in problems(read(root))


def test_the_users_ids_are_kept_for_results(root):
    content = coco()
    renumber(lambda id: 10 * id - 10)(content)
    dataset = read(root, content)
    written = json.loads(write_list(dataset, dataset.samples, "all", root.parent).read_text())
    assert written["categories"] == content["categories"]
    assert [image["id"] for image in written["images"]] == [0, 10, 20]


def test_classes_choose_and_order_and_a_wrong_name_is_refused(root):
    assert read(root, classes="dog, cat").classes == ["dog", "cat"]
    assert as_trained(read(root, classes="dog")) == {
        "a": OBJECTS["a"][1:],
        "b": OBJECTS["b"],
        "c": [],
    }
    with pytest.raises(ArgumentError, match=r"names Dog, but the data has cat, dog.*mean 'dog'"):
        read(root, classes="Dog")


def corners(annotation):
    x, y, width, height = annotation["bbox"]
    return [x + 12, y + 8, min(48, x + width + 12), min(32, y + height + 8)]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (each("images", id=lambda _: 1), "gives the id 1 to both a.png and b.png"),
        (each("categories", id=lambda _: 1), "gives the id 1 to both cat and dog"),
        (lambda content: content["annotations"].clear(), "No image .* has a usable label"),
        (lambda content: content.pop("categories"), 'no list of "categories"'),
        (each("annotations", bbox=lambda a: [x / 50 for x in a["bbox"]]), "fractions of the image"),
        (each("annotations", bbox=corners), r"look like \[left, top, right, bottom\]"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(root, edit, message):
    content = coco()
    edit(content)
    with pytest.raises(DataError, match=message):
        read(root, content)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(coco())[:300].encode(), "is not valid JSON.*char"),
        (b'{"images": ' + b"[" * 200_000, "nested too deeply"),
        ('{"images": "é"}'.encode("cp1252"), "neither UTF-8 nor UTF-16"),
        (b"", "no labels in a known layout(.|\n)*annotations.json"),
    ],
    ids=["cut", "nested", "cp1252", "empty"],
)
def test_broken_json_is_refused_by_name(root, text, message):
    (root / "annotations.json").write_bytes(text)
    with pytest.raises(DataError, match=message):
        read(root)


@pytest.mark.parametrize("limit", ["JSON_BYTES", "CLASSES", "FILES"])
def test_limits(root, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(DataError, match="limit"):
        read(root)


@given(
    arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=70), elements=st.integers(0, 1))
)
def test_run_lengths_are_pycocotools(mask):
    text = coco_mask.encode(np.asfortranarray(mask))["counts"].decode()
    np.testing.assert_array_equal(Runs(*mask.shape, text).pixels(), mask)
    listed = {"size": list(mask.shape), "counts": Runs.of(mask).counts}
    assert coco_mask.frPyObjects(listed, *mask.shape)["counts"].decode() == text


@given(
    ids=st.lists(st.integers(0, 2**70) | st.uuids().map(str), min_size=4, max_size=4, unique=True),
    order=st.randoms(use_true_random=False),
)
def test_no_ids_or_order_change_the_objects(root, ids, order):
    content = coco()
    renumber(lambda id: ids[id - 1])(content)
    for table in ("images", "categories", "annotations"):
        order.shuffle(content[table])
    found = as_trained(read(root, content))
    assert {stem: sorted(objects) for stem, objects in found.items()} == OBJECTS


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=7) | st.dictionaries(st.sampled_from(["counts", "size"]), inner)
    ),
    max_leaves=8,
)


@pytest.mark.parametrize("table", ["images", "categories", "annotations"])
@given(data=st.data(), junk=JUNK)
def test_junk_in_any_field_is_reported_or_harmless(root, table, data, junk):
    content = coco()
    entry = content[table][-1]
    entry[data.draw(st.sampled_from(sorted(entry)))] = junk
    try:
        dataset = read(root, content)
    except DataError as error:
        refusal = str(error)
    else:
        refusal = "annotations.json"
        written = write_list(dataset, dataset.samples, "all", root.parent / "work").read_text()
        objects = json.loads(written, parse_constant=pytest.fail)["annotations"]
        assert len(objects) == 4 or dataset.findings.problems
        assert objects[0]["bbox"] == OBJECTS["a"][0][1]
    assert "annotations.json" in refusal
