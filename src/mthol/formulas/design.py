"""From a table's encoded inputs to a formula's columns, and the part that each plays."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, Integers, Mask
from mthol.formulas.coding import Coded, coded_terms, subject
from mthol.formulas.evaluation import Evaluator, names_in_steps
from mthol.formulas.syntax import Expression
from mthol.formulas.terms import FACTOR_CALLS, Formula, TermList, expand
from mthol.formulas.values import FactorValues, Learned, Value
from mthol.rows import Rows
from mthol.tables.columns import listing, plain
from mthol.tables.inputs import Input


class EffectBlock(NamedTuple):
    """The effects of the population, or of each level of a grouping."""

    #: The model's columns in which it has slopes.
    columns: Integers
    has_intercept: bool
    #: The effects that a table lists: ``recoding`` times the slopes and then the intercept.
    names: list[str]
    recoding: Floats


class Wiggles(NamedTuple):
    """The columns of a smooth's curves."""

    name: str
    columns: Integers


class _Assembly:
    """It gathers the model's columns from each block's in turn, and takes equal ones once."""

    def __init__(self) -> None:
        self.names: list[str] = []
        #: Each one's position among all that the blocks offered.
        self.taken: list[int] = []
        self.is_centred: list[bool] = []
        self.wiggles: list[Wiggles] = []
        #: The names of those that are the same in every row, and so have no effect.
        self.constants: list[str] = []
        self._offered = 0
        self._shared: dict[str, int] = {}

    def _column(self, name: str, position: int, is_centred: bool) -> int:
        """Centring only moves a block's intercept, so a block without one needs its own copy."""
        if is_centred and name in self._shared:
            return self._shared[name]
        if is_centred:
            self._shared[name] = len(self.names)
        self.names.append(name)
        self.taken.append(position)
        self.is_centred.append(is_centred)
        return len(self.names) - 1

    def block(self, effects: TermList, parts: list[Coded]) -> tuple[EffectBlock, list[list[int]]]:
        """With the columns of each of its terms.

        Indicators that add up to 1 become an intercept and all but the first of them.
        """
        exhaustive = (part for part in parts if part.are_exhaustive and not effects.has_intercept)
        cells = next(exhaustive, None)
        has_intercept = effects.has_intercept or cells is not None
        columns: dict[str, int] = {}
        by_term: list[list[int]] = [[] for _ in effects.terms]
        # For each listed effect, the columns whose slopes add up to it; None is the intercept.
        listed: dict[str, list[str | None]] = {"intercept": [None]} if effects.has_intercept else {}
        for part in parts:
            first_new = len(self.names)
            is_idle = np.ptp(part.values, axis=0) == 0
            if not has_intercept:
                is_idle &= part.values[0] == 0
            is_first_cell = part is cells
            for k, name in enumerate(part.names):
                if is_first_cell and part.values[:, k].any():
                    listed[name] = [None]
                    is_first_cell = False
                elif is_idle[k]:
                    self.constants += [] if part.are_wiggles else [name]
                elif name not in columns:
                    columns[name] = self._column(name, self._offered + k, has_intercept)
                    by_term[part.term].append(columns[name])
                    if not part.are_wiggles:
                        listed[name] = [name, None] if part is cells else [name]
            self._offered += len(part.names)
            if part.are_wiggles and len(self.names) > first_new:
                new = np.arange(first_new, len(self.names))
                self.wiggles.append(Wiggles(effects.names[part.term], new))
        order = [*sorted(columns, key=columns.__getitem__), None]
        recoding = np.array([[x in addends for x in order] for addends in listed.values()], float)
        positions = np.array(sorted(columns.values()), np.intp)
        block = EffectBlock(
            positions, has_intercept, list(listed), recoding.reshape(-1, len(order))
        )
        return block, by_term


@dataclass(frozen=True, eq=False)
class Design:
    """All that is needed to make a formula's columns again, for new rows."""

    source: str
    #: The columns that a ``.`` stands for.
    dot: tuple[str, ...]
    #: The positions of the formula's grouping terms that the model has, in the model's order.
    group_terms: list[int]
    #: As in `Evaluator`.
    learned: dict[str, Learned]
    #: ``(2, encoded inputs)``: their least and greatest training values.
    bounds: Floats
    #: Their training means.
    means: Floats
    names: list[str]
    #: Which of all the blocks' columns the model's are.
    taken: Integers
    is_centred: Mask
    population: EffectBlock
    #: The columns of each of the population's terms.
    term_columns: list[Integers]
    groupings: list[EffectBlock]
    wiggles: list[Wiggles]

    @cached_property
    def formula(self) -> Formula:
        return expand(self.source, self.dot)

    @classmethod
    def learn(
        cls,
        source: str,
        dot: tuple[str, ...],
        group_terms: list[int],
        inputs: list[Input],
        rows: Rows,
        place: Callable[[Mask], str],
    ) -> Self:
        """From rows without gaps. ``place`` names the first of some rows."""
        nothing = np.zeros(0, np.intp)
        blank = EffectBlock(nothing, True, [], np.zeros((0, 1)))
        X = rows.X
        design = cls(
            source=source,
            dot=dot,
            group_terms=group_terms,
            learned={},
            bounds=np.array([X.min(0), X.max(0)]),
            means=rows.weight / rows.weight.sum() @ X,
            names=[],
            taken=nothing,
            is_centred=nothing > 0,
            population=blank,
            term_columns=[],
            groupings=[],
            wiggles=[],
        )
        design.require_finite(inputs, X, place)
        assembly = _Assembly()
        of_population, *of_groupings = (assembly.block(*x) for x in design._blocks(inputs, X))
        population, term_columns = of_population
        if assembly.constants:
            warnings.warn(
                "These are the same in every row, so their effects cannot be estimated, and are "
                f"taken as 0: {listing(list(dict.fromkeys(assembly.constants)))}.",
                stacklevel=6,
            )
        return replace(
            design,
            names=assembly.names,
            taken=np.array(assembly.taken, np.intp),
            is_centred=np.array(assembly.is_centred, bool),
            population=population,
            term_columns=[np.array(columns, np.intp) for columns in term_columns],
            groupings=[block for block, _ in of_groupings],
            wiggles=assembly.wiggles,
        )

    def _evaluator(self, inputs: list[Input], X: Floats) -> Evaluator:
        values: dict[str, Value] = {}
        end = 0
        for column in inputs:
            cells = X[:, end : end + len(column.names)]
            end += len(column.names)
            if column.levels is None:
                values[str(column.name)] = cells[:, 0]
            else:
                values[str(column.name)] = FactorValues(list(map(plain, column.levels)), cells)
        return Evaluator(values.get, len(X), self.learned)

    def _blocks(self, inputs: list[Input], X: Floats) -> Iterator[tuple[TermList, list[Coded]]]:
        evaluate, formula = self._evaluator(inputs, X), self.formula
        values = {str(variable): evaluate(variable) for variable in formula.variables()}
        all_effects = [formula.population, *(formula.groups[k].effects for k in self.group_terms)]
        for number, effects in enumerate(all_effects):
            yield effects, list(coded_terms(effects, lambda x: values[str(x)], number > 0))

    def require_finite(self, inputs: list[Input], X: Floats, place: Callable[[Mask], str]) -> None:
        evaluate = self._evaluator(inputs, X)
        for variable in self.formula.variables():
            for part in coded_terms(TermList(False, ((variable,),)), evaluate, False):
                # The product of two larger numbers could overflow.
                if (bad := ~(np.abs(part.values) < 1e150).all(1)).any():
                    raise variable.place.error(
                        f"{variable} is not a finite number in {place(np.asarray(bad))}. Correct "
                        "the values there, or leave those rows out."
                    )

    def _columns(self, inputs: list[Input], X: Floats) -> Floats:
        """With the offset as a last one."""
        offered = [part.values for _, parts in self._blocks(inputs, X) for part in parts]
        offsets = map(self._evaluator(inputs, X).numbers, self.formula.offsets)
        offset = sum(offsets, np.zeros(len(X)))
        return np.column_stack([*offered, offset])[:, np.append(self.taken, -1)]

    def apply(self, inputs: list[Input], X: Floats) -> tuple[Floats, Floats | None]:
        """The model's columns, and the offset if there is one.

        The values that stand for a gap can leave a function's domain. They are then held to the
        training range. A user's own rows have been through `require_finite`.
        """
        columns = self._columns(inputs, X)
        if (outside := ~np.isfinite(columns).all(1)).any():
            columns[outside] = self._columns(inputs, X[outside].clip(*self.bounds))
        return columns[:, :-1], columns[:, -1] if self.formula.offsets else None

    # What the formula says of the table's columns.

    def jumps_in(self, name: str) -> bool:
        return any(name in names_in_steps(variable) for variable in self.formula.variables())

    def is_linear_in(self, names: list[Hashable], numbers: list[Hashable]) -> bool:
        """Whether the columns are in all these inputs, of which some are ``numbers``."""

        def is_plain(variable: Expression) -> bool:
            inner = variable.arguments[0] if variable.is_call("offset") else variable
            is_category = variable.is_call(*FACTOR_CALLS) and subject(variable).text not in numbers
            return (subject(variable) if is_category else inner).kind == "name"

        blocks = self.formula.population, *(term.effects for term in self.formula.groups)
        terms = [term for effects in blocks for term in effects.terms]
        for term in terms + [(offset,) for offset in self.formula.offsets]:
            using = [x for x in term if any(y.kind == "name" and y.text in names for y in x.walk())]
            if len(using) > 1 or not all(map(is_plain, using)):
                return False
        return True

    def levels_of(self, column: Input, inputs: list[Input]) -> list[object] | None:
        """In the formula's order, if it makes a factor of this input."""
        evaluate = self._evaluator(inputs, self.bounds)
        for variable in self.formula.variables():
            if _is_column(subject(variable), column):
                value = evaluate(variable)
                if isinstance(value, FactorValues):
                    return value.labels
        return None


def _is_column(expression: Expression, column: Input) -> bool:
    return expression.kind == "name" and expression.text == str(column.name)
