"""The images that a command line names, and the names of their results."""

from collections.abc import Sequence
from pathlib import Path

from mmswin.data.files import IMAGE_SUFFIXES, folded, list_files
from mmswin.errors import ArgumentError


def find_images(sources: Sequence[Path]) -> dict[Path, Path]:
    """Each named file and each image under a named folder, with the name for its results.

    Sub-folders are kept. Of a/1.jpg, b/1.jpg and a/1.png, each gets a name of its own.
    """
    names: dict[Path, Path] = {}
    copies: dict[str, int] = {}
    for source in sources:
        for image, stem in _images_in(source):
            if image not in names:
                name, key = stem, folded(str(stem))
                while folded(str(name)) in copies:
                    copies[key] += 1
                    name = Path(f"{stem}-{copies[key]}")
                copies[folded(str(name))] = 1
                names[image] = name
    return names


def _images_in(source: Path) -> list[tuple[Path, Path]]:
    if not source.exists():
        raise ArgumentError(f"The image or folder {source} does not exist.")
    if not source.is_dir():
        return [(source, Path(source.stem))]
    inside = [Path(name) for name in list_files(source).images]
    if not inside:
        raise ArgumentError(f"The folder {source} has no {', '.join(IMAGE_SUFFIXES)} file.")
    return [(source / name, name.with_suffix("")) for name in inside]
