"""Find fonts for the letters that matplotlib's own font lacks, such as Chinese ones."""

import warnings
from contextlib import suppress
from functools import cache, lru_cache

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text


def _lacking(picture: Artist) -> dict[Text, set[str]]:
    """The texts with letters that their first font does not have, and those letters."""
    absent_by_text = {}
    for text in picture.findobj(Text):
        if not text.get_text().isascii():
            font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
            letters = {c for c in text.get_text() if c.isprintable()}
            if absent := {c for c in letters if not font.get_char_index(ord(c))}:
                absent_by_text[text] = absent
    return absent_by_text


@cache
def _installed() -> dict[str, str]:
    """Each family's plainest file, sans-serif ones first."""
    manager = font_manager.fontManager
    # Matplotlib lists the fonts once, and so does not know of those installed since.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)

    def oddness(font: font_manager.FontEntry) -> tuple[bool, bool, bool, str]:
        plain = font.weight in (400, "normal", "regular")
        return font.style != "normal", not plain, "Sans" not in font.name, font.name

    files: dict[str, str] = {}
    for font in sorted(manager.ttflist, key=oddness):
        # The Last Resort font has a placeholder for every letter.
        if not getattr(font, "index", 0) and "lastresort" not in font.name.lower().replace(" ", ""):
            files.setdefault(font.name, font.fname)
    return files


@lru_cache(maxsize=32)
def _covering(letters: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """A few families that have the letters between them, and the letters that none has."""
    has = {}
    for name, path in _installed().items():
        with suppress(OSError, RuntimeError):
            font = FT2Font(path)
            has[name] = {c for c in letters if font.get_char_index(ord(c))}
    families = []
    while any(letters & covered for covered in has.values()):
        families.append(max(has, key=lambda name: len(letters & has[name])))
        letters -= has[families[-1]]
    return families, letters


def legible(ax: Axes) -> Axes:
    """Let each text on the axes fall back on installed fonts that have its letters."""
    if texts := _lacking(ax):
        families, absent = _covering(frozenset().union(*texts.values()))
        for text in texts:
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))
        if absent:
            warnings.warn(
                f"No installed font has the letters {''.join(sorted(absent)[:10])} of these "
                "labels. Install one that does, such as Noto Sans CJK for Chinese, Japanese and "
                "Korean.",
                stacklevel=3,
            )
    return ax
