"""Model folders as Transformers and timm save them, on disk or on the Hugging Face Hub."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mmswin.checkpoint.download import UnavailableError
from mmswin.checkpoint.files import read_json
from mmswin.errors import CheckpointError

HUB_PREFIXES = ("hf://", "hf-hub:", "hf_hub:")

WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_INDICES = tuple(f"{name}.index.json" for name in WEIGHTS)
_CONFIG = "config.json"
_HUB_ADDRESS = re.compile(r"(?P<id>[\w.-]+/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<file>.+))?")


class Files(NamedTuple):
    """The local files that make up a checkpoint."""

    weights: list[Path]  # several if it is sharded
    config: Path | None = None
    others: tuple[Path, ...] = ()  # an index, and the names that decide what a folder holds


def with_config(file: Path) -> Files:
    """One file, with its config if it is the weights of a model folder."""
    if file.name not in WEIGHTS + _INDICES:
        return Files([file])
    return _collect(_finder(file.parent), str(file.parent), (file.name,))


def in_folder(folder: Path) -> Files:
    if not any((folder / name).is_file() for name in WEIGHTS + _INDICES):
        inside = sorted(file.name for file in folder.glob("*.pth"))
        raise CheckpointError(
            f"{folder} is a folder without {' or '.join(WEIGHTS)}. Name a checkpoint file"
            + (f", such as {folder / inside[-1]}." if inside else ".")
        )
    files = _collect(_finder(folder), str(folder), WEIGHTS + _INDICES)
    return files._replace(others=tuple(folder / name for name in (*WEIGHTS, *_INDICES, _CONFIG)))


def on_hub(source: str) -> Files:
    """Fetch ``[hf://]owner/name[@revision][/file]`` through the Hub's own cache."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import EntryNotFoundError, LocalEntryNotFoundError

    bare = re.sub("^(" + "|".join(HUB_PREFIXES) + ")", "", source)
    if not (address := _HUB_ADDRESS.fullmatch(bare)):
        raise CheckpointError(f"{source} is not of the form hf://owner/name[@revision][/file].")
    unreachable: list[Exception] = []

    def failure(error: Exception) -> UnavailableError:
        cause = " ".join(str(error.__cause__ or error).split())[:200].rstrip(".")
        return UnavailableError(
            f"{source} is not a local path, and could not be fetched from the Hugging Face Hub "
            f"({cause}). Check the name, or download it another way and give its path."
        )

    def fetch(file: str) -> Path | None:
        try:
            return Path(
                hf_hub_download(
                    address["id"],
                    file,
                    revision=address["revision"],
                    local_files_only=bool(unreachable),
                )
            )
        except LocalEntryNotFoundError as error:
            unreachable.append(error)  # the cache may still hold one of the other names
        except EntryNotFoundError:
            pass
        except Exception as error:  # its HTTP client, and so its errors, differ between versions
            raise failure(error) from error
        return None

    try:
        return _collect(
            fetch, source, (address["file"],) if address["file"] else WEIGHTS + _INDICES
        )
    except UnavailableError:
        if unreachable:
            raise failure(unreachable[0]) from unreachable[0]
        raise


def _finder(folder: Path) -> Callable[[str], Path | None]:
    return lambda name: folder / name if (folder / name).is_file() else None


def _collect(fetch: Callable[[str], Path | None], source: str, names: tuple[str, ...]) -> Files:
    def first(*choices: str) -> Path:
        if not (file := next(filter(None, map(fetch, choices)), None)):
            raise UnavailableError(f"{source} has no file named {' or '.join(choices[:2])}.")
        return file

    weights = [found := first(*names)]
    if found.name in _INDICES:
        shards = read_json(found).get("weight_map")
        if not isinstance(shards, dict) or not shards:
            raise CheckpointError(f"{found} lists no shards in its 'weight_map'.")
        weights = [first(name) for name in sorted({Path(str(n)).name for n in shards.values()})]
    return Files(weights, fetch(_CONFIG) if names[0] in WEIGHTS + _INDICES else None, (found,))
