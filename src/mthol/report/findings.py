"""What was fitted, which inputs matter and which tasks stand out, as plain sentences."""

from collections.abc import Iterator

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.estimators.bayesian import BayesianEstimator, bayesian_fit
from mthol.gp.fit import GPFit
from mthol.inference.fit import BayesianFit
from mthol.likelihoods import NAMED
from mthol.linear.fit import LinearFit
from mthol.tables.columns import listing, plain
from mthol.tables.files.frames import Training
from mthol.tables.inputs import Input
from mthol.tables.schema import New

_MOST_SENTENCES, _NAMED_TASKS, _ROWS, _LEAST_ROWS, _MOST_LEVELS = 6, 3, 2000, 10, 8
# An input of a GP goes unnamed if it moves the prediction by less than this share of the most.
_SLIGHT = 0.1
_YEAR = 365.25


def what_was_fitted(model: BayesianEstimator, data: Training | None) -> list[str]:
    schema = (fit := bayesian_fit(model)).schema
    rows = len(fit.problem.y if isinstance(fit, LinearFit) else _gp(fit).problem.rows.y)
    tasks = f"{len(schema.tasks):,} task" + "s" * (len(schema.tasks) > 1)
    tasks += "" if schema.task_column is None else f", one for each {schema.task_column}"
    inputs = listing([x.name for x in schema.inputs] or schema.input_names, 20)
    shape = "a straight line" if isinstance(fit, LinearFit) and not fit.map else "a curve"
    lines = [
        f"The model predicts {target_name(fit, data)}" + f" from {inputs}" * bool(inputs) + ". "
        f"It was fitted to {rows:,} observations in {tasks}.",
        f"Each task has {shape} of its own, and borrows from the others where its data are few."
        * (len(schema.tasks) > 1),
    ]
    if schema.groups:
        lines += [f"It also allows for each {listing([x.name for x in schema.groups])}."]
    if schema.classes is not None:
        lines += [f"The classes are {listing(schema.class_names)}."]
    elif not fit.likelihood.is_conjugate:
        names = {kind: name.replace("_", " ") for name, kind in NAMED.items()}
        kind = type(fit.likelihood)
        lines += [f"The likelihood is {names.get(kind, kind.__name__)}."]
    return list(filter(None, lines))


def target_name(fit: BayesianFit, data: Training | None) -> str:
    if fit.schema.outputs is not None:
        return listing(fit.schema.outputs)
    return "the target" if data is None else str(data.y.name)


def _gp(fit: BayesianFit) -> GPFit:
    assert isinstance(fit, GPFit)
    return fit


def _scale(fit: BayesianFit, target: str) -> str:
    """What the latent values are."""
    if fit.likelihood.has_noise:
        return target if fit.schema.outputs is None else "the target"
    classes = fit.schema.class_names
    return f"the {fit.likelihood.latent_name}" + (f" of {classes[1]}" if len(classes) == 2 else "")


def _effects(fit: LinearFit, scale: str) -> list[str]:
    """The population's, of those whose interval leaves out 0, by their size over the data."""
    table = fit.population_effects(np.array([0.05, 0.95]))
    spreads = dict(zip(fit.input_names, fit.units.inputs.std, strict=True))
    ends = [f" ({k})" for k in fit.schema.class_names[1:]] if fit.likelihood.shape else [""]
    clear: list[tuple[float, str]] = []
    unclear = []
    for column in fit.schema.inputs:
        count = len(clear)
        for name, end in ((name, end) for name in column.names for end in ends):
            if name + end not in table.index:
                continue
            unit, step = 1.0, f"Each further unit of {name}"
            if column.levels is not None:
                step = f"{name}, in place of {column.names[0]},"
            elif column.clock is not None:
                unit = _YEAR if spreads[name] > _YEAR / 2 else 1.0
                step = f"Each further {'day' if unit == 1 else 'year'} of {name}"
            mean, lower, upper = unit * table.loc[[name + end]].to_numpy()[0]
            if lower * upper > 0:
                change = f"{mean:+.3g} in {scale}{end} (90% interval {lower:+.3g} to {upper:+.3g})"
                clear.append((abs(mean) * spreads[name] / unit, f"{step} goes with {change}."))
        unclear += [column.name] * (len(clear) == count)
    lines = [line for _, line in sorted(clear, reverse=True)]
    if more := len(lines[_MOST_SENTENCES:]):
        lines[_MOST_SENTENCES:] = [f"The summary below has {more} smaller effects."]
    return lines + [f"No clear effect in an average task: {listing(unclear)}."] * bool(unclear)


def _latent(fit: GPFit, X: Floats, task: Integers) -> Floats:
    """``(rows, functions)`` means, at a new level of any further grouping."""
    levels = np.full((len(task), len(fit.schema.groups)), -1) if fit.schema.groups else None
    new = New(X, task, np.ones(len(task)), None, (len(task),), levels)
    means = [latent.mean.mean(0) for *_, latent in fit.blocks(new, None, False)]
    return np.concatenate(means).reshape(len(task), -1)


def _moves(column: Input, values: Floats) -> Iterator[tuple[str, Floats]]:
    """A low and a high value of an input; or its commonest category and each of the next."""
    if column.shares is None:
        ends = np.quantile(values, [0.1, 0.9], axis=0, method="nearest")
        ends = ends if np.ptp(ends) else np.array([values.min(0), values.max(0)])
        low, high = (f"{x:.4g}" for x in ends[:, 0])
        if column.clock is not None:
            whole = np.ptp(ends) > 20
            low, high = column.clock.times(ends[:, 0].round(0 if whole else 3)).astype(str)
        yield f"Moving {column.name} from {low} to {high}", ends
        return
    first, *others = np.argsort(-column.shares, kind="stable")[:_MOST_LEVELS]
    for k in others:
        yield (
            f"{column.names[k]}, in place of {column.names[first]},",
            np.eye(values.shape[1])[[first, k]],
        )


def _sensitivities(fit: GPFit, scale: str) -> list[str]:
    """What moving one input does to the predictions of some training rows."""
    rows, moves, end = fit.problem.rows, [], 0
    for column in fit.schema.inputs:
        cells = slice(end, end := end + len(column.names))
        moves += [(column.name, cells, *move) for move in _moves(column, rows.X[:, cells])]
    if not moves:
        return []
    some = np.random.default_rng(0).permutation(len(rows.y))[
        : max(_LEAST_ROWS, _ROWS // (2 * len(moves)))
    ]
    X = np.tile(rows.X[some], (len(moves), 2, 1, 1))
    for own, (_, cells, _, ends) in zip(X, moves, strict=True):
        own[..., cells] = ends[:, None]
    found = _latent(fit, X.reshape(-1, X.shape[-1]), np.tile(rows.task[some], 2 * len(moves)))
    changes = np.diff(found.reshape(*X.shape[:3], -1), axis=1)[:, 0]
    sizes, lines, named = np.abs(changes).mean(1).max(1), [], set()
    for k in np.argsort(-sizes)[: min(_MOST_SENTENCES, (sizes > _SLIGHT * sizes.max()).sum())]:
        j = np.abs(changes[k]).mean(0).argmax()
        which = f" ({fit.schema.class_names[j]})" if changes.shape[-1] > 1 else ""
        mean, (low, high) = changes[k, :, j].mean(), np.quantile(changes[k, :, j], [0.1, 0.9])
        lines.append(
            f"{moves[k][2]} goes with {mean:+.3g} in {scale}{which} on average, and with "
            f"{low:+.3g} to {high:+.3g} in most rows."
        )
        named.add(moves[k][0])
    rest = [column.name for column in fit.schema.inputs if column.name not in named]
    return lines + [f"These matter less: {listing(rest)}."] * bool(rest)


def inputs_that_matter(model: BayesianEstimator, target: str) -> list[str]:
    fit = bayesian_fit(model)
    if fit.schema.sparse or getattr(fit, "map", None):
        return ["The model mixes its inputs through a kernel, so none has an effect of its own."]
    scale = _scale(fit, target)
    lines = _effects(fit, scale) if isinstance(fit, LinearFit) else _sensitivities(_gp(fit), scale)
    if not lines:
        return ["The model has no input that varies."]
    return [
        *lines,
        "These are associations, with the other inputs held still. They need not be causes.",
    ]


def _ends(values: Floats, names: np.ndarray) -> tuple[str, str]:
    """The tasks with the highest values, and those with the lowest."""
    order, count = np.argsort(values, kind="stable"), min(_NAMED_TASKS, len(values) // 2)
    high, low = (
        ", ".join(f"{plain(names[k])} ({values[k]:.3g})" for k in own[:count])
        for own in (order[::-1], order)
    )
    return high, low


def tasks_that_stand_out(model: BayesianEstimator, target: str) -> list[str]:
    fit = bayesian_fit(model)
    if (m := len(names := fit.schema.tasks)) < 2:
        return []
    lines, levels = [], np.zeros((m, 0))
    kind = "task" if fit.schema.task_column is None else str(fit.schema.task_column)
    if isinstance(fit, LinearFit):
        levels = fit.units.latent(fit.effects[:-1, ..., -1]).reshape(m, -1)
    elif not fit.schema.sparse:
        typical = _gp(fit).problem.rows.X.mean(0)
        levels = _latent(_gp(fit), np.tile(typical, (m, 1)), np.arange(m))
    for j, own in enumerate(levels.T[:_MOST_SENTENCES]):
        which = f" ({fit.schema.class_names[j]})" if levels.shape[1] > 1 else ""
        high, low = _ends(own, names)
        lines += [
            f"At average inputs, {_scale(fit, target)}{which} is highest for {kind} {high}, "
            f"and lowest for {low}."
        ]
    if isinstance(fit, LinearFit) and fit.map is None and fit.problem.varying.any():
        coef, j = fit.coefficients(fit.effects[:-1]), fit.most_varied
        name = fit.coefficient_names[j]
        daily = any(x.clock and str(x.name) == name for x in fit.schema.inputs)
        high, low = _ends(coef[:, j], names)
        lines += [
            f"The tasks differ most in the effect of {name}{', per day' * daily}: it is highest "
            f"for {kind} {high}, and lowest for {low}."
        ]
    if fit.likelihood.has_noise and model.noise_.max() > 1.5 * np.median(model.noise_):
        lines += [
            f"The noise, typically {np.median(model.noise_):.3g}, is largest for {kind} "
            f"{_ends(model.noise_, names)[0]}."
        ]
    return lines
