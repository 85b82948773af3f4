"""Fetching a URL once, into torch's cache folder."""

import hashlib
import os
import re
import urllib.request
from http.client import HTTPException
from pathlib import Path
from urllib.parse import unquote, urlsplit

import torch
from filelock import FileLock

from mmswin.checkpoint.files import check_file
from mmswin.errors import CheckpointError
from mmswin.files import replacing

TIMEOUT_SECONDS = 30

# These publishers give every file its own name, so the copy that torch or mmengine keeps under that
# name is the right one. Elsewhere two URLs may well both end in "latest.pth".
_UNIQUELY_NAMED = (
    "https://github.com/SwinTransformer/storage/releases/",
    "https://download.openmmlab.com/",
    "https://download.pytorch.org/",
)
# A name made of these words and of numbers says nothing about which model it holds.
_GENERIC_WORDS = {
    *("", "adapter", "backbone", "best", "bin", "checkpoint", "ckpt", "dict", "diffusion"),
    *("download", "ema", "encoder", "epoch", "file", "final", "fp", "iter", "last", "latest"),
    *("model", "net", "of", "params", "pretrain", "pretrained", "pt", "pth", "pytorch"),
    *("safetensors", "state", "step", "tar", "uc", "v", "weight", "weights"),
}


class UnavailableError(CheckpointError, FileNotFoundError):
    """A checkpoint that is not there, or cannot be fetched."""


def cache_path(url: str) -> Path:
    name = re.sub(r"[^\w.+-]", "_", unquote(urlsplit(url).path).rpartition("/")[2])[-200:]
    if not url.startswith(_UNIQUELY_NAMED):
        name = f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-{name}"
    return Path(torch.hub.get_dir(), "checkpoints", name)


def download(url: str) -> Path:
    """The cached copy of ``url``. Of several processes, one downloads and the others wait.

    A file under the URL's bare name, where torch and mmengine keep it, counts as that copy, unless
    the name is so generic that it may be another URL's.
    """
    try:
        target = cache_path(url)
    except ValueError as error:
        raise UnavailableError(f"{url} is not a valid URL: {error}.") from error
    stock = target.with_name(urlsplit(url).path.rpartition("/")[2].strip(".") or target.name)
    if os.path.isfile(target):
        return target
    if os.path.isfile(stock) and not _is_generic(stock.name):
        return stock
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.is_file():
                _download_to(url, target)
    except (CheckpointError, OSError, HTTPException, ValueError) as error:
        is_worded = isinstance(error, CheckpointError)
        problem = str(error) if is_worded else f"Could not download {url}: {error}."
        raise UnavailableError(
            f"{problem} Fetch the file another way, and give its path or put it at {target}."
        ) from error
    return target


def _is_generic(name: str) -> bool:
    words = re.split(r"[^a-z]+", name.lower())
    return words[0] == "best" or _GENERIC_WORDS.issuperset(words)  # best_METRIC_epoch_12.pth


def _download_to(url: str, target: Path) -> None:
    """Not torch.hub's, which has no timeout and keeps a file that was cut short."""
    from rich import progress
    from rich.console import Console

    request = urllib.request.Request(url, headers={"User-Agent": "mmswin"})
    console = Console(stderr=True)
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    console.print(f"Downloading {url} to {target}", markup=False, highlight=False, soft_wrap=True)
    with replacing(target) as partial:
        with (
            urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response,
            partial.open("wb") as file,
            progress.Progress(*columns, console=console) as bar,
        ):
            expected = int(response.headers.get("Content-Length") or 0)
            task = bar.add_task("", total=expected or None)
            while chunk := response.read(1 << 20):
                bar.advance(task, file.write(chunk))
            if file.tell() < expected:
                raise OSError(f"the connection closed after {file.tell():,} of {expected:,} bytes")
        check_file(partial, url)  # an error page must not stay in the cache
