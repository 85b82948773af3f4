import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.data import formats, sets


def test_a_clean_set_is_counted_drawn_and_left_as_it_is(cli):
    root = sets.write_coco(Path("pets"))
    before = sets.contents(root)
    output = cli("check-data", root, "--val-fraction", "0")
    assert re.search(r"0 +cat +2 +2\n +1 +dog +2 +2\n", output)
    assert "48x32 pixels" in output
    assert "3 usable images, 0 errors, 0 warnings" in output
    assert sets.contents(root) == before

    # The first cell shows a.png eight times enlarged, from (8, 56): its cat is red, its dog blue.
    sheet = np.array(Image.open("work_dirs/check-data/pets.png"), float)[56:, 8:]
    for (_, (x, y, width, height)), channel in zip(sets.OBJECTS["a"], (0, 2), strict=True):
        colour = sheet[8 * y : 8 * (y + height), 8 * x : 8 * (x + width)].mean((0, 1))
        assert colour[channel] > np.delete(colour, channel).max() + 40


def test_errors_are_named_by_file_and_fail_the_command(cli):
    root = sets.write_coco(Path("pets"))
    (root / "images/b.png").unlink()
    damaged = bytearray((root / "images/c.png").read_bytes())
    damaged[100:900] = bytes(800)  # which only decoding finds
    (root / "images/c.png").write_bytes(damaged)
    output = cli("check-data", root, fails=True)
    assert re.search(r"error: Images are missing.*\n  b\.png: named in annotations\.json", output)
    assert "images/c.png: it is damaged" in output

    report = json.loads(cli("check-data", root, "--json", "--out", "s.png", fails=True))
    assert (report["ok"], report["contact_sheet"]) == (False, "s.png")
    errors = {(p["kind"], p["file"]) for p in report["problems"] if p["severity"] == "error"}
    assert errors == {("missing_image", "b.png"), ("unreadable", "images/c.png")}


def test_json_counts_the_pixels_of_masks_on_deep_images(cli):
    root = sets.write_pairs(Path("cells"), lambda x: x * 255, 2, image="images/{}.tif")
    for file in root.glob("images/*"):
        tifffile.imwrite(file, np.tile(sets.photo(), 2).astype("u2") * 9, planarconfig="contig")
    report = json.loads(cli("check-data", root, "--json"))
    assert report["images"] == {"train": 3, "val": 1}
    assert [(each["value"], each["counts"]["val"]) for each in report["classes"]] == [
        (0, 768),
        (255, 768),
    ]
    assert (report["files"][0]["bands"], report["files"][0]["deep"]) == (6, True)
    assert Path(report["contact_sheet"]).is_file()


def test_names_stay_text(cli):
    names = ["[red]a\nb\x1b[2J", '"{0}" $x$']
    content = sets.coco()
    for category, name in zip(content["categories"], names, strict=True):
        category["name"] = name
    content["images"][1]["file_name"] = "gone\nerror: {x}.png"
    root = sets.write_coco(Path("pets"), content)
    output = cli("check-data", root, fails=True)
    assert all(text in output for text in [r"[red]a\nb\x1b[2J", names[1], r"gone\nerror: {x}.png"])
    report = json.loads(cli("check-data", root, "--json", fails=True))
    assert [each["name"] for each in report["classes"]] == names


def test_a_name_that_the_console_cannot_encode_is_spelled_out(cli, monkeypatch):
    monkeypatch.setattr("sys.stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    cli("check-data", sets.write_folders(Path("pets"), ["犬", "cat"]))
    assert rb"\u72ac" in console.buffer.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere does not exist"),
        ("pets/images", "3 images, and no labels in a known layout"),
        ("pets --out pets/images/a.png", "lies among the data"),
        ("pets --layout masks", "holds COCO JSON, not images with masks"),
        ("pets --annotations other.json", "other.json does not exist inside"),
        ("pets --bands 0", "--bands takes numbers from 1"),
        ("pets --val-fraction 20", "below 1"),
        ("nowhere --json", '"ok": false'),
    ],
)
def test_mistake(cli, arguments, message):
    sets.write_coco(Path("pets"))
    assert message in cli("check-data", *arguments.split(), fails=True)


def test_a_yolo_yaml_stands_for_its_folder(cli):
    root = formats.write_yolo(Path("set"))
    (root / "pets.yaml").write_text("train: images\nnames: [cat, dog]")
    (root / "other.yaml").write_text("train: images\nnames: [ant, bee]")
    report = cli("check-data", "set/pets.yaml")
    assert "cat" in report
    assert "bee" not in report
    dry_run = "cascade-mask-rcnn_swin-micro_fpn_cpu_coco", "--dry-run"
    assert "ant, bee" in cli("train", *dry_run, "--data", "set/other.yaml")
