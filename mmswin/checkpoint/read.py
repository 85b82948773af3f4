"""From a path, URL or Hub id to the checkpoint's content."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from mmswin.checkpoint import folders, schemes
from mmswin.checkpoint.download import UnavailableError, download
from mmswin.checkpoint.files import read_file, read_json
from mmswin.checkpoint.unpickling import skipped_in
from mmswin.errors import ArgumentError, CheckpointError, did_you_mean

Source = str | os.PathLike[str]

UNNAMED = "The state dict"
SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".safetensors")
_SCHEME = re.compile(r"[\w.+:-]{2,}://")
_OWN_SCHEMES = ("http://", "https://", *schemes.ZOOS, *folders.HUB_PREFIXES)
# Where training scripts keep the weights, beside the optimiser and moving averages.
_CONTAINERS = ("state_dict", "model", "module", "model_state_dict", "model_state", "net")


@dataclass(frozen=True)
class Checkpoint:
    name: str  # how messages refer to it
    content: Mapping[str, Any]
    config: Mapping[str, Any] = field(default_factory=dict)  # a model folder's config.json
    meta: Mapping[str, Any] = field(default_factory=dict)  # mmengine's
    files: tuple[Path, ...] = ()  # those that hold the weights
    parts: tuple[Path, ...] = ()  # every path at which a write would change the checkpoint

    @property
    def model_name(self) -> str:
        """The file's name, or its folder's or repository's where every model's file has that."""
        path = Path(self.name)
        return (path.parent if path.name in folders.WEIGHTS else path).name.lower()

    def model_tensors(self) -> dict[str, Tensor]:
        """The model's weights, without the training state around them."""
        for container in _CONTAINERS:
            if tensors := flatten(self.content.get(container)):
                return tensors
        return flatten(self.content)

    def normalisation(self) -> dict[str, Any] | None:
        """A data preprocessor's settings for 8-bit images, if the source is timm's and says so."""
        stated = self.config.get("pretrained_cfg") or {}
        if not all(len(stated.get(key) or ()) == 3 for key in ("mean", "std")):
            return None
        scaled = {key: [round(255 * value, 4) for value in stated[key]] for key in ("mean", "std")}
        return scaled | {"bgr_to_rgb": True}


def flatten(value: Any, prefix: str = "", depth: int = 4) -> dict[str, Tensor]:
    """Every tensor in nested mappings, under its dotted path."""
    tensors = {}
    for key, item in value.items() if isinstance(value, Mapping) and depth else ():
        if isinstance(item, Tensor):
            tensors[f"{prefix}{key}"] = item
        else:
            tensors.update(flatten(item, f"{prefix}{key}.", depth - 1))
    return tensors


def read_checkpoint(source: Source, map_location: Any = "cpu") -> Checkpoint:
    """Read a file, a model folder, a URL or a Hub repository, and run no code that it holds.

    Any other scheme is fetched by the loader that mmengine has for it.
    """
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise ArgumentError(f"A checkpoint is named by a path, URL or Hub id; got {source!r}.")
    name = os.fspath(source)
    is_foreign = _SCHEME.match(name) and not name.startswith(_OWN_SCHEMES)
    if is_foreign and (load := schemes.loader_for(name)):
        fetched = _require_dict(schemes.load_safely(load, name, map_location), name)
        return Checkpoint(name, fetched, meta=_meta(fetched))
    weights, config, others = _locate(name, may_be_hub_id=isinstance(source, str))
    content: dict[str, Any] = {}
    for file in weights:
        label = name if file == Path(name) else f"{name} ({file})"
        try:
            part = read_file(file, label, map_location)
        except CheckpointError as error:
            if os.path.exists(os.path.expanduser(name)):
                raise
            raise CheckpointError(f"{error} Delete the cached copy first.") from error
        part = _require_dict(part, label)
        content = {**content, **part} if content else part
    parts = (*weights, *others, *([config] if config else []))
    settings = read_json(config) if config else {}
    return Checkpoint(name, content, settings, _meta(content), tuple(weights), parts)


def _require_dict(content: Any, name: str) -> dict[str, Any]:
    if not isinstance(content, dict):
        kind = next(iter(sorted(skipped_in(content))), type(content).__name__)
        raise CheckpointError(
            f"{name} holds a pickled {kind}, not a dict of tensors, and code is never loaded. "
            "Save the model's state_dict() instead."
        )
    return content


def _meta(content: Mapping[str, Any]) -> Mapping[str, Any]:
    return content["meta"] if isinstance(content.get("meta"), dict) else {}


def _locate(name: str, *, may_be_hub_id: bool) -> folders.Files:
    if name.startswith(("http://", "https://")):
        return folders.Files([download(name)])
    if name.startswith(folders.HUB_PREFIXES):
        return folders.on_hub(name)
    if name.startswith(schemes.ZOOS):
        return _locate(schemes.in_zoo(name), may_be_hub_id=False)
    if _SCHEME.match(name):
        raise CheckpointError(
            f"{name} has an unknown scheme. Copy the file and give its path, or use an "
            "http(s):// URL, hf://owner/name or torchvision://name."
        )
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        return folders.in_folder(path)
    if os.path.exists(path):
        return folders.with_config(path)
    if may_be_hub_id and _looks_like_hub_id(name):
        return folders.on_hub(name)
    neighbours = os.listdir(path.parent) if _is_listable(path.parent) else []
    raise UnavailableError(f"{name} does not exist.{did_you_mean(path.name, neighbours)}")


def is_hub_id(name: str) -> bool:
    return name.startswith(folders.HUB_PREFIXES) or _looks_like_hub_id(name)


def _looks_like_hub_id(name: str) -> bool:
    """Whether ``owner/name`` is unlikely to be a mistyped path, which should not reach the Hub."""
    return (
        re.fullmatch(r"\w[\w.-]*/[\w.-]+(@[^/]+)?", name) is not None
        and not name.lower().endswith((*SUFFIXES, ".tar", ".pkl", ".py", ".json"))
        and not os.path.exists(name.partition("/")[0])
    )


def _is_listable(folder: Path) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.R_OK)


def require_checkpoint(checkpoint: str) -> None:
    """Refuse a mistyped file name at once. URLs and repository ids are left to the loader."""
    path = Path(checkpoint).expanduser()
    is_file_name = path.suffix in SUFFIXES
    if is_file_name and "://" not in checkpoint and not path.exists():
        beside = sorted(file.name for file in path.parent.glob("*.pth"))
        hint = f"That folder has {', '.join(beside[-5:])}." if beside else "Check the path."
        raise ArgumentError(f"The checkpoint {checkpoint} does not exist. {hint}")
