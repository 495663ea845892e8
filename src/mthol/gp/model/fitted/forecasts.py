"""What a fit with a time says of its forecasts, in words."""

from mthol.gp.model.fitted.backtest import Backtest
from mthol.gp.model.problem import GPProblem


def _reach(problem: GPProblem, backtest: Backtest) -> str:
    """The farthest horizon that was checked."""
    reach = backtest.horizons[1] * problem.input_spreads[backtest.column]
    is_dated = problem.timeline is not None and problem.timeline.in_days
    number = f"{reach:,.0f}" if reach >= 100 else f"{reach:.3g}"
    return f"{number} days" if is_dated else number


def summary_lines(problem: GPProblem, backtest: Backtest | None) -> list[str]:
    if (timeline := problem.timeline) is None:
        return []
    lines = [f"Seasons: {' and '.join(map(timeline.season_name, timeline.periods)) or 'none'}."]
    if problem.likelihood.is_in_logs:
        lines.append(
            "The targets vary in proportion to their level, so the terms are of their logarithms. "
            "A task's signal and noise are at its typical level."
        )
    if backtest is None:
        return [*lines, "The intervals of forecasts are not checked against the past."]
    near, far = backtest.factors**0.5
    return [
        *lines,
        f"Forecasts were checked from {backtest.num_origins} earlier times, up to "
        f"{_reach(problem, backtest)} ahead. Their errors make the uncertainty of the mean "
        f"{near:.2f} times the model's one step ahead, and {far:.2f} times at the farthest.",
    ]


def unchecked_warning(problem: GPProblem, backtest: Backtest) -> str:
    return (
        "This forecast reaches further ahead than the training rows reach back. Intervals were "
        f"checked only up to {_reach(problem, backtest)} ahead, so trust the later ones less."
    )
