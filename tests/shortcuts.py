"""Work that every run repeats and no test looks at. It would be most of a short test's time."""

import copy
import functools
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from mmengine.config import Config
from mmengine.utils.dl_utils import collect_env

_parse = Config._file2dict
_parse_once = functools.cache(_parse)


def _parse_config(filename, *arguments, **keywords):
    """Our configs and the toolboxes' do not change while the tests run. Any other file may."""
    file = Path(filename).resolve()
    if not file.is_relative_to(Path(__file__).parents[1] / "configs") and ".mim" not in file.parts:
        return _parse(filename, *arguments, **keywords)
    return copy.deepcopy(_parse_once(filename, *arguments, **keywords))


def _unformatted(text, **_):
    return text, False


def _empty_plot(*_):
    """tests/runs/test_curves.py draws real ones."""
    return SimpleNamespace(savefig=lambda file, **_: Path(file).touch())


@contextmanager
def taking_shortcuts():
    replacements = {
        "mmengine.config.Config._file2dict": staticmethod(_parse_config),
        "mmengine.config.config.FormatCode": _unformatted,
        "yapf.yapflib.yapf_api.FormatCode": _unformatted,  # OneDL's fork imports it late
        "mmengine.dataset.base_dataset.gc": SimpleNamespace(collect=lambda: 0),
        "mmengine.runner.runner.collect_env": functools.cache(collect_env),
        "mmswin.runs.hooks.curves.plot": _empty_plot,
    }
    with ExitStack() as patches:
        for name, replacement in replacements.items():
            patches.enter_context(mock.patch(name, replacement, create=True))
        yield
