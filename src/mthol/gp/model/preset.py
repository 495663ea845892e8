"""From an estimator's arguments and a table, to the terms of a GP. `docs/gp.md` lists them."""

from collections.abc import Mapping
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse

from mthol.gp.model.pilot.timeline import Timeline
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms import NAMED, courses, curves, lines, related, seasonal
from mthol.gp.model.terms.context import TermContext
from mthol.gp.model.terms.flat_prior import determined_slopes, varies_within
from mthol.gp.model.terms.groupings import grouping_terms
from mthol.gp.model.terms.kernel_term import KernelTerm
from mthol.gp.model.terms.means import means_term
from mthol.gp.model.terms.named_kernels import KernelChoice
from mthol.gp.model.terms.noise import noise_term
from mthol.gp.model.terms.related import RelatedTerm
from mthol.gp.model.terms.sizes import TableSize
from mthol.rules import Rules

#: The keys of a ``kernel`` dict that name no grouping.
TERM_KEYS = ("related", *NAMED)
_FEW_ANCHORS = 32
_MANY_ANCHORS = 128


class ColumnRoles(NamedTuple):
    """What the columns of the rows at hand are."""

    input_names: list[str]
    #: The position of the time among the inputs.
    time: int | None = None
    #: The number of levels of each further grouping, by its name.
    groupings: Mapping[str, int] = {}


class GPPreset(NamedTuple):
    """The choices that make a model. Its priors then take their sizes from the rows at hand."""

    #: The user's terms by their keys; None for the default sum.
    choices: Mapping[str, Any] | None
    size: TableSize
    #: The inputs whose shared slopes have a flat prior.
    determined: frozenset[str]
    rules: Rules
    #: The inputs that are constant in each task, and whose effects may change with time.
    traits: frozenset[str] = frozenset()
    #: What the pilot chose: the seasons, and whether logarithms are fitted.
    timeline: Timeline | None = None
    in_logs: bool = False

    @classmethod
    def resolve(
        cls,
        problem: GPProblem,
        columns: ColumnRoles,
        kernel: KernelChoice | Mapping[str, Any],
        solver_suits_sums: bool = True,
        rules: Rules = Rules(),  # noqa: B008
    ) -> Self:
        """The default is one related term where a sum would have no quick solver."""
        rows, in_time = problem.rows, columns.time is not None
        size = TableSize.of(rows.X, rows.task)
        is_dense = not scipy.sparse.issparse(rows.X)
        can_be_a_sum = in_time or (solver_suits_sums and is_dense and size.affords_a_sum)
        in_logs = problem.likelihood.is_in_logs
        preset = cls(None, size, frozenset(), rules, timeline=problem.timeline, in_logs=in_logs)
        if kernel is not None or not can_be_a_sum:
            choices = kernel if isinstance(kernel, Mapping) else {"related": kernel}
            return preset._replace(choices=choices)
        X, names = problem.inputs(rows.X), columns.input_names
        determined = compress(names, determined_slopes(X, rows.task, rows.weight))
        traits = compress(names, courses.traits_of(X, rows.task, columns.time))
        return preset._replace(determined=frozenset(determined), traits=frozenset(traits))

    def terms(self, problem: GPProblem, columns: ColumnRoles) -> GPTerms:
        is_determined = np.array(
            [name in self.determined for name in columns.input_names] or [False]
        )
        context = TermContext(
            problem, self.size, columns.time, columns.groupings, is_determined, self.rules
        )
        related_term: RelatedTerm | None
        if self.choices is None:
            traits = [j for j, name in enumerate(columns.input_names) if name in self.traits]
            if columns.time is None:
                related_term, kernel_terms = _default_terms(context)
            else:
                related_term, kernel_terms = _default_terms_in_time(context, columns.time, traits)
        else:
            related_term, kernel_terms = _users_terms(context, self.choices)
        kernel_terms += grouping_terms(context, self.choices or {})
        # Intercepts in one unit for all the tasks can stand for their means.
        has_intercepts = self.choices is None and problem.num_tasks > 1
        means = None
        if not has_intercepts or context.targets.unit is None:
            means = means_term(problem.units.mean_prior()[1], is_integrated=bool(kernel_terms))
        noise = None
        if problem.likelihood.has_noise:
            integrates_spread = self.size.has_few_tasks and self.rules.open_noise_spread
            common_share = max(problem.common_noise, 1 - context.series_credibility)
            noise = noise_term(common_share, integrates_spread)
        return GPTerms.of(related_term, kernel_terms, means, noise, problem.units)


def _users_terms(
    context: TermContext, choices: Mapping[str, Any]
) -> tuple[RelatedTerm | None, list[KernelTerm]]:
    keys = set(choices) - set(context.groupings)
    if not choices or not keys <= set(TERM_KEYS):
        raise ValueError(
            f"kernel has the terms {list(choices)}, but they must be among "
            f"{', '.join(map(repr, TERM_KEYS))} and the group_columns, which are "
            f"{list(context.groupings)}."
        )
    terms = [term for key in NAMED if key in keys for term in NAMED[key](context, choices[key])]
    terms += seasonal.seasons(context, needs_features=False)
    if context.time is not None and "own" not in keys:
        terms += courses.own_drifts(context, context.time)
        terms.append(courses.own_courses(context, context.time))
    if "related" not in keys:
        return None, terms
    return related.users_related_term(context, choices["related"]), terms


def _default_terms(context: TermContext) -> tuple[RelatedTerm, list[KernelTerm]]:
    """In a large table, what couples the tasks is spanned by anchors, for `Blocks`."""
    size = context.size
    in_blocks = size.is_large(in_time=False) and size.suits_blocks(False, _FEW_ANCHORS)
    shared, own = (
        curves.following_related_lengths(curve, context.num_inputs)
        for curve in (
            curves.shared_curve(context, _MANY_ANCHORS if in_blocks else None),
            curves.own_curves(context),
        )
    )
    line_terms = [lines.shared_line(context)]
    if context.problem.num_tasks > 1:
        line_terms.append(lines.own_lines(context))
    related_term = related.default_related_term(context, _FEW_ANCHORS if in_blocks else None)
    if context.problem.likelihood.has_noise and context.rules.resolved_curves:
        related_term = related_term._replace(needs_neighbors=True)
        shared, own = (curve._replace(needs_neighbors=True) for curve in (shared, own))
    return related_term, [shared, *line_terms, own]


def _default_terms_in_time(
    context: TermContext, time: int, traits: list[int]
) -> tuple[RelatedTerm, list[KernelTerm]]:
    """Times that the tasks share need no anchors, since `Blocks` has a feature for each."""
    size, task = context.size, context.problem.rows.task
    is_large = size.is_large(in_time=True)
    in_blocks = is_large and size.suits_blocks(True, _FEW_ANCHORS)
    shares_times = len(np.unique(context.X[:, time])) <= max(2 * size.largest_task, _MANY_ANCHORS)
    anchors = _FEW_ANCHORS if in_blocks and not shares_times else None

    terms = []
    if context.num_inputs > 1:
        curve_anchors = _MANY_ANCHORS if in_blocks else _FEW_ANCHORS
        terms.append(curves.shared_curve(context, curve_anchors if is_large else None))
    terms += courses.shared_courses(context, time, anchors)
    # A flat slope would carry any chance trend on for ever. It is needed only where the time could
    # confound another input.
    could_confound = np.delete(varies_within(context.X, task), time).any()
    terms.append(lines.shared_line(context, idle=None if could_confound else time))
    if traits and context.rules.trait_drift:
        terms.append(courses.trait_drift(context, time, traits))
    if context.problem.num_tasks > 1:
        terms += [lines.own_lines(context), *courses.own_drifts(context, time)]
    terms += seasonal.seasons(context, needs_features=anchors is not None)
    return related.default_related_term(context, anchors), terms
