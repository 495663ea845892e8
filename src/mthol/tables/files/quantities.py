"""Text that stands for a quantity without being a number: ``USD 12``, ``1h 30m`` or ``3+``."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

_N = r"\d+(?:[.,'’ ]\d+)*"
_MONEY = (
    r"(?:[a-z]{0,3}[$€£¥₹₩₽₺₪₫₦₱฿]|usd|eur|gbp|jpy|chf|cad|aud|nzd|cny|rmb|inr|brl|mxn|sek|nok|dkk"
    r"|pln|czk|huf|rub|zar|krw|sgd|hkd|try|aed|sar|ngn|kes|idr|thb|php|kr\.?|rs\.?|rp\.?|zł|kč)"
)
_SIZE = r"(?: ?(?:k|m|mn|mm|b|bn|thousand|million|billion))?"
_SPAN = (
    r"(?:y|yrs?|years?|mos?|months?|w|wks?|weeks?|d|days?|h|hrs?|hours?|std|m|mins?|minutes?"
    r"|s|secs?|seconds?|ms)\.?"
)
_MONTH = (
    r"(?:jan|feb|fév|m[aä]r|mrz|apr|avr|abr|ma[iy]|jun|jul|jui|aug|ago|aoû|se[pt]|o[ck]t|nov"
    r"|d[eé][cz]|dic|ene)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember|uar|ruar|z|i)?\.?"
)
_PERIOD = rf"(?:{_MONTH}|q[1-4]|[1-4]q|h[12]|(?:w|wk|cw|kw) ?\d\d?|m\d\d?)"
_YEAR = r"(?:19|20)\d\d"
_UNIT = r"(?:[kmcµμnd]?[glm]|lbs?|oz|ft|in|mi|[kmgt]b|k|[km]?wh?|[km]?hz|°[cf]?|%|‰|['\"′″])"


class Kind(NamedTuple):
    """A kind of quantity."""

    #: What such cells are called in a message.
    name: str
    #: The advice on what number to write for one.
    number: str
    pattern: str


_KINDS = (
    Kind(
        "amounts",
        "in one currency, without its name",
        rf"[-−(]?(?:{_MONEY} ?-?{_N}{_SIZE}(?: ?{_MONEY})?|{_N}{_SIZE} ?{_MONEY})\)?"
        r"|[a-z]{1,3} \d+(?:[.,]\d{2,3})+",
    ),
    Kind(
        "durations",
        "such as minutes",
        rf"-?(?:{_N} ?{_SPAN},? ?(?:and )?)+(?:\d\d|\+?\d+:\d\d.*)?|\d+:\d\d(?::\d\d)?(?:\.\d+)?"
        r"|p(?:\d+[ymwd])*t(?:[\d.]+[hms])+|p(?:\d+[ymwd])+",
    ),
    Kind(
        "dates or times",
        "such as months since a start",
        rf"(?:{_MONTH}|q[1-4]|[1-4]q|fy)[-/ .,']*\d{{1,4}}|\d\d?(?:st|nd|rd|th)?[-/ .]*{_MONTH}\d*"
        rf"|(?:fy ?)?{_YEAR}[-/ .]*{_PERIOD}|{_PERIOD}[-/ .,]+{_YEAR}|\d\d?[-/]{_YEAR}"
        rf"|{_YEAR}[-/]\d\d?|{_YEAR}年\d\d?月.*|\d\d?(?:[:.]\d\d)? ?[ap]\.?m\.?"
        rf"|.*\b{_MONTH} (?:\d\d?(?:st|nd|rd|th)?,? )?{_YEAR}.*",
    ),
    Kind(
        "measurements",
        "in one unit, without its name",
        rf"[-+~≈]? ?(?:{_N} ?{_UNIT}(?:/\w+)? ?)+\d*|-?{_N} [^\W\d]+(?:/\w+)?|[~≈] ?{_N}"
        rf"|(?:\d+ )?\d+/\d+|-?{_N} ?± ?{_N}",
    ),
)
_VALUE = r"(\d+(?:[.,]\d+)?)"
_ABOVE = (
    rf"{_VALUE} ?(?:\+|plus|(?:or|and|&) (?:more|over|above|up|older|higher))"
    rf"|(?:>=?|≥|over|above|more than|at least) ?{_VALUE}"
)
_BELOW = (
    rf"{_VALUE} (?:or|and|&) (?:less|fewer|under|below|younger|lower)"
    rf"|(?:<=?|≤|under|below|less than|fewer than|up to) ?{_VALUE}"
)
_BETWEEN = rf"{_VALUE} ?(?:[-–]|to) ?{_VALUE}"
# The most distinct cells in a column that `is_scale`.
_MOST_STEPS = 25
# The most in one whose cells `are_shared_labels`.
_MOST_GRADES = 15
#: A missing value's mark, or a number that is spelled in another way.
_NO_LABEL = r"[\W_]*|#?n/?a|nan|null|<na>|[-+−]?[\d.,'’ ]+"


def kind_of_quantity(labels: Iterable[str]) -> Kind | None:
    """What most of these distinct labels are, if they are quantities at all."""
    texts = [" ".join(label.casefold().split()) for label in labels if len(label) < 60]
    matches = np.array(
        [[bool(re.fullmatch(kind.pattern, text)) for text in texts] for kind in _KINDS]
    )
    if matches.any(0).sum() <= max(1, len(texts) / 2):
        return None
    return _KINDS[matches.sum(1).argmax()]


def _leaves_room(label: str, numbers: list[float]) -> bool:
    """Whether a label is a range, such as ``3+`` or ``4-6``, that holds none of the numbers."""
    for pattern, before, after in (
        (_ABOVE, [], [1e308]),
        (_BELOW, [-1e308], []),
        (_BETWEEN, [], []),
    ):
        if match := re.fullmatch(pattern, label.strip().casefold()):
            ends = [float(end.replace(",", ".")) for end in match.groups() if end]
            low, high = *before, *ends, *after
            return low < high and not any(low < number < high for number in numbers)
    return False


def is_scale(cells: pd.Series, words: pd.Series) -> bool:
    """Whether a column is a few steps, such as ``0, 1, 2, 3+``, and not numbers with a mistake.

    ``words`` marks the cells that are not numbers. Each must be a range beside the numbers.
    """
    steps = cells.nunique()
    if steps > min(_MOST_STEPS, max(6, len(cells) / 2)):
        return False
    spelled = pd.Series(cells[~words].unique()).astype(str).str.replace(",", ".")
    numbers = pd.to_numeric(spelled, errors="coerce").astype(float)
    if numbers.isna().any() or ((numbers % 1).any() and steps > len(cells) / 4):
        return False
    return all(_leaves_room(str(label), list(numbers)) for label in cells[words].unique())


def _is_label(word: str) -> bool:
    """``4a`` is, and so is ``4d``; but ``4 mg`` and ``$4`` are quantities."""
    text = " ".join(word.casefold().split())
    if re.fullmatch(r"\d+[a-z]", text):
        return True
    patterns = _NO_LABEL, *(kind.pattern for kind in _KINDS)
    return not any(re.fullmatch(pattern, text) for pattern in patterns)


def are_shared_labels(cells: pd.Series, words: pd.Series) -> bool:
    """Whether a column is a few grades, such as ``K, 1, 2, 3``, and not numbers with a mistake.

    ``words`` marks the cells that are not numbers. Many rows must have them, and each must recur.
    """
    if cells.nunique() > min(_MOST_GRADES, len(cells) / 3):
        return False
    counts = cells[words].astype(str).value_counts()
    many = np.clip(len(cells) / 20, 3, 20)
    return counts.sum() >= many and counts.min() > 1 and all(map(_is_label, counts.index))
