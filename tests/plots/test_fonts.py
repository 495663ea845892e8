import warnings
from html.parser import HTMLParser

import pytest
import simulate
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

import mthol
from mthol import plots
from mthol.plots import fonts
from mthol.plots.canvas import new_figure
from mthol.report.page import page

NAMES = ["北京", "とうきょう", "서울", "<script>店$1$"]


@pytest.fixture(scope="module")
def model():
    X, y = simulate.small()
    return mthol.MultiTaskRegressor("task").fit(X.assign(task=[NAMES[i] for i in X.task]), y)


@pytest.fixture
def installed(monkeypatch):
    """The system's font files: none, until a test adds one that matplotlib has not listed."""
    files, manager = [], font_manager.fontManager
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: files)
    monkeypatch.setattr(manager, "ttflist", [f for f in manager.ttflist if "mpl-data" in f.fname])
    caches = fonts._installed, fonts._covering
    for cache in caches:
        cache.cache_clear()
    yield files
    for cache in caches:
        cache.cache_clear()


def write_font(path, letters):
    builder, names = FontBuilder(1000), [".notdef", "letter"]
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap(dict.fromkeys(map(ord, letters), "letter"))
    builder.setupGlyf({name: TTGlyphPen(None).glyph() for name in names})
    builder.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


def test_the_report_leaves_such_labels_to_the_browser_as_text(model, installed):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_data = lambda data: texts.append(data) if tags[-1:] == ["text"] else None
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        parser.feed(page(model))
    assert set(NAMES) <= set(texts)
    assert (tags.count("svg"), tags.count("img"), tags.count("script")) == (4, 3, 0)


@pytest.mark.parametrize("draw", [plots.task_correlation, plots.task_graph, plots.shrinkage])
def test_pictures_use_installed_fonts_that_have_the_letters(draw, model, installed, tmp_path):
    installed.append(write_font(tmp_path / "Han.ttf", "北京とうきょ店"))
    installed.append(write_font(tmp_path / "Hangul.ttf", "서울"))
    figure = new_figure(7, 6)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        draw(model, ax=figure.subplots())
        figure.savefig(tmp_path / "picture.png")


def test_a_picture_names_the_font_to_install(model, installed):
    with pytest.warns(UserWarning, match="Install .* Noto Sans CJK"):
        plots.task_graph(model, ax=new_figure(7, 6).subplots())
