"""The page in a real browser, on a phone's screen, on a desk's, and in print."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from report_pages import html

import mthol

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
LONG = "St_Bartholomew's_Teaching_Hospital_ward_{}_of_the_north_wing_second_floor"
HOSTILE = "</script><img src=x onerror=document.title=1>"
# The highest four come last, so that the text names them.
NAMES = [
    *(f"ward {k}" for k in range(35)),
    "Zoë",
    HOSTILE,
    LONG.format("A"),
    LONG.format("B"),
    "שלום",
]

# Each piece of text that is shown, with its size and its box.
TEXTS = """() => {
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), texts = [];
  const axes = [...document.querySelectorAll(".ticks.across")];
  while (walker.nextNode()) {
    const range = document.createRange(), node = walker.currentNode;
    range.selectNode(node);
    const { left, right, top, width } = range.getBoundingClientRect();
    const size = parseFloat(getComputedStyle(node.parentElement).fontSize);
    const axis = axes.indexOf(node.parentElement.parentElement);
    if (width && node.data.trim()) texts.push({ text: node.data, size, left, right, top, axis });
  }
  return texts;
}"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    rng, ward = np.random.default_rng(0), np.arange(40).repeat(8)
    X = pd.DataFrame({"ward": np.array(NAMES)[ward], "dose": rng.uniform(0, 50, 320)})
    X["date"] = np.tile(pd.date_range("2020-01-01", periods=8, freq="MS"), 40)
    X["arm"] = rng.choice([LONG.format(1), "ביקורת"], 320)
    cost = 1e5 * (ward + X.dose / 10 + (X.arm == "ביקורת") + rng.normal(0, 0.2, 320))
    y = cost.rename("cost_of_all_the_care_that_was_given_in_that_month")
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(
        html(mthol.MultiTaskRegressor("ward").fit(X, y), X, y, "later", "date"), "utf-8"
    )
    return path


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(params=[390, 1200])
def page(request, browser, path):
    """It must ask for no other file, and raise no error."""
    page, faults = browser.new_page(viewport={"width": request.param, "height": 800}), []
    page.on("request", lambda call: call.url == path.as_uri() or faults.append(call.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.goto(path.as_uri())
    yield page
    page.close()
    assert faults == []


def assert_legible(page):
    texts, width = pd.DataFrame(page.evaluate(TEXTS)), page.viewport_size["width"]
    assert texts["size"].min() >= 12
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert texts[(texts.left < 0) | (texts.right > width)].text.tolist() == []
    axes = texts[texts.axis >= 0].groupby("axis")
    assert len(axes) >= 4
    for _, ticks in axes:
        assert (ticks.left.to_numpy()[1:] > ticks.right.to_numpy()[:-1]).all(), ticks.text


def test_any_task_can_be_found_and_all_text_is_legible(page):
    assert_legible(page)
    names = page.locator("article h3 > bdi")
    assert {LONG.format("A"), LONG.format("B")} < set(names.all_inner_texts())
    assert "ward 17" not in names.all_inner_texts()
    page.get_by_label("Find any of the 40").fill("WARD 17")
    expect(names).to_have_text(["ward 17"])
    expect(page.locator("article")).to_contain_text("forecast after 2020-08-01")
    assert page.locator("article .plot > svg .rows").get_attribute("d").count("M") == 8
    assert page.locator("article .plot > svg").bounding_box()["width"] > 230
    assert_legible(page)
    for query, first in (("zoe", "Zoë"), ("ward 1", "ward 1"), ("<img", HOSTILE)):
        page.get_by_role("searchbox").fill(query)
        expect(names.first).to_have_text(first)
    assert page.title().startswith("Predicting cost_of")
    page.get_by_role("searchbox").fill("ward")
    while page.locator("#more").is_visible():
        count = names.count()
        page.locator("#more").click()
        expect(names).not_to_have_count(count)
    expect(page.locator("output")).to_have_text("Showing 37 of 37.")
    page.get_by_role("searchbox").fill("nowhere")
    expect(page.locator("output")).to_have_text("No name holds that.")


def test_a_right_to_left_label_leaves_its_number_after_it(page):
    name = page.locator("#standing li bdi", has_text="שלום").first
    places = name.evaluate(
        """(name) => {
          const range = document.createRange(), after = name.nextSibling;
          range.setStart(after, 2);
          range.setEnd(after, 3);
          return [name.getBoundingClientRect(), range.getBoundingClientRect(), after.data];
        }"""
    )
    label, digit, text = places
    assert re.match(r" \(\d", text)
    assert digit["left"] > label["right"] or digit["top"] > label["top"] + 5


def test_print_fills_its_pages(browser, path):
    page = browser.new_page(viewport={"width": 720, "height": 1000})
    page.goto(path.as_uri())
    page.emulate_media(media="print")
    length = page.evaluate("document.documentElement.scrollHeight") / 1000
    sheets = len(re.findall(rb"/Type\s*/Page\b", page.pdf(width="720px", height="1000px")))
    assert length <= sheets <= 1.15 * length + 1
