"""Parse a formula's text into a tree of expressions that know their places in it."""

from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

import lark

MOST_CHARACTERS = 4000
#: How deep expressions may lie within each other. A sum of any length counts once.
MOST_DEPTH = 40
# The characters that a message shows on either side of a mistake.
_CONTEXT = 35

# R's precedence, from the loosest operator to the tightest.
_GRAMMAR = r"""
?start: either | either TILDE either -> binary
?either: both | either BAR both -> binary
?both: negation | both AND negation -> binary
?negation: comparison | NOT negation -> unary
?comparison: sum | sum COMPARE sum -> binary
?sum: product (SIGN product)*
?product: special | product TIMES special -> binary
?special: cross | special SPECIAL cross -> binary
?cross: signed | cross COLON signed -> binary
?signed: power | SIGN signed -> unary
?power: atom | atom POWER signed -> binary
?atom: NAME -> name | QUOTED -> name | NUMBER -> number | TEXT -> text
    | OPEN either CLOSE -> brackets
    | NAME OPEN (argument ("," argument)*)? CLOSE -> call
argument: (NAME "=")? either

TILDE: "~"
BAR: "||" | "|"
AND: "&"
NOT: "!"
COMPARE.1: "<=" | ">=" | "==" | "!=" | "<" | ">"
SIGN: "+" | "-"
TIMES: "*" | "/"
SPECIAL: "%in%" | "%/%" | "%%"
COLON: ":"
POWER.1: "^" | "**"
OPEN: "("
CLOSE: ")"
NAME: /([^\W0-9]|\.(?![0-9]))[\w.]*/
QUOTED: /`[^`]+`/
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
TEXT: /"[^"]*"|'[^']*'/
%ignore /\s+/
"""
_TIGHT = (":", "^", "/", "*")


class Place(NamedTuple):
    """Some characters of a formula."""

    source: str
    start: int
    end: int

    def error(self, message: str) -> ValueError:
        """One that shows the formula under the message, and points at these characters."""
        first = max(0, self.start - _CONTEXT)
        end = min(self.end, self.start + 2 * _CONTEXT)
        shown = "".join(x if x.isprintable() else " " for x in self.source[first : end + _CONTEXT])
        pointer = " " * (self.start - first) + "^" * max(1, end - self.start)
        return ValueError(f"{message}\n  {shown}\n  {pointer}")


class Expression(NamedTuple):
    """An operator's ``text`` is its symbol. A "sum" adds its arguments, some of them negated."""

    kind: Literal["name", "number", "text", "call", "operator", "sum", "brackets"]
    text: str
    place: Place
    arguments: tuple["Expression", ...] = ()
    #: For a call, the name that each argument was given, or None.
    keywords: tuple[str | None, ...] = ()
    depth: int = 0

    def __str__(self) -> str:
        """One spelling, whatever spaces were typed."""
        parts = list(map(str, self.arguments))
        if self.kind == "call":
            pairs = zip(self.keywords, parts, strict=True)
            return f"{self.text}({', '.join(f'{k}={x}' if k else x for k, x in pairs)})"
        if self.kind == "brackets":
            return f"({parts[0]})"
        if self.kind == "sum":
            signed = (f" - {x[1:]}" if x.startswith("-") else f" + {x}" for x in parts[1:])
            return parts[0] + "".join(signed)
        if self.kind == "operator":
            symbol = self.text if self.text in _TIGHT else f" {self.text} "
            return symbol.join(parts) if len(parts) > 1 else self.text + parts[0]
        return repr(self.text) if self.kind == "text" else self.text

    def is_operator(self, *symbols: str, operands: int = 2) -> bool:
        return self.kind == "operator" and self.text in symbols and len(self.arguments) == operands

    def is_call(self, *names: str) -> bool:
        return self.kind == "call" and self.text in names

    @property
    def bare(self) -> "Expression":
        """Without any brackets about it."""
        return self.arguments[0].bare if self.kind == "brackets" else self

    def walk(self) -> Iterator["Expression"]:
        """Itself, and all that it holds."""
        yield self
        for argument in self.arguments:
            yield from argument.walk()


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", lexer="basic")


@lark.v_args(inline=True)
class _Builder(lark.visitors.Transformer_NonRecursive[lark.Token, Expression]):
    """Each method makes the expression of the grammar's rule of its name."""

    def __init__(self, source: str) -> None:
        super().__init__(visit_tokens=False)
        self.source = source

    def _place(self, first: lark.Token | Expression, last: lark.Token | Expression) -> Place:
        start = first.place.start if isinstance(first, Expression) else first.start_pos
        end = last.place.end if isinstance(last, Expression) else last.end_pos
        return Place(self.source, start or 0, end or 0)

    def _checked(self, expression: Expression) -> Expression:
        depth = 1 + max((argument.depth for argument in expression.arguments), default=0)
        if depth > MOST_DEPTH:
            raise expression.place.error(
                f"The formula nests over {MOST_DEPTH} operations. Make a column of part of it."
            )
        return expression._replace(depth=depth)

    def name(self, token: lark.Token) -> Expression:
        return Expression("name", token.strip("`"), self._place(token, token))

    def number(self, token: lark.Token) -> Expression:
        return Expression("number", str(token), self._place(token, token))

    def text(self, token: lark.Token) -> Expression:
        return Expression("text", token[1:-1], self._place(token, token))

    def brackets(self, left: lark.Token, inner: Expression, right: lark.Token) -> Expression:
        return self._checked(Expression("brackets", "", self._place(left, right), (inner,)))

    def unary(self, symbol: lark.Token, operand: Expression) -> Expression:
        place = self._place(symbol, operand)
        return self._checked(Expression("operator", str(symbol), place, (operand,)))

    def binary(self, left: Expression, symbol: lark.Token, right: Expression) -> Expression:
        text = symbol.replace("**", "^")
        return self._checked(Expression("operator", text, self._place(left, right), (left, right)))

    def sum(self, first: Expression, *rest: lark.Token | Expression) -> Expression:
        addends = [first]
        for sign, operand in zip(rest[::2], rest[1::2], strict=True):
            assert isinstance(sign, lark.Token)
            assert isinstance(operand, Expression)
            addends.append(self.unary(sign, operand) if sign == "-" else operand)
        return self._checked(Expression("sum", "", self._place(first, rest[-1]), tuple(addends)))

    def call(self, name: lark.Token, _: lark.Token, *rest: lark.Tree[lark.Token]) -> Expression:
        given = [argument.children for argument in rest[:-1]]
        arguments = tuple(parts[-1] for parts in given)
        keywords = tuple(str(parts[0]) if len(parts) > 1 else None for parts in given)
        place = self._place(name, rest[-1])  # type: ignore[arg-type]
        return self._checked(Expression("call", str(name), place, arguments, keywords))  # type: ignore[arg-type]


def _mistake(source: str, error: lark.UnexpectedInput) -> ValueError:
    if isinstance(error, lark.UnexpectedCharacters):
        start = error.pos_in_stream or 0
        is_quote = error.char in "`'\""
        remedy = "Close the quote." if is_quote else "If a column's name has it, put that in `...`."
        message = f"The formula cannot have {error.char!r} here. {remedy}"
        return Place(source, start, start + 1).error(message)
    assert isinstance(error, lark.UnexpectedToken)
    token = error.token
    if token.type == "$END":
        lacking = "a ')'" if source.count("(") > source.count(")") else "a term"
        return Place(source, len(source), len(source)).error(f"The formula lacks {lacking} here.")
    remedy = "Remove it, or add what is missing before it."
    if token.type in ("NAME", "NUMBER"):
        remedy = "Put + between terms, or backticks about a column's name, as in `body mass`."
    message = f"The formula cannot have {str(token)[:_CONTEXT]!r} here. {remedy}"
    return Place(source, token.start_pos or 0, token.end_pos or 0).error(message)


def parse(source: object) -> tuple[Expression, Expression]:
    """The left side and the right side."""
    if not isinstance(source, str):
        raise TypeError(
            f"formula must be text, such as 'y ~ x + (1 | g)', not a {type(source).__name__}."
        )
    if len(source) > MOST_CHARACTERS:
        raise ValueError(
            f"The formula has {len(source):,} characters, and the limit is {MOST_CHARACTERS:,}. "
            "Write . for all the other columns, or use MultiTaskRegressor."
        )
    try:
        whole = _Builder(source).transform(_parser().parse(source))
    except lark.UnexpectedInput as error:
        raise _mistake(source, error) from None
    except lark.exceptions.VisitError as error:
        raise error.orig_exc from None
    if not whole.is_operator("~"):
        raise whole.place.error("The formula needs a ~ after its target, as in y ~ x + (1 | g).")
    left, right = whole.arguments
    return left, right
