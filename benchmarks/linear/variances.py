"""How often the 90% intervals of `variance_components` cover."""

import pandas as pd

from benchmarks.cases.spreads import NORMAL, SMALL_LEVELS
from benchmarks.harness.table import Column, coverage_column, table

# Each case's study, its number of sets, and the rules that are switched off.
CASES = (
    {name: (study, 60, ()) for name, study in NORMAL.items()}
    | {name: (study, 40, ()) for name, study in SMALL_LEVELS.items()}
    | {
        f"{name}, rows matched alone": (SMALL_LEVELS[name], 40, ("small_levels",))
        for name in ("two classes, a spread of 4", "rare events")
    }
)


def intervals(study, seeds, rules_off):
    """Those of the groupings' components in all the sets, each beside its truth."""
    tables = [study.fit(seed, rules_off).variance_components() for seed in seeds]
    return pd.concat(tables).join(study.truth.rename("truth"), how="inner")


@table(
    "design",
    Column("sets"),
    Column("standard deviations over the truth", ".2f"),
    coverage_column("their coverage"),
    coverage_column("the correlations' coverage"),
)
def variance_coverage(settings):
    """The coverage of the groupings' standard deviations and correlations, over simulated sets."""
    for name in settings.cases(CASES):
        study, count, rules_off = CASES[name]
        seeds = settings.seeds(count)
        components = intervals(study, seeds, rules_off)
        covers = components["truth"].between(components["lower"], components["upper"])
        is_spread = components.index.str.startswith("sd(")
        spreads = components[is_spread]
        ratio = (spreads["mean"] / spreads["truth"]).mean()
        yield name, len(seeds), ratio, covers[is_spread].mean(), covers[~is_spread].mean()
