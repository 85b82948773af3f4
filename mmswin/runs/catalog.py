"""The configs that ship with the package."""

import os
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from mmswin.errors import ArgumentError
from mmswin.wording import shown

SUFFIXES = (".py", ".json", ".yaml", ".yml")
_PACKAGE = Path(__file__).parents[1]


def configs_folder() -> Path:
    """The installed package's configs, or the checkout's."""
    installed = _PACKAGE / ".mim" / "configs"
    return (installed if installed.is_dir() else _PACKAGE.parent / "configs").resolve()


def shipped_configs() -> dict[str, Path]:
    """Each shipped config's file, by its name."""
    files = sorted(configs_folder().glob("*/*.py"))
    return {file.stem: file for file in files if file.parent.name != "_base_"}


def describe(config: Path) -> str:
    """The comment on a config's first line."""
    return config.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def search(words: Sequence[str]) -> list[Path]:
    """The shipped configs that have every word in their folder, name or description."""
    texts = {
        file: f"{file.parent.name}/{file.name} {describe(file)}".lower()
        for file in shipped_configs().values()
    }
    found = [file for file, text in texts.items() if all(word.lower() in text for word in words)]
    if not found:
        families = ", ".join(dict.fromkeys(file.parent.name for file in texts))
        raise ArgumentError(
            f"No shipped config has {' and '.join(map(repr, words))} in its folder, name or "
            f"description. The folders are {families}."
        )
    return found


def find_config(config: str | Path) -> Path:
    """The file that a path, or the name of a shipped config, stands for."""
    path = Path(config).expanduser()
    if path.is_file():
        return path
    if shipped := _shipped(path):
        return shipped
    nearest = get_close_matches(path.name.removesuffix(".py"), shipped_configs(), n=1, cutoff=0.5)
    raise ArgumentError(
        f"The config {str(config)!r} is neither a file nor a shipped name."
        + (f" Did you mean {nearest[0]}?" if nearest else "")
        + " `mmswin list` shows the names."
    )


def is_config(name: str | os.PathLike[str]) -> bool:
    """Whether it is meant as a config, and not as a checkpoint or a folder."""
    path = Path(name).expanduser()
    if path.is_dir() or path.name.endswith(".index.json"):  # which lists a checkpoint's shards
        return False
    return path.suffix in SUFFIXES or _shipped(path) is not None


def published_weights(config: str | os.PathLike[str]) -> str:
    """The URL of the authors' file for a shipped config."""
    import yaml

    file = find_config(os.fspath(config))
    if file.resolve() in shipped_configs().values():
        index = yaml.safe_load((configs_folder().parent / "model-index.yml").read_bytes())
        for entry in index["Models"]:
            if entry["Name"] == file.stem and "Weights" in entry:
                return entry["Weights"]
    raise ArgumentError(
        f"{shown(config)} is a config, and no weights are published for it. Name the work folder "
        "or the checkpoint of a run that trained it."
    )


def _shipped(path: Path) -> Path | None:
    """configs/upernet/NAME.py works from any folder; my/copy/NAME.py must not become ours."""
    file = shipped_configs().get(path.name.removesuffix(".py"))
    family = file.parent.name if file else ""
    return file if path.parent in (Path(), Path(family), Path("configs", family)) else None
