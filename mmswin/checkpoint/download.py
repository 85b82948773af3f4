"""Fetching a URL once, into torch's cache folder."""

import hashlib
import re
import urllib.request
from http.client import HTTPException
from pathlib import Path
from urllib.parse import unquote, urlsplit

import torch
from filelock import FileLock

from mmswin.checkpoint.files import check_file
from mmswin.errors import CheckpointError

TIMEOUT_SECONDS = 30

# These publishers give every file its own name, so the copy that torch or mmengine keeps under that
# name is the right one. Elsewhere two URLs may well both end in "latest.pth".
_UNIQUELY_NAMED = (
    "https://github.com/SwinTransformer/storage/releases/",
    "https://download.openmmlab.com/",
    "https://download.pytorch.org/",
)


class UnavailableError(CheckpointError, FileNotFoundError):
    """A checkpoint that is not there, or cannot be fetched."""


def cache_path(url: str) -> Path:
    name = re.sub(r"[^\w.+-]", "_", unquote(urlsplit(url).path).rpartition("/")[2])[-200:]
    if not url.startswith(_UNIQUELY_NAMED):
        name = f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-{name}"
    return Path(torch.hub.get_dir(), "checkpoints", name)


def download(url: str) -> Path:
    """The cached copy of ``url``. Of several processes, one downloads and the others wait."""
    try:
        target = cache_path(url)
        if not target.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{target}.lock"):
                if not target.is_file():
                    _download_to(url, target)
    except CheckpointError as error:
        raise UnavailableError(str(error)) from error
    except (OSError, HTTPException, ValueError) as error:
        raise UnavailableError(
            f"Could not download {url}: {error}. Fetch the file another way and give its path."
        ) from error
    return target


def _download_to(url: str, target: Path) -> None:
    from rich import progress
    from rich.console import Console

    partial = target.with_name(f"{target.name}.partial")
    request = urllib.request.Request(url, headers={"User-Agent": "mmswin"})
    console = Console(stderr=True)
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    console.print(f"Downloading {url} to {target}", markup=False, highlight=False, soft_wrap=True)
    try:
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
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
