"""The columns of a benchmark's table."""

from math import inf
from typing import NamedTuple


class Column(NamedTuple):
    """A heading, the format to which figures are rounded, and the range outside which one is bold.

    A cell is a number, a (least, most) pair, a truth value or a label. NaN and None are empty.
    """

    title: str
    format: str | None = None
    bold_below: float = -inf
    bold_above: float = inf


def table(*columns, peers=()):
    """Declare the columns of a function that takes `Settings` and yields rows.

    A string stands for a column of labels. ``peers`` are the paths that a whole run needs.
    """

    def declare(function):
        function.columns = [Column(x) if isinstance(x, str) else x for x in columns]
        function.peers = peers
        return function

    return declare


def coverage_column(title="coverage"):
    """The coverage of 90% intervals, in bold where it falls well short."""
    return Column(title, ".1%", bold_below=0.85)


def seconds_column(title="seconds"):
    return Column(title, ".3g")


def memory_column(title="peak memory, GB"):
    return Column(title, ".2f")


def ratio_column(title="ratio"):
    """Our cost over a peer's, in bold where we lose."""
    return Column(title, ".2f", bold_above=1)


def extremes(values):
    """A cell that reads "least to most"."""
    return min(values), max(values)
