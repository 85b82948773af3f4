"""The configs that ship with the package."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from mmswin.errors import ArgumentError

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
    shipped = shipped_configs()
    name = path.name.removesuffix(".py")
    # configs/upernet/NAME.py works from any folder; my/copy/NAME.py must not become ours.
    if name in shipped:
        family = shipped[name].parent.name
        if path.parent in (Path(), Path(family), Path("configs", family)):
            return shipped[name]
    nearest = get_close_matches(name, shipped, n=1, cutoff=0.5)
    raise ArgumentError(
        f"The config {str(config)!r} is neither a file nor a shipped name."
        + (f" Did you mean {nearest[0]}?" if nearest else "")
        + " `mmswin list` shows the names."
    )
