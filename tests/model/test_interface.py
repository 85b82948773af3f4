"""`mmswin.train`, `mmswin.load`, and what a model and its results offer."""

import io
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mmengine.hooks import Hook
from mmengine.registry import DefaultScope
from PIL import Image

import mmswin
from mmswin.errors import ArgumentError, DataError, MMSwinError
from mmswin.inference.predictor import Predictor
from mmswin.runs import evaluation
from tests.data import sets
from tests.helpers import run_python
from tests.model import runs
from tests.model.runs import assert_same, scene


def test_training_gives_a_model_that_has_learned(segmentor):
    model, (image, labels, _) = segmentor.model, scene(100)
    assert (model.task, model.classes) == ("segmentation", runs.CLASSES)
    assert model.metrics["mIoU"] > 70
    assert mmswin.load(segmentor.folder).metrics == model.metrics
    assert model.test(segmentor.data) == model.metrics
    result = model.predict(image)
    assert (result.label_map == labels).mean() > 0.85
    assert (result.boxes, result.scores, result.labels, result.masks) == (None,) * 4


def test_a_detectors_result_is_arrays_in_the_images_pixels(detector):
    result = detector.model.predict(scene(100, (150, 230))[0], score_thr=0)
    assert result.classes == ("red", "blue")
    assert (result.boxes.shape, result.masks.shape, result.label_map) == (
        (6, 4),
        (6, 150, 230),
        None,
    )
    assert (np.diff(result.scores) <= 0).all()
    assert (result.boxes <= np.array([230, 150, 230, 150]) + 1e-3).all()
    nothing = detector.model.predict(scene(100)[0], score_thr=1)
    assert (nothing.boxes.shape, nothing.masks.shape) == ((0, 4), (0, 64, 64))


def test_a_result_is_drawn_saved_shown_and_pickled(run):
    result = run.model.predict(scene(100)[0], score_thr=0)
    picture = result.plot()
    assert result.save("out") == Path("out/image.pred.png")
    assert result.save("out") == Path("out/image-2.pred.png")  # nothing says that it is the same
    for copy in ("out/image.pred.png", io.BytesIO(result._repr_png_())):
        assert (np.array(Image.open(copy)) == picture).all()
    assert result.as_dict().items() <= json.loads(Path("out/image.pred.json").read_text()).items()
    assert_same(pickle.loads(pickle.dumps(result)), result)


def test_a_checkpoint_alone_is_the_whole_model(run, cli):
    shutil.copy(run.model.checkpoint, "alone.pth")
    image = scene(100, (70, 90))[0]
    sets.save(Path("a.png"), image)
    model = mmswin.load("alone.pth")
    assert (model.classes, model.metrics) == (run.model.classes, {})
    assert_same(model.predict(image, 0), run.model.predict(image, 0))
    assert "predictions/a.pred.png" in cli("predict", "alone.pth", "a.png")
    assert "Test: " in cli("test", "alone.pth", "--data", run.data)


class Predictions(Hook):
    def __init__(self):
        self.samples = []

    def after_test_iter(self, runner, batch_idx, data_batch, outputs):
        self.samples += outputs


def as_tested(run, image, monkeypatch, folder, **flags):
    """The toolbox's own sample for an image, as `test` scores it."""
    if run.model.task == "classification":
        sets.save(folder / "red_left/a.png", image)
        sets.save(folder / "red_right/b.png", image)
    elif run.model.task == "detection":
        coco = json.loads((runs.write_boxes(folder, [0]) / "annotations.json").read_text())
        coco["images"][0].update(height=image.shape[0], width=image.shape[1])
        (folder / "annotations.json").write_text(json.dumps(coco))
        sets.save(folder / "images/0.png", image)
    else:
        runs.write_masks(folder, [0], code=lambda _: scene(0, image.shape[:2])[1])
        sets.save(folder / "images/0.png", image)
    seen, run_test = Predictions(), evaluation._run
    with monkeypatch.context() as patch:
        patch.setattr(evaluation, "_run", lambda cfg, hooks: run_test(cfg, [*hooks, seen]))
        run.model.test(folder, **flags)
    return seen.samples[0]


def assert_as_tested(result, sample):
    if result.label_map is not None:
        assert (result.label_map == sample.pred_sem_seg.data[0].numpy()).all()
    elif result.boxes is None:
        assert result.scores == pytest.approx(sample.pred_score[result.labels].numpy(), abs=1e-6)
    else:
        names = {"boxes": "bboxes", "scores": "scores", "labels": "labels", "masks": "masks"}
        expected = {ours: sample.pred_instances[name].numpy() for ours, name in names.items()}
        np.testing.assert_equal(runs.arrays(result), expected)


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(100, 999), size=st.tuples(st.integers(33, 400), st.integers(33, 400)))
def test_every_way_of_asking_gives_the_same_result(
    run, cli, monkeypatch, tmp_path_factory, seed, size
):
    folder, image = tmp_path_factory.mktemp("ways"), scene(seed, size)[0]
    sets.save(file := folder / "a.png", image)
    result = run.model.predict(image, 0)
    turned = Image.fromarray(np.rot90(image))
    turned.save(folder / "turned.png", exif=sets.exif(6))
    opaque = np.dstack([image, np.full(size, 255, np.uint8)])
    forms = [file, str(file), Image.open(file), Image.open(folder / "turned.png"), opaque]
    for other in run.model.stream([*forms, np.asfortranarray(image)], 0):
        assert_same(other, result)
    cli("predict", run.folder, file, "--out", folder, "--score-thr", "0")
    record = json.loads((folder / "a.pred.json").read_text())
    assert {**result.as_dict(), "image": str(file)}.items() <= record.items()
    if result.label_map is not None:
        assert (np.array(Image.open(folder / "a.labels.png")) == result.label_map).all()
    assert_as_tested(result, as_tested(run, image, monkeypatch, folder / "set"))


def test_tta_is_that_of_test(run, monkeypatch, tmp_path):
    image = scene(100, (70, 90))[0]
    result = run.model.predict(image, 0, tta=True)
    assert_as_tested(result, as_tested(run, image, monkeypatch, tmp_path / "set", tta=True))
    with pytest.raises(AssertionError):
        assert_same(result, run.model.predict(image, 0))


def test_logits_that_would_not_fit_are_enlarged_to_the_same_labels(segmentor, monkeypatch):
    image = scene(100, (301, 420))[0]
    whole = segmentor.model.predict(image)
    monkeypatch.setattr("mmswin.inference.predictor._LOGITS", 0)
    assert_same(segmentor.model.predict(image), whole)


def test_equal_sizes_share_a_batch_and_nothing_else_does(run, monkeypatch):
    sizes = [(64, 64)] * 4 + [(40, 90), (90, 40), (90, 40)]
    images = [scene(seed, size)[0] for seed, size in enumerate(sizes)]
    alone = [run.model.predict(image, 0) for image in images]
    batches, run_batch = [], Predictor.run
    monkeypatch.setattr(Predictor, "_batch_size", lambda *_: 3)  # as on a GPU
    monkeypatch.setattr(
        Predictor, "run", lambda self, b: batches.append(len(b)) or run_batch(self, b)
    )
    for one, other in zip(run.model.stream(images, 0), alone, strict=True):
        for name, value in runs.arrays(one).items():
            assert np.isclose(value, getattr(other, name), atol=1e-3).mean() > 0.999
    assert batches == ([3, 3, 1] if run.model.task == "classification" else [3, 1, 1, 2])


def test_amp_changes_little(segmentor):
    image, seen = scene(100)[0], []
    layer = segmentor.model.module.decode_head.conv_seg
    with layer.register_forward_hook(lambda _, inputs, output: seen.append(output.dtype)):
        half, full = (segmentor.model.predict(image, amp=amp) for amp in ("bfloat16", None))
    assert seen == [torch.bfloat16, torch.float32]
    assert (half.label_map == full.label_map).mean() > 0.98


def test_a_stream_is_lazy_and_can_skip_a_bad_file(segmentor, capsys):
    Path("bad.png").write_text("no image")
    asked = []
    results = segmentor.model.stream(asked.append(n) or scene(n)[0] for n in range(10**6))
    next(results)
    assert asked == [0]
    sources = ["bad.png", "gone.png", scene(0)[0]]
    with pytest.raises(DataError, match=r"bad\.png: it is no image"):
        list(segmentor.model.stream(sources))
    assert len(list(segmentor.model.stream(sources, skip_bad=True))) == 1
    assert "bad.png" in capsys.readouterr().err


def test_models_work_side_by_side_and_leave_the_scope_alone(segmentor, detector, classifier):
    image, trained = scene(100)[0], (detector, segmentor, classifier)
    with DefaultScope.overwrite_default_scope("mine"):
        models = [mmswin.load(each.folder) for each in trained]
        streams = [model.stream([image] * 2, 0) for model in models]
        models[1].test(segmentor.data)
        for results in zip(*streams, strict=True):
            for result, each in zip(results, trained, strict=True):
                assert_same(result, each.model.predict(image, 0))
        assert DefaultScope.get_current_instance().scope_name == "mine"


def test_the_toolboxes_own_calls_work_side_by_side():
    from mmdet.apis import inference_detector, init_detector
    from mmseg.apis import inference_model, init_model

    from mmswin.runs.catalog import find_config

    image = scene(0)[0]
    with DefaultScope.overwrite_default_scope("mmengine"):
        detector = init_detector(str(find_config(runs.DETECTOR)), device="cpu")
        alone = inference_detector(detector, image).pred_instances
        segmentor = init_model(str(find_config(runs.SEGMENTOR)), device="cpu")
        assert torch.equal(inference_detector(detector, image).pred_instances.bboxes, alone.bboxes)
        init_detector(str(find_config(runs.DETECTOR)), device="cpu")
        assert inference_model(segmentor, image).pred_sem_seg.shape == (64, 64)


def changed(model, **cfg_options):
    return mmswin.load(model.checkpoint, cfg_options=cfg_options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, d: m.predict(scene(0)[0], tile=8), "Change tile or tile_scale"),
        (lambda m, d: m.predict(scene(0)[0], 30), "score_thr must be from 0 to 1"),
        (lambda m, d: m.predict(scene(0)[0], tiles=8), "no keyword 'tiles'. Did you mean 'tile'"),
        (lambda m, d: m.predict(np.zeros((3, 64, 64))), r"shape \[height, width, bands\]"),
        (lambda m, d: m.predict(torch.zeros(64, 64, 3)), "got a Tensor"),
        (lambda m, d: m.predict(scene(0)[0]).save(d / "classes.txt"), "Cannot use"),
        (lambda m, d: m.attention(scene(0)[0], "3,4"), "at takes two whole numbers"),
        (lambda m, d: mmswin.load(m.checkpoint, cfg_options=["a=b"]), "cfg_options takes a dict"),
        (lambda m, d: mmswin.train(runs.DETECTOR, boxes_only=False), "boxes_only=False applies"),
        (lambda m, d: m.predict(d), r"Use stream\(\)"),
        (lambda m, d: list(m.stream([np.zeros((64, 64, 5))])), "Name 3 bands with bands"),
        (lambda m, d: m.save_predictions("."), "The folder . has no"),
        (lambda m, d: changed(m, tta_model=None).test(tta=True), "tta needs tta_model"),
        (lambda m, d: changed(m, **{"model.test_cfg": None}).test(slide=True), "slide needs a"),
        (lambda m, d: m.test(split="all"), "split applies to data=DIR"),
        (lambda m, d: m.test(d, split="validation"), "not one of 'train', 'val'"),
        (lambda m, d: m.export(size=64, end_to_end=True), "end_to_end goes with neither size"),
        (lambda m, d: mmswin.train(runs.SEGMENTOR, d, step=5), "Did you mean 'steps'"),
        (lambda m, d: mmswin.train(runs.SEGMENTOR, zoom=5), "zoom applies to data=DIR"),
        (lambda m, d: mmswin.train(runs.SEGMENTOR, d, work_dir=d.parent / "run"), "overwrite"),
        (lambda m, d: mmswin.load(m.checkpoint, device="gpu"), "Try device='cpu'"),
    ],
)
def test_errors_name_keywords(segmentor, call, message):
    with pytest.raises(MMSwinError, match=message) as raised:
        call(segmentor.model, segmentor.data)
    assert "--" not in str(raised.value)


def test_the_command_still_names_flags(segmentor, cli):
    with pytest.raises(ArgumentError, match="Change tile"):
        segmentor.model.predict(scene(0)[0], tile=8)
    image = segmentor.data / "images/0.png"
    assert "Change --tile" in cli("predict", segmentor.folder, image, "--tile", "8", fails=True)


def test_a_bare_import_is_enough(segmentor):
    code = f"""
import mmswin, numpy
assert mmswin.export.paste_masks(numpy.ones((1, 2, 2)), numpy.array([[0, 0, 4, 4]]), (4, 4)).any()
print(mmswin.load({str(segmentor.folder)!r}).predict(numpy.zeros((9, 9), "uint8")).label_map.shape)
"""
    assert "(9, 9)" in str(run_python(code, start_up_hook=False))
