"""The defaults on real grouped data, over the best mixed model."""

import pandas as pd

from benchmarks.cases import league as cases
from benchmarks.harness.measures import geometric_mean
from benchmarks.harness.table import Column, coverage_column, extremes, seconds_column, table

LOSS = Column("loss over the peer's", ".3f", bold_above=1.05)


def judged_cases(settings, names, gp=False):
    splits = settings.pick(3, quick=1)
    return pd.DataFrame({name: cases.judge(name, gp, splits) for name in settings.cases(names)}).T


@table("case", LOSS, coverage_column())
def league(settings):
    """The linear defaults on the first set of real grouped data."""
    figures = judged_cases(settings, cases.FIRST_SET)
    yield from figures[["ratio", "coverage"]].itertuples()
    yield "**geometric mean**", geometric_mean(figures["ratio"]), None


@table(Column("cases"), Column("geometric mean", ".3f"), LOSS._replace(title="worst"))
def league_second_set(settings):
    """The linear defaults on the second set of real grouped data."""
    ratios = judged_cases(settings, cases.SECOND_SET)["ratio"]
    yield len(ratios), geometric_mean(ratios), ratios.max()


@table("case", LOSS, coverage_column(), seconds_column("CPU seconds a fit"))
def gp_league(settings):
    """The GP's defaults on the first set of real grouped data."""
    figures = judged_cases(settings, cases.FIRST_SET, gp=True)
    yield from figures[["ratio", "coverage", "seconds"]].itertuples()
    mean = geometric_mean(figures["ratio"])
    yield "**geometric mean**, and range of times", mean, None, extremes(figures["seconds"])


@table("case", LOSS, coverage_column())
def gp_third_set(settings):
    """The GP's defaults on real grouped data to which nothing was tuned."""
    figures = judged_cases(settings, cases.THIRD_SET, gp=True)
    yield from figures[["ratio", "coverage"]].itertuples()
    yield "**geometric mean**", geometric_mean(figures["ratio"]), None
