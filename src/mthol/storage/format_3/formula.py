"""How a formula is stored: its text, which is parsed again, and what it learned from the rows."""

from mthol.formulas.bases import SplineBasis
from mthol.formulas.design import Design, EffectBlock, Wiggles
from mthol.formulas.values import Levels
from mthol.storage.layout import DictOf, ListOf, OneOf, Stored

_LEARNED = OneOf(
    basis=Stored(
        SplineBasis,
        knots="knots",
        degree="degree",
        coefficients="coefficients",
        straight_ends="has_straight_ends",
    ),
    levels=Stored(Levels, labels="labels", shares="shares"),
)
_BLOCK = Stored(
    EffectBlock, columns="columns", intercept="has_intercept", names="names", recoding="recoding"
)
DESIGN = Stored(
    Design,
    formula="source",
    dot="dot",
    group_terms="group_terms",
    learned=("learned", DictOf(_LEARNED)),
    bounds="bounds",
    means="means",
    names="names",
    taken="taken",
    centred="is_centred",
    population=("population", _BLOCK),
    term_columns="term_columns",
    groupings=("groupings", ListOf(_BLOCK)),
    wiggles=("wiggles", ListOf(Stored(Wiggles, name="name", columns="columns"))),
)
