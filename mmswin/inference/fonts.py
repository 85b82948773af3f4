"""Showing a user's class and file names, whatever characters they have."""

from functools import cache

from matplotlib import font_manager

from mmswin.wording import shown


@cache
def with_font(text: str) -> tuple[str, str]:
    """One line of text and an installed font for it. What no font has is written as escapes."""
    text = shown(text)
    usual = font_manager.findfont("DejaVu Sans")
    # matplotlib's last resort has a placeholder for every character.
    others = sorted(f.fname for f in font_manager.fontManager.ttflist if "Resort" not in f.name)
    for font in (usual, *others):
        if all(_has(font, character) for character in text):
            return text, font
    return "".join(c if _has(usual, c) else _escaped(c) for c in text), usual


def _has(font: str, character: str) -> bool:
    try:
        return font_manager.get_font(font).get_char_index(ord(character)) != 0
    except (OSError, RuntimeError):  # removed since matplotlib listed it
        return False


def _escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()
