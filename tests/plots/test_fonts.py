import warnings

import pytest
import simulate
from bs4 import BeautifulSoup
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

import mthol
from mthol import plots
from mthol.plots import fonts
from mthol.plots.canvas import literals, new_figure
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
    soup = BeautifulSoup(page(model), "html.parser")
    assert set(NAMES) == {name.get_text() for name in soup.select("h3 > bdi")}
    assert not soup.select("script, img")


def test_long_labels_that_differ_stay_different():
    form = "Great Northern Teaching Hospital, ward {}, on the second floor of the east wing"
    labels = [*map(form.format, ["7", "17", "$1"]), "North", "North", form.format(7) + " annexe"]
    shown = literals(labels)
    assert (len(set(shown)), shown[3]) == (5, "North")
    assert max(map(len, shown)) < 30
    assert shown[1] == "Great No…ward 17, on …"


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
