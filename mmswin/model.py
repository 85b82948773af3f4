"""The front door: train or load a model, then predict, test and export with it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import DefaultScope

from mmswin import compat
from mmswin.checkpoint.read import Source
from mmswin.config.adaptation.options import AdaptOptions, Split
from mmswin.config.overrides import as_options
from mmswin.data.options import ReadOptions, data_folder
from mmswin.errors import (
    ArgumentError,
    DataError,
    UnknownArgumentError,
    did_you_mean,
    naming_keywords,
    require_choice,
)
from mmswin.export.job import Exported
from mmswin.inference import exporting, saving, writing
from mmswin.inference.options import PredictOptions
from mmswin.inference.predictor import Predictor
from mmswin.inference.result import Result
from mmswin.inference.sources import AnyImage, Input, inputs_in, one_image
from mmswin.inference.streaming import Stream
from mmswin.runs import evaluation, planning, work_folder
from mmswin.runs.hooks.curves import metrics_at
from mmswin.runs.trained import TrainedModel, load_trained
from mmswin.wording import first_line, warn

T = TypeVar("T")
PathLike = str | os.PathLike[str]


def load(
    source: Source,
    config: Source | Config | None = None,
    device: str | torch.device | None = None,
    *,
    cfg_options: Mapping[str, Any] | None = None,
) -> "Model":
    """A trained detector, segmentor or classifier. No code in ``source`` is run.

    Args:
        source: A work folder (its best checkpoint, else its last), a checkpoint, a shipped
            config's name (the authors' weights), or an ImageNet Swin's file, folder or Hub id.
        config: A config's file or name, for a checkpoint that does not describe its model.
        device: Such as ``'cpu'`` or ``'cuda:1'``. Default: a GPU if there is one.
        cfg_options: Settings to change, such as ``{'model.test_cfg.rcnn.max_per_img': 300}``.
    """
    with _as_library():
        target = None if device is None else _usable_device(device)
        return Model(load_trained(source, config, cfg_options), target)


def train(
    config: PathLike | None = None,
    data: PathLike | None = None,
    *,
    work_dir: PathLike | None = None,
    resume: PathLike | bool | None = None,
    overwrite: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    amp: str | bool | None = None,
    accumulate: bool = False,
    scale_lr: bool = False,
    fsdp: bool = False,
    launcher: str = "auto",
    dry_run: bool = False,
    skip_bad: bool = False,
    **options: Any,
) -> Any:
    """``mmswin train``, with its flags as keywords: ``steps=500``, ``classes=['cat', 'dog']``.

    Without a ``config``, the fine-tuning recipe for the data's task is trained.
    Returns the ``Model`` that ``load`` gives for the work folder. It is None after a dry run, if
    no checkpoint was saved, and in all but the first of several processes.
    """
    with _as_library():
        if not isinstance(config, str | os.PathLike | None):
            raise ArgumentError(
                "config is a file or a shipped name. Dump a Config to a file first."
            )
        groups = ReadOptions, AdaptOptions
        folder, reading, adapting = _with_data(data, options, groups, skip_bad=skip_bad or None)
        cfg = planning.plan_and_train(
            None if config is None else os.fspath(config),
            folder,
            reading,
            adapting,
            work_dir=_path(work_dir),
            resume=_choice_or_auto(resume),
            overwrite=overwrite,
            cfg_options=as_options(cfg_options),
            amp=_choice_or_auto(amp),
            accumulate=accumulate,
            scale_lr=scale_lr,
            fsdp=fsdp,
            launcher=launcher,
            dry_run=dry_run,
            skip_bad=skip_bad,
        )
        checkpoint = work_folder.best_checkpoint(cfg.work_dir) if cfg else None
        if cfg is None or checkpoint is None:
            return None
        trained = load_trained(checkpoint, cfg)
        return Model(trained, metrics=metrics_at(Path(cfg.work_dir), trained.step))


class Model:
    """A trained model, from ``mmswin.load`` or ``mmswin.train``.

    Attributes:
        task: ``'detection'``, ``'segmentation'`` or ``'classification'``.
        classes: The name of each label.
        checkpoint: Where its weights came from.
        metrics: Its validation in training, if it came from a work folder; else empty.
    """

    def __init__(
        self,
        trained: TrainedModel,
        device: torch.device | None = None,
        metrics: dict[str, float] | None = None,
    ) -> None:
        self._trained, self._device = trained, device
        self._predictors: dict[str, Predictor] = {}
        self._is_on_device = False
        self.classes, self.checkpoint = trained.classes, trained.checkpoint.name
        if metrics is None:
            metrics = metrics_at(trained.run.folder, trained.step) if trained.run.folder else {}
        self.metrics = metrics

    @property
    def task(self) -> str:
        return self._trained.task

    @property
    def module(self) -> torch.nn.Module:
        """The toolbox's own model, on its device."""
        if not self._is_on_device:  # not before it is needed, as testing builds its own
            self._trained.module.to(self._device or get_device())
            self._is_on_device = True
        return self._trained.module

    def predict(
        self,
        image: AnyImage,
        score_thr: float = 0.3,
        tile: int | bool | None = None,
        tta: bool | str | None = None,
        **options: Any,
    ) -> Result:
        """For a path, a PIL image or an RGB array. ``PredictOptions`` explains all keywords."""
        with naming_keywords():
            one = one_image(image)
            if one.is_video or (one.origin.path and one.origin.path.is_dir()):
                raise ArgumentError(f"{one.origin} holds several images. Use stream() for it.")
            keywords = {"score_thr": score_thr, "tile": tile, "tta": tta, **options}
            (result,) = self._results([one], keywords, skip_bad=False)
            return result

    def stream(
        self,
        sources: AnyImage | Iterable[AnyImage],
        score_thr: float = 0.3,
        tile: int | bool | None = None,
        tta: bool | str | None = None,
        *,
        skip_bad: bool = False,
        **options: Any,
    ) -> Iterator[Result]:
        """``predict`` for each image of a folder, a video, or any iterable of them or of images.

        An image that cannot be used raises ``DataError``; ``skip_bad`` only names it.
        """
        with naming_keywords():
            keywords = {"score_thr": score_thr, "tile": tile, "tta": tta, **options}
            return _in_python_terms(self._results(inputs_in(sources), keywords, skip_bad))

    def save_predictions(
        self,
        sources: AnyImage | Iterable[AnyImage],
        out: PathLike = saving.DEFAULT_FOLDER,
        *,
        annotations: PathLike | None = None,
        **options: Any,
    ) -> writing.Saved:
        """``mmswin predict``: each result's files, COCO results, and an annotated copy of a video.

        ``annotations`` is a COCO file whose ids the COCO results take.
        """
        with naming_keywords():
            inputs, (chosen,) = writing.list_inputs(sources), _grouped(options, PredictOptions)
            folder = Path(out).expanduser()
            return writing.save_all(
                self._predictor(chosen), inputs, folder, chosen, _path(annotations)
            )

    def attention(
        self, image: AnyImage, at: tuple[int, int], out: PathLike = ".", **options: Any
    ) -> Path:
        """Draw where the pixel (x, y) attends in each stage. Returns the picture's path."""
        from mmswin.explain.attention.writing import write_attention  # which loads matplotlib

        with naming_keywords():
            one, (chosen,) = one_image(image), _grouped(options, PredictOptions)
            if np.shape(at) != (2,) or np.asarray(at).dtype.kind not in "iu":
                raise ArgumentError(f"at takes two whole numbers, such as (120, 80); got {at!r}.")
            if chosen.tta:
                raise ArgumentError("Attention is drawn for one view. Leave out --tta.")
            return write_attention(
                self._predictor(chosen),
                one,
                (int(at[0]), int(at[1])),
                Path(out).expanduser(),
                chosen,
            )

    def test(
        self,
        data: PathLike | None = None,
        *,
        split: str | None = None,
        report: PathLike | None = None,
        work_dir: PathLike | None = None,
        value_range: str | Sequence[float] | None = None,
        slide: bool = False,
        tta: bool | str | None = None,
        amp: str | bool | None = None,
        launcher: str = "auto",
        skip_bad: bool = False,
        **options: Any,
    ) -> dict[str, float]:
        """``mmswin test``, with its flags as keywords: the metrics on ``data``, else the config's.

        Classes are matched by name. Images that the model was trained on are left out, unless
        ``split`` is ``'train'`` or ``'all'``. The folder ``report`` gets a page with a table by
        class, a confusion matrix, precision-recall curves and the worst images, and their figures.
        """
        with _as_library():
            others = {"split": split, "skip_bad": skip_bad or None}
            folder, reading = _with_data(data, options, [ReadOptions], **others)
            if split is not None:
                require_choice("split", split, [each.value for each in Split])
            reports = []
            if report is not None:
                from mmswin.explain.report.hook import ReportHook  # which loads matplotlib

                reports.append(ReportHook(self._trained, Path(report).expanduser(), folder))
            metrics = evaluation.evaluate_trained(
                self._trained,
                folder,
                reading,
                split=split,
                skip_bad=skip_bad,
                work_dir=_path(work_dir),
                value_range=PredictOptions(value_range=value_range)
                .reader_arguments()
                .get("value_range"),
                slide=slide,
                tta=PredictOptions(tta=tta).tta,
                amp=_choice_or_auto(amp),
                launcher=launcher,
                device=self._device,
                watchers=reports,
            )
            for each in reports:
                each.write(metrics)
            return metrics

    def export(
        self,
        path: PathLike | None = None,
        *,
        end_to_end: bool = False,
        score_thr: float | None = None,
        size: int | Sequence[int] | None = None,
        backbone_only: bool = False,
    ) -> Exported:
        """Write an ONNX file, once ONNX Runtime agrees with the model at several sizes.

        Args:
            path: Default: ``model.onnx``, unless another program wrote a file of that name.
            end_to_end: Take one 8-bit RGB image of any size, and answer as ``predict`` does.
                Otherwise the file takes a batch of resized, normalised images.
            score_thr: With ``end_to_end``, a detector's threshold. Default: 0.3.
            size: Fix the input's height and width, for a model that takes no others.
            backbone_only: Write the backbone alone, which gives maps.
        """
        with naming_keywords():
            file = _path(path) or exporting.default_file()
            if not end_to_end:
                if score_thr is not None:
                    raise ArgumentError(
                        "--score-thr applies to --end-to-end. Give both, or neither."
                    )
                return exporting.export(self._trained, file, size, backbone_only)
            if size or backbone_only:
                raise ArgumentError("--end-to-end goes with neither --size nor --backbone-only.")
            threshold = PredictOptions.score_thr if score_thr is None else score_thr
            return exporting.export_whole(self._trained, file, threshold)

    def __repr__(self) -> str:
        name = type(self._trained.module).__name__
        return f"<Model: {name} with {len(self.classes):,} classes, from {self.checkpoint}>"

    def _predictor(self, options: PredictOptions) -> Predictor:
        key = repr((options.tta or False, options.amp, options.reader_arguments()))
        if key not in self._predictors:
            self.module.eval()
            self._predictors[key] = Predictor(self._trained, options)
        return self._predictors[key]

    def _results(
        self, inputs: Iterable[Input], keywords: Mapping[str, Any], skip_bad: bool
    ) -> Iterator[Result]:
        """The keywords are checked at once, and the images as they come."""
        (options,) = _grouped(keywords, PredictOptions)
        return _announced(Stream(self._predictor(options), options).outcomes(inputs), skip_bad)


def _announced(outcomes: Iterable[Result | DataError], skip_bad: bool) -> Iterator[Result]:
    """A note is said once for a row of images that share it."""
    said: tuple[str, ...] = ()
    for outcome in outcomes:
        if isinstance(outcome, DataError):
            if not skip_bad:
                raise outcome
            warn(str(outcome))
            continue
        if outcome.notes and outcome.notes != said:
            writing.say_notes(outcome, err=True)
            said = outcome.notes
        yield outcome


def _in_python_terms(results: Iterator[T]) -> Iterator[T]:
    """``naming_keywords`` around each step, and never around the caller's code between them."""
    while True:
        with naming_keywords():
            result = next(results, None)
        if result is None:
            return
        yield result


@contextmanager
def _as_library() -> Iterator[None]:
    """Repair the toolboxes, and leave mmengine's one default scope as the caller had it."""
    compat.activate()
    with naming_keywords(), DefaultScope.overwrite_default_scope("mmengine"):
        yield


def _grouped(keywords: Mapping[str, Any], *groups: Any) -> list[Any]:
    """Each dataclass of options, from the keywords that are its fields."""
    names = [[field.name for field in fields(group)] for group in groups]
    known = [name for each in names for name in each]
    for name in keywords.keys() - known:
        raise UnknownArgumentError(f"There is no keyword {name!r}.{did_you_mean(name, known)}")
    return [
        group(**{name: keywords[name] for name in own if name in keywords})
        for group, own in zip(groups, names, strict=True)
    ]


def _with_data(
    data: PathLike | None, keywords: Mapping[str, Any], groups: Sequence[Any], **others: Any
) -> list[Any]:
    """The data's folder, then each group of options. ``others`` need data too."""
    _grouped(keywords, *groups)  # a misspelt keyword is the first mistake to name
    given = {**keywords, **others}
    folder = data_folder(data, given)
    return [folder, *_grouped({k: v for k, v in given.items() if k not in others}, *groups)]


def _path(value: PathLike | None) -> Path | None:
    return None if value is None else Path(value).expanduser()


def _choice_or_auto(value: PathLike | bool | None) -> str | None:
    """A flag whose value is optional."""
    return "auto" if value is True else os.fspath(value) if value else None


def _usable_device(name: str | torch.device) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ArgumentError(
            f"--device {name} cannot be used: {first_line(error)} Try --device cpu."
        ) from error
