"""Write a report, and read its sentences and pictures as a person would."""

import base64
import gzip
import json
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from bs4 import BeautifulSoup

from mthol.report.evidence import gather
from mthol.report.page import page
from mthol.tables.files.frames import Training

NUMBER = r"[+−]?\d[\d,]*(?:\.\d+)?"


def html(model, X, y, hold_out="none", time=None):
    classes = list(map(str, getattr(model, "classes_", [])))
    data = Training(X, y, model.task_column, classes, None, [], time, [], {})
    return page(model, gather(model, data, hold_out))


def report(*arguments, **options):
    return BeautifulSoup(html(*arguments, **options), "html.parser")


def value(text):
    return float(text.replace("−", "-").replace(",", "").rstrip("%"))


def lines(part):
    return [item.get_text() for item in part.select("li")]


def said(part, pattern):
    """The numbers of the one sentence that fits, where the pattern has # for each."""
    pattern = pattern.replace("#", f"({NUMBER})")
    [match] = filter(None, (re.search(pattern, line) for line in lines(part)))
    return [value(text) for text in match.groups()]


def panels(soup):
    """Every task's, by its name, whether it is in the page's text or packed."""
    articles = soup.select("article")
    if packed := soup.select_one("#packed"):
        packs = [gzip.decompress(base64.b64decode(x)) for x in json.loads(packed.string)["packs"]]
        texts = "".join(text for pack in packs for text in json.loads(pack))
        articles = BeautifulSoup(texts, "html.parser").select("article")
    return {article.select("h3 > bdi")[0].get_text(): article for article in articles}


def ruler(ticks, is_logarithmic=False, read=value):
    """From a percentage of an axis to a value, by its first and its last tick."""
    marks = ticks.select("span")
    places = [float(re.search(r"([\d.-]+)%", x["style"])[1]) for x in (marks[0], marks[-1])]
    values = [read(x.get_text()) for x in (marks[0], marks[-1])]
    line = np.polyfit(places, np.log(values) if is_logarithmic else values, 1)
    return lambda place: (np.exp if is_logarithmic else np.asarray)(np.polyval(line, place))


class Bar(NamedTuple):
    #: The value and its interval's ends, as they are written and as they are drawn.
    written: list
    drawn: np.ndarray
    is_marked: bool


def bars(figure):
    at = ruler(figure.select_one(".ticks"), "multiplied" in figure.select_one(".title").get_text())
    by_name = {}
    for row in figure.select(".bar:has(svg)"):
        line = row.select_one(".interval")
        places = [value(x) for x in (row.circle["cx"], line["x1"], line["x2"])]
        written = list(map(value, re.findall(NUMBER, row.select_one(".value").get_text())))
        by_name[row.select_one(".name").get_text()] = Bar(
            written, at(places), "marked" in row["class"]
        )
    return by_name


def points(figure, kind, read_across=value):
    """Those of one shape of a plot, in the units of its axes."""
    path = figure.select_one(f":scope > svg .{kind}")["d"].replace("h0", "")
    x, y = np.array(re.findall(r"-?\d+", path), float).reshape(-1, 2).T / 10
    across = ruler(figure.select_one(".ticks.across"), read=read_across)
    return pd.DataFrame({"x": across(x), "y": ruler(figure.select_one(".upright"))(100 - y)})
