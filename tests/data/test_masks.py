"""Every ordinary form of a mask gives the clean mask's labels, or says why it cannot."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmswin.data.lists import write_list
from mmswin.data.options import ReadOptions
from mmswin.data.reading import read_dataset
from mmswin.data.transforms import LoadMaskAnnotations
from mmswin.errors import DataError
from tests.data import sets
from tests.data.sets import labels, problems, save, write_pairs

COLOURS = np.array([(0, 0, 0), (0, 160, 40), (220, 20, 60)], np.uint8)


def read(root, **options):
    return read_dataset(root, ReadOptions(**options))


def as_trained(dataset):
    """The labels that the list and the transform give, in the images' order."""
    listed = write_list(dataset, dataset.samples, "all", dataset.root / "work_dirs").read_text()
    load = LoadMaskAnnotations(*dataset.coding)
    shape = {"ori_shape": (sets.HEIGHT, sets.WIDTH)}
    return np.array(
        [
            load({**entry, **shape, "seg_map_path": dataset.root / entry["seg_map_path"]})[
                "gt_seg_map"
            ]
            for entry in json.loads(listed)["data_list"]
        ]
    )


def clean(classes=3):
    return np.array([labels(seed, classes) for seed in range(4)])


def valued(*values, dtype=np.uint8):
    return lambda labels: np.array(values, dtype)[labels]


def paletted(labels, colours=COLOURS):
    image = Image.fromarray(labels).convert("P")
    image.putpalette(colours.ravel().tolist())
    return image


def with_its_own_palette(labels):
    order = np.roll(np.arange(3), labels[0, 0] + labels[0, -1] + labels[-1, 0])
    return paletted(np.argsort(order).astype(np.uint8)[labels], COLOURS[order])


FORMS = {
    "grey": (valued(0, 1, 2), [0, 1, 2]),
    "palette": (paletted, [0, 1, 2]),
    "palettes that differ": (with_its_own_palette, ["#000000", "#00a028", "#dc143c"]),
    "colours": (lambda x: COLOURS[x], ["#000000", "#00a028", "#dc143c"]),
    "colours with alpha": (
        lambda x: Image.fromarray(COLOURS[x]).convert("RGBA"),
        ["#000000", "#00a028", "#dc143c"],
    ),
    "grey as RGB": (lambda x: np.dstack([x] * 3), [0, 1, 2]),
    "gaps": (valued(0, 7, 26), [0, 7, 26]),
    "from 1": (valued(1, 2, 3), [1, 2, 3]),
    "16-bit": (valued(0, 300, 1000, dtype=np.uint16), [0, 300, 1000]),
    "visible greys": (valued(0, 128, 255), [0, 128, 255]),
    "0 and 1": (valued(0, 1), [0, 1]),
    "0 and 255": (valued(0, 255), [0, 255]),
    "1-bit": (lambda x: x > 0, [0, 255]),
}


@pytest.mark.parametrize("form", FORMS)
def test_form(tmp_path, form):
    code, values = FORMS[form]
    dataset = read(write_pairs(tmp_path, code, len(values)))
    assert (dataset.coding.values, dataset.coding.ignored) == (values, [])
    np.testing.assert_array_equal(as_trained(dataset), clean(len(values)))
    assert problems(dataset) == [("GUESSED_VALUE", "masks/0.png")] * (255 in values)
    assert list(dataset.samples[0].amounts().values()) == [48 * 32 // len(values)] * len(values)


@pytest.mark.parametrize(
    ("image", "mask", "options"),
    [
        ("{}.JPG", "{}_mask.png", {}),
        ("my images é/{}.jpeg", "my masks é/{}_mask.tif", {}),
        ("img/img_{}.png", "gt/mask_{}.png", {}),
        ("img_dir/train/{}.jpg", "ann_dir/train/{}.png", {}),
        ("leftImg8bit/ulm/{}_leftImg8bit.png", "gtFine/ulm/{}_gtFine_labelIds.png", {}),
        ("{}.png", "{}-drawn.png", {"mask_suffix": "-drawn"}),
        ("{}.png", "{}-drawn.png", {}),
        ("{}.jpg", "{}.png", {}),
        ("stills/garden_00{}.png", "labelsRGB/garden_00{}_L.png", {}),
        ("x/tile{}.jpg", "y/tile{}P.png", {}),
        ("x/tile{}.jpg", "y/drawn tile{}.png", {}),
        ("images/{}.jpg", "masks/{}.jpg.png", {}),
        ("images/{}.jpg", "masks/m{}_1stHO.png", {}),
        ("train/{}.jpg", "trainannot/{}.png", {}),
        ("imagesTr/case_{}_0000.png", "labelsTr/case_{}.png", {}),
        ("x/{}.png", "y/{}.png", {"layout": "masks"}),
        ("x/{}.png", "y/{}.png", {"image_dir": "x", "mask_dir": "y"}),
    ],
)
def test_pairing(tmp_path, image, mask, options):
    write_pairs(tmp_path, image=image, mask=mask)
    (tmp_path / mask).with_name("._0.png").write_text("litter")
    dataset = read(tmp_path, **options)
    pairs = [(sample.file, sample.mask) for sample in dataset.samples]
    assert (pairs, problems(dataset)) == ([(image.format(n), mask.format(n)) for n in range(4)], [])


def test_masks_named_like_predictions_count_unless_predict_wrote_them(tmp_path):
    write_pairs(tmp_path, mask="masks/{}.labels.png")
    save(tmp_path / "images/0.labels.png", labels(1))
    (tmp_path / "images/0.pred.json").write_text("{}")
    dataset = read(tmp_path)
    np.testing.assert_array_equal(as_trained(dataset), clean())
    assert problems(dataset) == []


def test_voc_with_its_lists_border_and_other_masks(tmp_path):
    def bordered(labels):
        return paletted(
            np.where(labels == 2, 255, labels * 15).astype(np.uint8), np.arange(768) % 251
        )

    name = "2007_00003{}"
    write_pairs(tmp_path, bordered, 3, f"JPEGImages/{name}.jpg", f"SegmentationClass/{name}.png")
    save(tmp_path / f"SegmentationObject/{name.format(0)}.png", labels(9))
    save(tmp_path / f"JPEGImages/{name.format(9)}.jpg", sets.photo())
    (lists := tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    for split, numbers in {"train": "012", "val": "3", "trainval": "0123"}.items():
        (lists / f"{split}.txt").write_text("".join(f"{name.format(n)}\r\n" for n in numbers))
    dataset = read(tmp_path)
    assert (len(dataset.classes), dataset.classes[15]) == (21, "person")
    assert [sample.split for sample in dataset.samples] == ["train"] * 3 + ["val"]
    np.testing.assert_array_equal(as_trained(dataset), np.array([0, 15, 255])[clean()])


def test_zero_is_dropped_only_where_it_means_unlabelled(tmp_path):
    dropped = np.array([255, 0, 1])[clean()]
    name = "training/ADE_train_0000000{}.png"
    ade = read(write_pairs(tmp_path / "a", image=f"images/{name}", mask=f"annotations/{name}"))
    assert len(ade.classes) == 150
    np.testing.assert_array_equal(as_trained(ade), dropped)

    plain = write_pairs(tmp_path / "b")
    np.testing.assert_array_equal(as_trained(read(plain)), clean())
    np.testing.assert_array_equal(as_trained(read(plain, ignore="0")), dropped)
    np.testing.assert_array_equal(as_trained(read(plain, classes="unlabeled,a,b")), dropped)
    assert read(plain, classes="a,b").classes == ["background", "a", "b"]
    for names in ("a,b", "background,a,b", "0=other,1=a,2=b"):
        assert read(plain, classes=names, ignore="0").classes == ["a", "b"]
    with pytest.raises(DataError, match="other could be 0 or 1"):
        read(plain, classes="other,a,b", ignore="0")


@pytest.mark.parametrize("values", [(0, 1, 2), (1, 2, 3), (0, 7, 26), (0, 128, 255), (0, 1, 255)])
def test_unlabelled_in_a_list_of_names_drops_its_own_value(tmp_path, values):
    dataset = read(write_pairs(tmp_path, valued(*values)), classes="a,b,unlabelled")
    assert dataset.classes == ["a", "b"]
    np.testing.assert_array_equal(as_trained(dataset), np.array([0, 1, 255])[clean()])


def test_255_beside_ids_is_ignored_and_the_flag_is_named(tmp_path):
    dataset = read(write_pairs(tmp_path, valued(0, 1, 255)))
    np.testing.assert_array_equal(as_trained(dataset), np.array([0, 1, 255])[clean()])
    assert "If it is a class, pass --ignore none" in str(dataset.findings.problems[0])
    dataset = read(tmp_path, ignore="none")
    np.testing.assert_array_equal(as_trained(dataset), clean())
    assert problems(dataset) == []


@pytest.mark.parametrize(
    ("file", "text", "code"),
    [
        ("classes.txt", "soil\r\ncafé\r\nweed\r\n\r\n", paletted),
        ("classes.txt", "0 soil\n7 café\n26 weed", valued(0, 7, 26)),
        ("_classes.csv", "Pixel Value, Class\n0, soil\n1, café\n2, weed", valued(0, 1, 2)),
        (
            "class_dict.csv",
            "name;r;g;b\nsoil;0;0;0\ncafé;0;160;40\nweed;220;20;60",
            COLOURS.__getitem__,
        ),
        ("labelmap.txt", "# label\nsoil:0,0,0::\ncafé:0,160,40::\nweed:220,20,60::", paletted),
    ],
)
def test_names_that_come_with_the_masks(tmp_path, file, text, code):
    (write_pairs(tmp_path, code) / file).write_text(text, "utf-8-sig")
    dataset = read(tmp_path)
    assert dataset.classes == ["soil", "café", "weed"]
    np.testing.assert_array_equal(as_trained(dataset), clean())


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    (write_pairs(tmp_path) / "classes.csv").write_text('id,name\n0.0,a\n1.0,"b,\nc"\n2.0,d\n,\n')
    assert read(tmp_path).classes == ["a", "b,\nc", "d"]


def test_a_mask_of_another_size_is_resized_if_it_has_the_images_shape(tmp_path):
    write_pairs(tmp_path)
    save(tmp_path / "masks/1.png", labels(1)[::2, ::2])
    dataset = read(tmp_path)
    np.testing.assert_array_equal(as_trained(dataset), clean())
    assert problems(dataset) == [("MASK_RESIZED", "masks/1.png")]
    save(tmp_path / "masks/1.png", labels(1)[:, ::2])
    assert problems(read(tmp_path)) == [("WRONG_SIZE", "masks/1.png")]
    np.testing.assert_array_equal(as_trained(read(tmp_path, wrong_sizes="rescale")), clean())


@pytest.mark.parametrize("drawn_upright", [True, False])
def test_exif_rotation(tmp_path, drawn_upright):
    write_pairs(tmp_path)
    save(tmp_path / "images/1.png", np.rot90(sets.photo()), exif=sets.exif(6))
    save(tmp_path / "masks/1.png", labels(1) if drawn_upright else np.rot90(labels(1)))
    np.testing.assert_array_equal(as_trained(read(tmp_path)), clean())


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("table", [[0, 255], [0, 128, 255], COLOURS], ids=["2", "3", "colour"])
def test_jpeg_smears_take_the_nearest_class(tmp_path, table, suffix):
    y, x = np.indices((128, 192))
    rings = [np.hypot(x - 90 - seed, y - 61).astype(int) // 27 % len(table) for seed in range(3)]
    for seed, truth in enumerate(rings):
        save(tmp_path / f"images/{seed}.png", sets.photo(seed, (192, 128)))
        save(tmp_path / ".lossy.jpg", np.array(table, np.uint8)[truth])
        save(tmp_path / f"masks/{seed}{suffix}", np.array(Image.open(tmp_path / ".lossy.jpg")))
    dataset = read(tmp_path)
    assert len(dataset.classes) == len(table)
    assert "SMEARED" in dict(problems(dataset))
    found = np.array([dataset.coding.read(tmp_path / sample.mask) for sample in dataset.samples])
    assert (found == rings).mean() > 0.99


@pytest.mark.parametrize("step", [1, 10])
def test_thin_lines_are_not_taken_for_smears(tmp_path, step):
    lines = np.zeros((32, 48), np.uint8)
    lines[:, :24:2], lines[:, 40:] = np.arange(1, 13) * step, 255
    write_pairs(tmp_path, lambda _: lines)
    # Ids with gaps do look like a smear, until they are named.
    names = ",".join(f"{n * step}=line {n}" for n in range(13)) if step > 1 else None
    found = as_trained(read(tmp_path, classes=names, ignore="255"))
    np.testing.assert_array_equal(found[0], np.where(lines == 255, 255, lines // step))


def test_ids_in_a_jpeg_cannot_be_recovered(tmp_path):
    write_pairs(tmp_path, lambda x: np.roll(x * 3, 3, (0, 1)), mask="masks/{}.jpg")
    with pytest.raises(DataError, match=r"run into each other.*PNG"):
        read(tmp_path)


def test_strays_and_damage_are_named(tmp_path):
    write_pairs(tmp_path)
    save(tmp_path / "images/4.png", sets.photo())
    save(tmp_path / "masks/5.png", labels())
    (tmp_path / "masks/2.png").write_bytes((tmp_path / "masks/2.png").read_bytes()[:60])
    assert problems(read(tmp_path)) == [
        ("MISSING_IMAGE", "masks/5.png"),
        ("UNLABELLED", "images/4.png"),
        ("UNREADABLE", "masks/2.png"),
    ]


def test_what_cannot_be_decided_is_refused(tmp_path):
    write_pairs(tmp_path, classes=2)
    with pytest.raises(DataError, match=r"values 1, as in masks/0\.png.*does not name"):
        read(tmp_path, classes="0=soil,2=weed")
    with pytest.raises(DataError, match="have 1 class"):
        read(tmp_path, ignore="0")
    save(tmp_path / "masks/3.png", labels(3, 2) * 255)
    with pytest.raises(DataError, match=r"mark with 1, such as masks/0\.png.*255.*masks/3\.png"):
        read(tmp_path)


def test_a_value_that_appears_later_stops_the_run(tmp_path):
    dataset = read(write_pairs(tmp_path))
    save(tmp_path / "masks/0.png", labels(0, 4))
    with pytest.raises(DataError, match=r"0\.png has the values 3, which belong to no class"):
        as_trained(dataset)


@given(st.sets(st.integers(0, 254), min_size=2, max_size=24).map(sorted))
def test_any_values_become_labels_in_their_order(tmp_path, values):
    dataset = read(write_pairs(tmp_path, valued(*values), len(values)))
    assert dataset.classes == [str(value) for value in values]
    np.testing.assert_array_equal(as_trained(dataset), clean(len(values)))
