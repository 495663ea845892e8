"""The parts of a printed summary."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mthol.arrays import Floats
from mthol.fitted import relations
from mthol.fitted.bayesian import BayesianFit
from mthol.inference.degree import tabulated_prior
from mthol.tables.columns import plain

# This many pairs of tasks are named at either end.
_PAIRS = 3
# Up to this many tasks, every pair is looked at.
_MOST_EXHAUSTIVE = 5000
# With more, only the pairs that have one of this many most varied tasks.
_LEADERS = 300


class Summary(str):
    """Text that shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def _figure(x: float) -> str:
    """Four digits, and no exponent in a number of everyday size."""
    return f"{x:.0f}" if 1000 <= abs(x) < 1e12 else f"{x:.4g}"


def table(title: str, frame: pd.DataFrame, most: int) -> str:
    """A titled table, with the middle left out if it is long."""
    if not len(frame):
        return ""
    if all(isinstance(label, str) and label.isdecimal() for label in frame.index):
        frame = frame.iloc[np.argsort([float(label) for label in frame.index], kind="stable")]
    with pd.option_context("display.unicode.east_asian_width", True):
        body = frame.to_string(float_format=_figure, max_rows=most, min_rows=most)
    return f"{title}\n{body}"


def task_table(frame: pd.DataFrame, most: int) -> str:
    """The table of tasks; of many, those nearest either end of any column."""
    if len(frame) <= relations.MANY_TASKS or not most or most >= len(frame):
        return table("Tasks", frame, most)
    outlying = (frame.rank() - (len(frame) + 1) / 2).abs().max(axis=1).to_numpy()
    shown = np.sort(np.argsort(-outlying, kind="stable")[:most])
    title = f"Tasks: the {most:,} of {len(frame):,} with the highest and lowest values"
    return table(title, frame.iloc[shown], most)


def extreme_pairs(factors: Floats, names: NDArray[np.generic]) -> str:
    """The most and the least alike pairs of tasks, from ``(draws, tasks, k)`` factors."""
    heading = "Task correlations"
    num_tasks = len(names)
    if num_tasks > relations.MANY_TASKS:
        among = np.arange(num_tasks)
        if num_tasks > _MOST_EXHAUSTIVE:
            among = relations.most_varied(factors, _LEADERS)
            heading += f", of the {_LEADERS} most varied tasks with all {num_tasks:,}"
        kept = relations.in_extreme_pairs(factors, among, _PAIRS)
        factors, names = factors[:, kept], names[kept]
    first, second = np.triu_indices(len(names), 1)
    correlations = relations.mean_correlation(factors)[first, second]
    labels = pd.Index(names)

    def described(pair: int) -> str:
        one, other = plain(labels[first[pair]]), plain(labels[second[pair]])
        return f"{one} & {other} ({correlations[pair]:+.2f})"

    order = np.argsort(-correlations)
    highest, rest = order[:_PAIRS], order[_PAIRS:]
    lowest = rest[::-1][:_PAIRS]
    lines = [
        f"  {title}: {', '.join(map(described, pairs))}"
        for title, pairs in (("highest", highest), ("lowest", lowest))
        if len(pairs)
    ]
    return "\n".join([heading, *lines]) if lines else ""


def degree_report(fit: BayesianFit, draws: Floats) -> str:
    """The degree's posterior beside its prior, and whether the data have moved it."""
    degree = fit.run.degree
    if isinstance(degree, tuple):
        posterior = np.array([np.mean(draws == t) for t in degree])
        rows = [np.full(len(degree), 1 / len(degree)), posterior]
        names = [f"P({t:g})" for t in degree]
        is_near_prior = posterior.max() < 0.8 and posterior.min() > 0.15 / len(degree)
    else:
        degrees, masses = tabulated_prior(fit.degree_prior)
        levels = [0.05, 0.5, 0.95]
        loc = masses @ np.log(degrees)
        scale = np.sqrt(masses @ (np.log(degrees) - loc) ** 2)
        rows = [
            np.interp(levels, masses.cumsum() - masses / 2, degrees),
            np.quantile(draws, levels),
        ]
        names = ["5%", "median", "95%"]
        is_near_prior = (
            np.log(draws).std() > 0.6 * scale and abs(np.log(draws).mean() - loc) < scale
        )
    text = table("Degree", pd.DataFrame(rows, ["prior", "posterior"], names).round(2), 2)
    if is_near_prior:
        text += "\nThe data tell little about the degree: its posterior is close to its prior."
    return f"{text}\n{degree_meaning(float(np.median(draws)))}"


def degree_meaning(degree: float) -> str:
    """At degree 1, the prior's second singular value is typically half its first, at any size."""
    how = "in a few patterns" if degree < 1.5 else "in many patterns of similar size"
    return (
        f"At degree {degree:.2g}, tasks are expected to differ {how}: the second strongest is "
        f"typically {0.5 ** (1 / degree):.0%} as large as the first."
    )


def _inference(fit: BayesianFit) -> str:
    """The method and the degree, whether it converged, and any diagnostics."""
    run = fit.run
    method = "MAP" if run.chains is None else "NUTS"
    if not fit.uses_prior:
        degree = "with no term under the high-order prior, so with no degree"
    elif run.degree_posterior is None:
        degree = f"at degree {run.mean_degree:g}"
    else:
        degree = "with a learned degree"
    outcome = "converged" if fit.trouble is None else "DID NOT CONVERGE"
    diagnostics = f"\n{run.diagnostics}" if run.diagnostics else ""
    return f"\n{method} {degree}: {outcome}{diagnostics}"


def _family(fit: BayesianFit) -> str:
    """The likelihood with what it learned, unless it is the plain one."""
    has_plain_classes = not fit.likelihood.priors() and fit.schema.classes is not None
    if has_plain_classes or fit.likelihood.is_conjugate:
        return ""
    line = f"\nLikelihood: {type(fit.likelihood).__name__}"
    for name, draws in fit.parameters.items():
        values = ", ".join(f"{x:.3g}" for x in np.median(draws, axis=0).ravel())
        line += f"; {name.removeprefix('y_')} {values}"
    if fit.schema.size is not None:
        role, column = fit.schema.size
        line += f"; {role} in {column!r}"
    return line


def _direction(fit: BayesianFit) -> str:
    """Which way the effects point, if the classes lie along one latent value."""
    if fit.schema.classes is None or fit.likelihood.shape:
        return ""
    return f"\nA positive effect favours the later class: {' < '.join(fit.schema.class_names)}"


def method(fit: BayesianFit) -> str:
    """Any formula, the inference and the likelihood, each after a line's end."""
    return fit.schema.formula_line + _inference(fit) + _family(fit) + _direction(fit)


def of(fit: BayesianFit, name: str, most: int) -> Summary:
    """The whole summary, with at most ``most`` rows in each table."""
    run, schema = fit.run, fit.schema
    pairs = ""
    if not fit.unrelatable:
        factors = fit.correlation_factors(order=1.0, deviations=False, spread=False)
        pairs = extreme_pairs(factors, schema.tasks)
    clocks = [
        f"{column.name!r} is in {column.clock.scale}." for column in schema.inputs if column.clock
    ]
    description = fit.describe()
    by_task = pd.DataFrame({"rows": fit.task_rows, **description.tasks}, schema.tasks)
    if fit.likelihood.has_noise:
        by_task["noise"] = fit.task_noise()
    sizes = (
        f"{name}: {len(schema.tasks):,} tasks, {by_task['rows'].sum():,} rows, "
        f"{len(fit.input_names):,} inputs"
    )
    parts = [
        sizes + method(fit),
        fit.misfit,
        " ".join(filter(None, [*clocks, schema.labels_only, schema.filled])),
    ]
    if run.degree_posterior is not None:
        parts.append(degree_report(fit, run.degree_posterior))
    if run.scores is not None:
        scores = pd.Series(run.scores).to_frame("log density a row, less the best")
        parts.append(table("Degrees, by cross-validation", scores, most))
    parts += [table(heading, frame, most) for heading, frame in description.tables.items()]
    parts += [description.note, table(description.inputs_title, description.inputs, most)]
    parts += [task_table(by_task, most), pairs]
    return Summary("\n\n".join(filter(None, parts)))
