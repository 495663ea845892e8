"""Forecasts of real panels beside statsforecast, which fits each series alone."""

import numpy as np
import pandas as pd

import mthol
from benchmarks.cases import series
from benchmarks.harness.measures import geometric_mean
from benchmarks.harness.processes import (
    COMPILE_AFRESH,
    in_new_process,
    in_peer,
    saved_arrays,
    timed,
)
from benchmarks.harness.table import (
    Column,
    coverage_column,
    memory_column,
    ratio_column,
    seconds_column,
    table,
)
from benchmarks.internals import without

LOSS = ratio_column("loss over the best peer's")


def as_rows(wide):
    return wide.stack().dropna().rename("y").reset_index()


def our_quantiles(name, past, hidden, rules_off=()):
    """The defaults, told only which column is the time and whether the targets are counts."""
    likelihood = series.PANELS[name].likelihood
    model = mthol.MultiTaskGPRegressor("task", time_column="time", likelihood=likelihood)
    model = without(model.set_params(progress=False), *rules_off)
    rows, new = as_rows(past), as_rows(hidden)[["time", "task"]]
    lower, upper = model.fit(rows[["time", "task"]], rows["y"]).predict_interval(new)
    median = np.mean(model.predict_interval(new, level=0.01), 0)
    return np.reshape([lower, median, upper], (3, *hidden.shape))


def judge(name, settings, rules_off=()):
    """The loss, the coverage and the CPU seconds, as means over the origins."""
    figures = []
    for past, hidden in list(series.splits(name))[: settings.pick(2, quick=1)]:
        quantiles, seconds = timed(our_quantiles, name, past, hidden, rules_off)
        figures.append([*series.score(name, past, hidden, quantiles), seconds])
    return np.mean(figures, 0)


def peers_quantiles(name, past, settings):
    """By model, with its seconds. Without the peer's path there are none."""
    panel = series.PANELS[name]
    with saved_arrays(past=past.to_numpy()) as path:
        arguments = path, panel.horizon, panel.season
        run = in_peer(settings.statsforecast, "statsforecast_models.forecasts", *arguments)
    return run["models"] if settings.statsforecast else {}


def best_peer(name):
    return pd.read_csv(series.PEERS, index_col=0).loc[name]


@table(
    "panel",
    LOSS,
    coverage_column(),
    seconds_column("CPU seconds"),
    seconds_column("AutoARIMA's"),
    seconds_column("AutoETS's"),
    peers=["statsforecast"],
)
def forecast_panels(settings):
    """Seven panels, from two origins each. The peers are timed on the later one."""
    rows = []
    for name in settings.cases(series.FIRST_SET):
        loss, coverage, seconds = judge(name, settings)
        peers = peers_quantiles(name, next(series.splits(name))[0], settings)
        theirs = [peers[x]["seconds"] if peers else np.nan for x in ("AutoARIMA", "AutoETS")]
        rows.append([loss / best_peer(name)["loss"], coverage, seconds, *theirs])
        yield name, *rows[-1]
    ratios, coverages, *times = np.transpose(rows)
    summary = geometric_mean(ratios), coverages.mean(), *np.median(times, 1)
    yield "**geometric mean**, mean and medians", *summary


@table("panel", "best peer", LOSS, coverage_column(), coverage_column("that peer's"))
def forecast_third_set(settings):
    """Eight panels to which nothing was tuned, with hourly to yearly steps."""
    rows = []
    for name in settings.cases(series.THIRD_SET):
        (loss, coverage, _), peer = judge(name, settings), best_peer(name)
        rows.append([loss / peer["loss"], coverage, peer["coverage"]])
        yield name, peer["model"], *rows[-1]
    ratios, *coverages = np.transpose(rows)
    yield "**geometric mean**, and means", None, geometric_mean(ratios), *np.mean(coverages, 1)


@table(
    "panel",
    Column("short series"),
    Column("their rows"),
    LOSS,
    coverage_column(),
    peers=["statsforecast"],
)
def forecast_new_series(settings):
    """Every third series keeps only its last one and a half seasons, and only those are scored."""
    for name in settings.cases(["houses", "travellers", "stations"]):
        whole, hidden = next(series.splits(name))
        kept = round(1.5 * series.PANELS[name].season)
        past = whole.copy()
        past.iloc[:-kept, ::3] = np.nan
        short = whole.iloc[:, ::3], hidden.iloc[:, ::3]
        loss, coverage = series.score(name, *short, our_quantiles(name, past, hidden)[..., ::3])
        peers = peers_quantiles(name, past.iloc[:, ::3], settings).values()
        losses = [series.score(name, *short, np.array(x["quantiles"]))[0] for x in peers]
        yield name, short[0].shape[1], kept, loss / pd.Series(losses, dtype=float).min(), coverage


CHANGES = {
    "step_units": "a task's unit is its standard deviation",
    "backtest": "no check against the past",
}


@table("change", "panel", ratio_column("loss over the default's"), coverage_column())
def forecast_rules(settings):
    """Two panels without each rule."""
    for name in settings.cases(["arrivals", "chicks"]):
        default, coverage, _ = judge(name, settings)
        yield "none", name, 1.0, coverage
        for rule, change in CHANGES.items():
            loss, coverage, _ = judge(name, settings, (rule,))
            yield change, name, loss / default, coverage


def time_monthly_series(count, months):
    rng = np.random.default_rng(0)
    season = np.resize(rng.normal(0, 0.2, 12), months)[:, None] * rng.normal(1, 0.2, count)
    level = rng.normal(5, 1, count) + rng.normal(0.003, 0.02, (months, count)).cumsum(0)
    sales = np.exp(rng.normal(level + season, 0.05))
    dates = pd.date_range("2010", periods=months, freq="MS", name="time")
    rows = as_rows(pd.DataFrame(sales, dates).rename_axis(columns="task"))
    model = mthol.MultiTaskGPRegressor("task", time_column="time", progress=False)
    _, seconds = timed(lambda: model.fit(rows[["task", "time"]], rows["y"]).forecast(steps=12))
    return {"seconds": seconds}


@table(Column("series"), seconds_column("CPU seconds"), memory_column())
def forecast_many_series(settings):
    """A first fit to series of 120 months, and a year's forecast."""
    for count in settings.pick([100, 1000], quick=[5]):
        months = settings.pick(120, quick=30)
        run = in_new_process(time_monthly_series, count, months, environment=COMPILE_AFRESH)
        yield count, run["seconds"], run["peak_gb"]
