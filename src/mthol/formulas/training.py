"""Check a formula against its table, and turn both into a `FormulaSchema` and its `Rows`."""

import warnings
from collections.abc import Hashable
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers, Mask
from mthol.formulas.columns import FormulaColumns
from mthol.formulas.design import Design
from mthol.formulas.evaluation import column_names
from mthol.formulas.schema import FormulaSchema, NoiseColumn, joined_labels, positive_column
from mthol.formulas.syntax import Expression
from mthol.formulas.targets import evaluated, split_counts
from mthol.formulas.terms import GroupTerm
from mthol.formulas.values import Learned
from mthol.rows import Rows
from mthol.tables import columns
from mthol.tables.columns import Table, locate
from mthol.tables.groups import GroupContext, grouping_flaw
from mthol.tables.targets import TargetEncoding
from mthol.tables.training import learn


class Specification(NamedTuple):
    """A formula, the columns that go with it, and what it needs to know of the likelihood."""

    source: str
    weights: Hashable | None = None
    known_variance: Hashable | None = None
    noise_by: Hashable | None = None
    #: As in `Likelihood`.
    size_is: str | None = None

    def columns(self, frame: pd.DataFrame) -> FormulaColumns:
        names = list(frame.columns)
        given = {role: getattr(self, role) for role in ("weights", "known_variance", "noise_by")}
        reserved = [locate(role, name, names) for role, name in given.items() if name is not None]
        return FormulaColumns.of(self.source, names, reserved)


def with_targets(frame: pd.DataFrame, names: list[str]) -> Mask:
    """Mark the rows that have all of these columns."""
    is_missing = np.any([frame[name].isna().to_numpy() for name in names], axis=0)
    if is_missing.all():
        raise ValueError(f"The target {names[0]!r} is missing in every row.")
    if is_missing.any():
        where = columns.place(frame[names[0]], is_missing)
        warnings.warn(f"Left out the rows whose target is missing: {where}.", stacklevel=6)
    return ~is_missing


def _levels(frame: pd.DataFrame, names: list[str]) -> Integers:
    level = np.zeros(len(frame), np.intp)
    for name in names:
        codes, labels = pd.factorize(columns.labels(frame[name], f"The group column {name!r}"))
        level = np.unique(level * len(labels) + codes, return_inverse=True)[1]
    return level


def _names(term: GroupTerm) -> list[str]:
    return [column.text for column in term.columns]


def _estimable(terms: list[GroupTerm], frame: pd.DataFrame, learns_noise: bool) -> list[int]:
    """Any other is left out rather than refused, since a fold of a sound table may make it so."""
    kept: dict[int, Integers] = {}
    for number, term in enumerate(terms):
        level = _levels(frame, _names(term))
        effects = term.effects.has_intercept, term.effects.names
        rivals = {
            str(terms[k]): other
            for k, other in kept.items()
            if (terms[k].effects.has_intercept, terms[k].effects.names) == effects
        }
        flaw = grouping_flaw(level, rivals, learns_noise and effects == (True, []))
        if flaw is None:
            kept[number] = level
        else:
            message = (
                f"The grouping of {term} {flaw}, or remove the term. Until then it is left out."
            )
            warnings.warn(message, stacklevel=6)
    return list(kept)


def task_term(terms: list[GroupTerm], noise_by: Hashable | None) -> int | None:
    """The position of the one whose levels are the tasks, if any.

    It has an intercept. It is that of ``noise_by``, or else the first of those with the most terms.
    """
    candidates = [
        number
        for number, term in enumerate(terms)
        if term.effects.has_intercept and (noise_by is None or _names(term) == [noise_by])
    ]
    return max(candidates, key=lambda number: len(terms[number].effects.terms), default=None)


def task_parts(terms: list[GroupTerm], noise_by: Hashable | None) -> list[str]:
    """The columns whose labels together make a task."""
    number = task_term(terms, noise_by)
    if number is None:
        return [] if noise_by is None else [str(noise_by)]
    return _names(terms[number])


class LeftSide(NamedTuple):
    y: pd.Series
    trials: pd.Series | None
    #: The columns that a new table needs for its trials.
    trial_columns: list[str]


def left_side(
    left: Expression,
    specification: Specification,
    frame: pd.DataFrame,
    learned: dict[str, Learned],
    as_classes: bool,
) -> LeftSide:
    """As in glmer, a share of successes with ``weights`` is of that many trials."""
    target, trials = split_counts(left)
    if trials is not None and specification.size_is != "trials":
        raise left.place.error(
            "cbind() counts successes. Set likelihood='binomial' or likelihood='beta_binomial'."
        )
    y = evaluated(target, frame, learned, as_classes)
    if trials is not None:
        needed = list(column_names(trials, list(frame.columns)))
        return LeftSide(y, evaluated(trials, frame, learned, False).rename(str(trials)), needed)
    if specification.size_is != "trials" or specification.weights is None:
        return LeftSide(y, None, [])
    sizes = positive_column(frame, "weights", specification.weights)
    counts = columns.numbers(y, "y") * sizes
    counts = np.where(np.isclose(counts, counts.round(), rtol=0, atol=0.01), counts.round(), counts)
    name = str(specification.weights)
    return LeftSide(pd.Series(counts, frame.index, name=y.name), frame[name], [name])


def _as_category(column: pd.Series) -> pd.Series:
    """Whole numbers are spelled without a point, as they were before any gap made them floats."""
    if column.dtype.kind == "f" and (column.dropna().abs() < 2**53).all():
        column = column.astype("Int64") if (column.dropna() % 1 == 0).all() else column
    return column.astype("category")


def _noise_column(
    frame: pd.DataFrame, role: str, name: Hashable | None, power: float
) -> NoiseColumn | None:
    """Its values to this ``power`` are in proportion to the rows' variances."""
    if name is None:
        return None
    typical = np.mean(positive_column(frame, role, name) ** power) ** power
    return NoiseColumn(role, name, float(typical))


def _copies(
    specification: Specification, frame: pd.DataFrame, left: LeftSide, sample_weight: Table
) -> Floats | None:
    """Without noise, ``weights`` multiply the log likelihood, unless they are the trials."""
    is_trials = left.trials is not None and left.trial_columns == [specification.weights]
    if specification.weights is None or specification.size_is == "noise" or is_trials:
        return sample_weight
    weights = positive_column(frame, "weights", specification.weights)
    return weights if sample_weight is None else weights * sample_weight


def learn_formula(
    specification: Specification,
    frame: pd.DataFrame,
    targets: TargetEncoding,
    as_classes: bool,
    sample_weight: Floats | None = None,
    row_noise: Floats | None = None,
) -> tuple[FormulaSchema, Rows]:
    """Every row of the frame has a target."""
    roles, learned = specification.columns(frame), dict[str, Learned]()
    left = left_side(roles.formula.target, specification, frame, learned, as_classes)
    has_noise = specification.size_is == "noise"
    learns_noise = has_noise and specification.known_variance is None and row_noise is None
    numbers = _estimable(roles.formula.groups, frame, learns_noise)
    terms = [roles.formula.groups[number] for number in numbers]
    first = task_term(terms, specification.noise_by)
    parts = task_parts(terms, specification.noise_by)
    further = [k for k in range(len(terms)) if k != first]
    groups = {frozenset(parts): parts}
    for k in further:
        groups.setdefault(frozenset(_names(terms[k])), _names(terms[k]))

    labels = [name for group in groups.values() for name in group]
    needed = list(dict.fromkeys([*roles.inputs, *labels, *left.trial_columns]))
    X = {name: frame[name] for name in needed}
    X |= {name: _as_category(frame[name]) for name in roles.categories}
    task_column = ":".join(parts) or None
    if len(parts) > 1:
        X[str(task_column)] = joined_labels(frame, parts)
    if left.trials is not None:
        X[str(left.trials.name)] = left.trials
    # Even a model of a mean alone needs a table with rows.
    table = pd.DataFrame(X or {roles.targets[0]: left.y})
    schema, rows = learn(
        table,
        left.y,
        task_column,
        targets,
        _copies(specification, frame, left, sample_weight),
        row_noise,
        None if left.trials is None else ("trials", str(left.trials.name)),
        list(groups.values())[1:],
        GroupContext(all_inputs=roles.inputs),
    )
    fitted = frame.iloc[rows.position] if rows.num_rows < len(frame) else frame
    design = Design.learn(
        specification.source,
        roles.dot,
        [numbers[k] for k in ([] if first is None else [first]) + further],
        schema.inputs,
        rows,
        lambda bad: columns.place(fitted.iloc[:, 0], bad),
    )
    design.learned.update(learned | design.learned)
    sources = [list(groups).index(frozenset(_names(terms[k]))) for k in further]
    of_table: dict[str, Any] = {field.name: getattr(schema, field.name) for field in fields(schema)}
    of_table["columns"] = needed
    with_formula = FormulaSchema(
        **of_table,
        design=design,
        task_parts=parts,
        level_sources=np.array(sources, np.intp),
        tasks_have_effects=first is not None,
        precision=_noise_column(fitted, "weights", specification.weights, -1)
        if has_noise
        else None,
        variance=_noise_column(fitted, "known_variance", specification.known_variance, 1),
    )
    return with_formula, with_formula.with_noise_columns(rows, fitted)
