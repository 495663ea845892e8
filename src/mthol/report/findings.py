"""What was fitted, which inputs matter and which tasks stand out, as plain sentences."""

import numpy as np

from mthol.arrays import Floats
from mthol.estimators.bayesian import BayesianEstimator, bayesian_fit
from mthol.fitted.bayesian import BayesianFit
from mthol.likelihoods import NAMED
from mthol.report.readings import MOST_SENTENCES, reading
from mthol.tables.columns import listing, plain
from mthol.tables.files.frames import Training

_NAMED_TASKS = 3


def what_was_fitted(model: BayesianEstimator, data: Training | None) -> list[str]:
    fit = bayesian_fit(model)
    schema = fit.schema
    rows, shape = reading(fit).num_rows, reading(fit).shape
    several = len(schema.tasks) > 1
    tasks = f"{len(schema.tasks):,} {'tasks' if several else 'task'}"
    tasks += "" if schema.task_column is None else f", one for each {schema.task_column}"
    inputs = listing([x.name for x in schema.inputs] or schema.input_names, 20)
    from_inputs = f" from {inputs}" if inputs else ""
    lines = [
        f"The model predicts {target_name(fit, data)}{from_inputs}. "
        f"It was fitted to {rows:,} observations in {tasks}."
    ]
    if several and schema.tasks_have_effects:
        lines += [
            f"Each task has {shape} of its own, and borrows from the others where its data are few."
        ]
    if schema.groups:
        lines += [f"It also allows for each {listing([x.name for x in schema.groups])}."]
    if schema.classes is not None:
        lines += [f"The classes are {listing(schema.class_names)}."]
    elif not fit.likelihood.is_conjugate:
        names = {kind: name.replace("_", " ") for name, kind in NAMED.items()}
        kind = type(fit.likelihood)
        lines += [f"The likelihood is {names.get(kind, kind.__name__)}."]
    return lines


def target_name(fit: BayesianFit, data: Training | None) -> str:
    if fit.schema.outputs is not None:
        return listing(fit.schema.outputs)
    return "the target" if data is None else str(data.y.name)


def _scale(fit: BayesianFit, target: str) -> str:
    """What the latent values are."""
    if fit.likelihood.is_additive:
        return target if fit.schema.outputs is None else "the target"
    classes = fit.schema.class_names
    return f"the {fit.likelihood.latent_name}" + (f" of {classes[1]}" if len(classes) == 2 else "")


def inputs_that_matter(model: BayesianEstimator, target: str) -> list[str]:
    fit = bayesian_fit(model)
    if reading(fit).mixes_inputs:
        return ["The model mixes its inputs through a kernel, so none has an effect of its own."]
    if not (lines := reading(fit).effects(_scale(fit, target))):
        return ["The model has no input that varies."]
    return [
        *lines,
        "These are associations, with the other inputs held still. They need not be causes.",
    ]


def _ends(values: Floats, names: np.ndarray) -> tuple[str, str]:
    """The tasks with the highest values, and those with the lowest."""
    order = np.argsort(values, kind="stable")
    count = min(_NAMED_TASKS, len(values) // 2)
    high, low = (
        ", ".join(f"{plain(names[k])} ({values[k]:.3g})" for k in ranking[:count])
        for ranking in (order[::-1], order)
    )
    return high, low


def tasks_that_stand_out(model: BayesianEstimator, target: str) -> list[str]:
    fit = bayesian_fit(model)
    names = fit.schema.tasks
    if len(names) < 2 or not fit.schema.tasks_have_effects:
        return []
    lines = []
    levels = reading(fit).levels()
    kind = "task" if fit.schema.task_column is None else str(fit.schema.task_column)
    for j, task_levels in enumerate(levels.T[:MOST_SENTENCES]):
        which = f" ({fit.schema.class_names[j]})" if levels.shape[1] > 1 else ""
        high, low = _ends(task_levels, names)
        lines += [
            f"At average inputs, {_scale(fit, target)}{which} is highest for {kind} {high}, "
            f"and lowest for {low}."
        ]
    if (varied := reading(fit).most_varied()) is not None:
        name, coef = varied
        daily = any(x.clock and str(x.name) == name for x in fit.schema.inputs)
        unit = ", per day" if daily else ""
        high, low = _ends(coef, names)
        lines += [
            f"The tasks differ most in the effect of {name}{unit}: it is highest "
            f"for {kind} {high}, and lowest for {low}."
        ]
    if fit.likelihood.has_noise and model.noise_.max() > 1.5 * np.median(model.noise_):
        lines += [
            f"The noise, typically {np.median(model.noise_):.3g}, is largest for {kind} "
            f"{_ends(model.noise_, names)[0]}."
        ]
    return lines
