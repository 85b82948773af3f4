"""Recording in each checkpoint which images it was trained on, and how they were read."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from mmengine import dist
from mmengine.hooks import Hook
from mmengine.registry import TRANSFORMS

from mmswin.config import parts, readers
from mmswin.config.adaptation.trained_on import listed_files
from mmswin.data import training_images
from mmswin.data.images import Header
from mmswin.data.training_images import TrainingImages
from mmswin.errors import DataError

_COMPARED_PIXELS = 2**24


class TrainingImagesHook(Hook):
    """A run that resumes, or fine-tunes, has also been trained on its first checkpoint's images."""

    def __init__(self) -> None:
        self._earlier = TrainingImages()
        self._meta: dict[str, Any] = {}

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self._earlier = TrainingImages.from_meta(checkpoint.get("meta") or {}) or self._earlier

    def before_train(self, runner: Any) -> None:
        dataset = runner.train_dataloader.dataset
        # A generated list also has the images without objects, which the data set leaves out.
        files = listed_files(runner.cfg) or image_files(dataset, training_images.MOST_FILES)
        headers = training_images.sampled_headers(files)
        size = training_images.typical_size(headers.values())
        decode = training_images.is_quick_to_decode(len(files), size)
        digests: set[str] = set()
        if len(files) <= training_images.MOST_FILES:
            share = training_images.digests_of(files[runner.rank :: runner.world_size], decode)
            digests = set(chain(*dist.all_gather_object(list(chain(*share.values())))))
        self._meta = TrainingImages(
            typical_size=size,
            count=len(files),
            digests=self._earlier.digests | digests,
            has_pixel_digests=decode or self._earlier.has_pixel_digests,
            keeps_config_reader=_reads_otherwise(runner.cfg, headers),
            category_ids=tuple(getattr(next(_leaves(dataset)), "cat_ids", None) or ()),
        ).as_meta()

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["meta"][training_images.KEY] = self._meta


def image_files(dataset: Any, most: int) -> Sequence[str]:
    """A data set's files. Of more than ``most``, only so many and one."""
    files: dict[str, None] = {}
    for file in _paths(dataset):
        files[file] = None
        if len(files) > most:
            break
    return list(files)


def _paths(dataset: Any) -> Iterator[str]:
    for each in _leaves(dataset):
        for index in range(len(each)) if hasattr(each, "get_data_info") else ():
            if isinstance(path := each.get_data_info(index).get("img_path"), str):
                yield path


def _leaves(dataset: Any) -> Iterator[Any]:
    """The data sets inside wrappers such as RepeatDataset."""
    if inner := getattr(dataset, "datasets", None) or vars(dataset).get("dataset"):
        for each in inner if isinstance(inner, list) else [inner]:
            yield from _leaves(each)
    else:
        yield dataset


def _reads_otherwise(cfg: Any, headers: dict[str, Header]) -> bool:
    """Tried on one file of each kind."""
    dataset = (
        parts.innermost_dataset(cfg.train_dataloader) if "dataset" in cfg.train_dataloader else {}
    )
    first = next(iter(dataset.get("pipeline") or [{}]))
    if not isinstance(first, dict) or (ours := readers.own_form(first)) in (None, first):
        return False
    kinds = {
        header[2:]: file
        for file, header in headers.items()
        if header.width * header.height <= _COMPARED_PIXELS
    }
    for file in kinds.values():
        try:
            one, other = (TRANSFORMS.build(step)({"img_path": file}) for step in (ours, first))
        except DataError:  # such as a fourth band, which OpenCV drops
            return True
        except Exception:  # the config's reader fails, and the run will say so
            continue
        one, other = (each["img"].astype(np.float32) for each in (one, other))
        # JPEG decoders may round differently.
        if one.shape != other.shape or np.abs(one - other).mean() > 1:
            return True
    return False
