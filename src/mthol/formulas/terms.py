"""Expand a formula's operators into its terms, by Wilkinson and Rogers's rules as R has them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from mthol.formulas.syntax import Expression, Place, parse

MOST_TERMS = 500
MOST_GROUP_TERMS = 50
# The products that one operator may try, before equal ones are merged.
_MOST_PRODUCTS = 20 * MOST_TERMS
#: These make a factor of their first argument.
FACTOR_CALLS = ("factor", "as.factor", "C", "ordered", "relevel")
#: A term is a product of variables, which go by their spellings.
Product = frozenset[str]


class TermList(NamedTuple):
    """The population's, or those on the left of a bar."""

    has_intercept: bool
    #: The variables of each term. Terms of fewer come first.
    terms: tuple[tuple[Expression, ...], ...]

    @property
    def names(self) -> list[str]:
        return [":".join(map(str, term)) for term in self.terms]


class GroupTerm(NamedTuple):
    """``(effects | grouping)``, whose effects are correlated."""

    effects: TermList
    #: The columns whose labels together make a level.
    columns: tuple[Expression, ...]

    @property
    def grouping(self) -> str:
        return ":".join(column.text for column in self.columns)

    def __str__(self) -> str:
        effects = ["1" if self.effects.has_intercept else "0", *self.effects.names]
        return f"({' + '.join(effects)} | {self.grouping})"


class Formula(NamedTuple):
    target: Expression
    population: TermList
    offsets: list[Expression]
    groups: list[GroupTerm]
    #: Where those are written.
    bars: list[Place]

    def without_groups(self) -> str:
        """Its text, with each grouping's term replaced by the intercept that it has already."""
        source = self.target.place.source
        for _, start, end in sorted(self.bars, reverse=True):
            source = f"{source[:start]}{self.population.has_intercept:d}{source[end:]}"
        return source

    def variables(self) -> Iterator[Expression]:
        """All that is computed from the inputs."""
        for effects in (self.population, *(term.effects for term in self.groups)):
            yield from {str(x): x for term in effects.terms for x in term}.values()
        yield from self.offsets


class _Expansion:
    """That of one side of a bar, or of the whole right side. ``dot`` has the columns of a ``.``."""

    def __init__(self, whole: Expression, dot: Sequence[str] = ()) -> None:
        self.dot = dot
        self.has_intercept = True
        self.variables: dict[str, Expression] = {}
        self.offsets: list[Expression] = []
        self.bars: list[Expression] = []
        self.products = self._sum([whole], is_outermost=True)

    def effects(self) -> TermList:
        terms = (
            tuple(x for name, x in self.variables.items() if name in product)
            for product in sorted(self.products, key=len)
        )
        return TermList(self.has_intercept, tuple(terms))

    def _sum(self, addends: Iterable[Expression], is_outermost: bool = False) -> list[Product]:
        """Only the outermost sums may hold an intercept, an offset or a bar."""
        products: list[Product] = []
        for signed in addends:
            is_removed = signed.bare.is_operator("-", operands=1)
            has_sign = signed.bare.is_operator("-", "+", operands=1)
            addend = (signed.bare.arguments[0] if has_sign else signed).bare
            if is_outermost and addend.kind == "number" and float(addend.text) in (0, 1):
                self.has_intercept = bool(float(addend.text)) != is_removed
            elif is_removed:
                removed = set(self._products(addend))
                products = [product for product in products if product not in removed]
            elif is_outermost and addend.is_operator("|", "||"):
                self.bars.append(addend)
            elif is_outermost and addend.is_call("offset"):
                self.offsets.append(addend)
            elif addend.kind == "sum":
                products += self._sum(addend.arguments, is_outermost)
            else:
                products += self._products(addend)
            products = _distinct(products, addend)
        return products

    def _variable(self, variable: Expression) -> Product:
        self.variables.setdefault(str(variable), variable)
        return frozenset([str(variable)])

    def _products(self, expression: Expression) -> list[Product]:
        expression = expression.bare
        if expression.kind == "sum":
            return self._sum(expression.arguments)
        if expression.kind == "name" and expression.text == "." and self.dot:
            return [self._variable(expression._replace(text=name)) for name in self.dot]
        if expression.kind in ("name", "call") and not expression.is_call("offset"):
            return [self._variable(expression)]
        if not expression.is_operator(":", "*", "/", "^", "%in%"):
            raise _misplaced(expression)
        left, right = expression.arguments
        outer = self._products(left)
        if expression.text == "^":
            return _power(outer, right, expression)
        inner = self._products(right)
        all_outer = [frozenset().union(*outer)]
        if expression.text == "/":
            return _distinct(outer + _crossed(all_outer, inner, expression), expression)
        if expression.text == "%in%":
            return _crossed(outer, [frozenset().union(*inner)], expression)
        crossed = _crossed(outer, inner, expression)
        return crossed if expression.text == ":" else _distinct(outer + inner + crossed, expression)


def _misplaced(expression: Expression) -> ValueError:
    if expression.is_operator("|", "||") or expression.is_call("offset"):
        message = "This must be a term of its own, added to the others, as in y ~ x + (1 | g)."
    elif expression.kind == "text":
        message = "Text is no term. For a column's name, use backticks, as in `body mass`."
    else:
        message = "This is no term. For arithmetic on columns, put it in I(), as in I(2*x)."
    return expression.place.error(message)


def _too_many(where: Expression) -> ValueError:
    return where.place.error(f"The formula has over {MOST_TERMS} terms. Take fewer interactions.")


def _distinct(products: Iterable[Product], where: Expression) -> list[Product]:
    distinct = [product for product in dict.fromkeys(products) if product]
    if len(distinct) > MOST_TERMS:
        raise _too_many(where)
    return distinct


def _crossed(outer: list[Product], inner: list[Product], where: Expression) -> list[Product]:
    if len(outer) * len(inner) > _MOST_PRODUCTS:
        raise _too_many(where)
    return _distinct((first | second for first in outer for second in inner), where)


def _power(base: list[Product], exponent: Expression, where: Expression) -> list[Product]:
    """All the interactions of up to so many of these terms."""
    order = float(exponent.bare.text) if exponent.bare.kind == "number" else 0.0
    if order < 1 or not order.is_integer():
        raise exponent.place.error(
            "An order of interactions must be a whole number, as in (a+b)^2."
        )
    if len(base) == 1 and order > 1:
        raise where.place.error(f"One term has no interactions. For its power, write I({where}).")
    products = base
    for _ in range(min(int(order), len(base)) - 1):
        products = _distinct(products + _crossed(products, base, where), where)
    return products


def _label_columns(variable: Expression) -> list[Expression]:
    """Any column of labels is a factor already."""
    if variable.is_call(*FACTOR_CALLS) and variable.arguments:
        return _label_columns(variable.arguments[0].bare)
    if variable.is_call("interaction") and variable.arguments:
        return [name for x in variable.arguments for name in _label_columns(x.bare)]
    if variable.kind != "name":
        raise variable.place.error("A grouping must be columns, as in (1 | school/class).")
    return [variable]


def _group_terms(bar: Expression) -> Iterator[GroupTerm]:
    left, right = sides = [_Expansion(side) for side in bar.arguments]
    if extra := [x for side in sides for x in (*side.bars, *side.offsets)]:
        raise _misplaced(extra[0])
    effects = left.effects()
    if not (effects.has_intercept or effects.terms) or not right.products:
        raise bar.place.error("This needs effects before the bar, and a column after: (1 | g).")
    parts = [effects]
    if bar.text == "||":
        parts = [TermList(True, ())] * effects.has_intercept
        parts += [TermList(False, (term,)) for term in effects.terms]
    for grouping in right.effects().terms:
        columns = {x.text: x for variable in grouping for x in _label_columns(variable)}
        yield from (GroupTerm(part, tuple(columns.values())) for part in parts)


@lru_cache(64)
def expand(source: str, dot: tuple[str, ...] = ()) -> Formula:
    """``dot`` has the columns that a ``.`` stands for. Without any, it stays as a name."""
    target, right = parse(source)
    if right.is_operator("|", "||"):
        raise right.place.error("A grouping's term needs brackets, as in y ~ x + (1 | g).")
    expansion = _Expansion(right, dot)
    groups: dict[tuple[object, ...], GroupTerm] = {}
    for bar in expansion.bars:
        for term in _group_terms(bar):
            columns = frozenset(column.text for column in term.columns)
            groups.setdefault((columns, term.effects.has_intercept, *term.effects.names), term)
            if len(groups) > MOST_GROUP_TERMS:
                raise bar.place.error(f"The formula has over {MOST_GROUP_TERMS} grouping terms.")
    bars = [bar.place for bar in expansion.bars]
    return Formula(target.bare, expansion.effects(), expansion.offsets, list(groups.values()), bars)
