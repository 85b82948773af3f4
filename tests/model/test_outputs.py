"""`predict` replaces only its own earlier results, and annotates videos."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO

import mmswin
from mmswin.errors import DataError
from tests.data import sets
from tests.model import runs
from tests.model.runs import assert_same, scene


def write(*names):
    for seed, name in enumerate(names):
        sets.save(Path(name), scene(seed)[0])


def names_in(folder):
    return sorted(str(file.relative_to(folder)) for file in Path(folder).rglob("*.*"))


def test_the_users_files_survive_a_run_into_their_folder(run, cli):
    write("set/a.png", "set/a.labels.png", "set/b.png")
    for name in ("b.pred.json", "results.coco.json"):
        Path("set", name).write_text('{"mine": 1}')
    before = sets.contents(Path("set"))
    assert "[2/2] set/b-2.pred.png" in cli("predict", run.folder, "set", "--out", "set")
    assert before.items() <= (first := sets.contents(Path("set"))).items()
    cli("predict", run.folder, "set", "--out", "set")
    assert sets.contents(Path("set")) == first


def test_a_result_that_was_edited_or_is_another_images_is_kept(segmentor, detector):
    write("one/a.png", "two/a.png", "one/x/a.png", "one/a.bmp")
    save = segmentor.model.save_predictions
    assert save(["one", "one/a.png"], "out").files == [
        Path("out", f"{name}.pred.png") for name in ("a", "a-2", "x/a")
    ]
    assert save("two", "out").files == [Path("out/a-3.pred.png")]
    sets.save(Path("out/a-3.labels.png"), scene(0)[1])  # corrected in a paint program
    assert save("two", "out").files == [Path("out/a-4.pred.png")]
    labels = Path("out/a-4.labels.png").read_bytes()
    assert detector.model.save_predictions("two", "out").files == [Path("out/a-4.pred.png")]
    assert Path("out/a-4.labels.png").read_bytes() == labels
    assert save("two", "out").files == [Path("out/a-4.pred.png")]


def coco_results(prefix=""):
    index = COCO(f"out/{prefix}results.ids.json")
    found = {image["file_name"]: [] for image in index.imgs.values()}
    for one in index.loadRes(f"out/{prefix}results.coco.json").anns.values():
        found[index.imgs[one["image_id"]]["file_name"]].append(one["bbox"])
    return found


def test_coco_results_gather_over_runs(detector):
    write("a.png", "b.png", "c.png")
    save = detector.model.save_predictions
    save(["a.png", "b.png"], "out")
    first = coco_results()
    save(["c.png", "b.png"], "out")
    both = coco_results()
    assert first.items() < both.items()
    assert [len(boxes) for boxes in both.values()] == [6, 6, 6]

    ids = {"images": [{"id": 1, "file_name": "c.png"}], "categories": [{"id": 1, "name": "red"}]}
    Path("ids.json").write_text(json.dumps(ids))  # but 1 is a.png already
    assert (
        save("c.png", "out", annotations="ids.json").coco_results.name == "run2.results.coco.json"
    )
    assert coco_results() == both
    assert coco_results("run2.") == {"c.png": both["c.png"]}


def test_the_same_relative_path_from_another_folder_is_another_image(detector, monkeypatch):
    write("one/a.png", "two/a.png")
    for folder in ("one", "../two", "../one"):
        monkeypatch.chdir(folder)
        detector.model.save_predictions("a.png", "../out")
    assert [name for name in names_in("../out") if "png" in name] == ["a-2.pred.png", "a.pred.png"]
    assert len(json.loads(Path("../out/results.coco.json").read_text())) == 12


def test_category_ids_are_the_training_datas_wherever_that_is():
    data = runs.write_boxes(Path("data"), range(3))
    coco = json.loads((data / "annotations.json").read_text())
    for entry in coco["categories"] + coco["annotations"]:
        entry["id" if "name" in entry else "category_id"] *= 7
    (data / "annotations.json").write_text(json.dumps(coco))
    shutil.move(mmswin.train(runs.DETECTOR, data, steps=1, **runs.SMALL).checkpoint, "a.pth")
    shutil.rmtree("work_dirs")
    mmswin.load("a.pth").save_predictions(data / "images/0.png", "out")
    assert list(COCO("out/results.ids.json").cats) == [7, 14]


def write_video(file, count):
    """Without loss, so that each frame is known."""
    frames = [scene(seed, (48, 80))[0] for seed in range(count)]
    writer = cv2.VideoWriter("draft.avi", cv2.VideoWriter.fourcc(*"FFV1"), 10, (80, 48))
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()
    shutil.move("draft.avi", file)
    return frames


def test_a_video_gives_an_annotated_one_and_a_line_for_each_frame(run, cli):
    frames = write_video("my clip é.avi", 4)
    expected = [run.model.predict(frame, 0) for frame in frames]
    for result, other in zip(run.model.stream("my clip é.avi", 0), expected, strict=True):
        assert_same(result, other)
    for _ in range(2):
        assert "4 frames" in cli("predict", run.folder, ".", "--score-thr", "0")
    assert names_in("predictions") == [f"my clip é.pred.{end}" for end in ("json", "jsonl", "mp4")]
    lines = Path("predictions/my clip é.pred.jsonl").read_text().splitlines()
    video = cv2.VideoCapture("predictions/my clip é.pred.mp4")
    assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)) == (4, 10)
    for frame, (line, result) in enumerate(zip(lines, expected, strict=True)):
        place = {"image": "my clip é.avi", "frame": frame, "time": frame / 10}
        assert json.loads(line) == result.as_dict() | place
        picture = np.array(result.plot(), float)
        assert np.abs(video.read()[1][..., ::-1] - picture).mean() < 8


def test_a_damaged_video_is_reported_and_its_good_frames_kept(segmentor, cli):
    write_video("cut.avi", 20)
    os.truncate("cut.avi", os.path.getsize("cut.avi") // 2)
    Path("text.mp4").write_text("no video")
    with pytest.raises(DataError, match="of its 20 frames decode"):
        list(segmentor.model.stream("cut.avi"))
    output = cli("predict", segmentor.folder, "cut.avi", "text.mp4", fails=True)
    assert "text.mp4: it is damaged" in output
    assert names_in("predictions") == [f"cut.pred.{end}" for end in ("json", "jsonl", "mp4")]
    assert 5 < len(Path("predictions/cut.pred.jsonl").read_text().splitlines()) < 15
