"""Formulas expand as R's ``terms`` expands them, and no text does harm."""

import builtins
import os
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mthol
from mthol.formulas.functions import FUNCTIONS
from mthol.formulas.syntax import MOST_CHARACTERS
from mthol.formulas.terms import expand

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": RNG.normal(size=24),
        "x": RNG.uniform(1, 3, 24),
        "yield": RNG.normal(size=24),
        "log.radon": RNG.normal(size=24),
        "body mass": RNG.normal(size=24),
        "a": list("pq") * 12,
        "g": np.arange(24) // 4,
    }
)


@pytest.mark.parametrize(
    ("right", "terms", "has_intercept"),
    [
        ("a*b*c - a:b:c", "a b c a:b a:c b:c", True),
        ("(a+b+c)^2", "a b c a:b a:c b:c", True),
        ("(a+b+c)**2", "a b c a:b a:c b:c", True),
        ("a/b/c", "a a:b a:b:c", True),
        ("(a+b)/c", "a b a:b:c", True),
        ("a + b %in% a", "a a:b", True),
        ("a:b + a", "a a:b", True),
        ("(a+b):(c+d) - 1", "a:c a:d b:c b:d", False),
        ("0 + a + 1", "a", True),
        ("-1 + a", "a", False),
        ("a*b - a", "b a:b", True),
        ("a + offset(b) + (1|c)", "a", True),
    ],
)
def test_operators_expand_as_in_r(right, terms, has_intercept):
    population = expand(f"y ~ {right}").population
    assert (population.names, population.has_intercept) == (terms.split(), has_intercept)


@pytest.mark.parametrize(
    ("bar", "terms"),
    [
        ("(x|g)", ["(1 + x | g)"]),
        ("(x + z||g)", ["(1 | g)", "(0 + x | g)", "(0 + z | g)"]),
        ("(x - 1|g)", ["(0 + x | g)"]),
        ("(1|a/b/c)", ["(1 | a)", "(1 | a:b)", "(1 | a:b:c)"]),
        ("(1|a:b) + (1|b:a) + (1|factor(c))", ["(1 | a:b)", "(1 | c)"]),
    ],
)
def test_bars_expand_as_in_lme4(bar, terms):
    assert list(map(str, expand(f"y ~ {bar}").groups)) == terms


def test_spaces_do_not_make_another_variable():
    assert expand("y ~ I(x-8) + I( x - 8 ):a").population.names == ["I(x - 8)", "I(x - 8):a"]


def test_any_columns_name_can_be_written():
    model = mthol.fit("yield ~ log.radon + `body mass` + I(-x^2)", TABLE)
    X = np.column_stack([np.ones(24), TABLE[["log.radon", "body mass"]], -(TABLE.x**2)])
    expected = np.linalg.lstsq(X, TABLE["yield"])[0]
    np.testing.assert_allclose(model.population_effects()["mean"], expected, atol=0.005)


def test_a_dot_is_the_columns_that_have_no_other_part():
    model = mthol.fit("y ~ . - a + (1|g)", TABLE)
    assert list(model.input_names_) == ["x", "yield", "log.radon", "body mass"]


@pytest.mark.parametrize(
    ("formula", "words", "pointed_at"),
    [
        ("y ~ x + Yeild", "Did you mean 'yield'", "Yeild"),
        ("y ~ lg(x)", "Did you mean 'log'", "lg(x)"),
        ("y ~ x + (1 | gg)", "Did you mean 'g'", "gg"),
        ("y ~ body mass", "backticks", "mass"),
        ("y ~ x + * a", "cannot have '*'", "*"),
        ("y ~ x$a", "cannot have '$'", "$"),
        ("y ~ x^2", "I(x^2)", "x^2"),
        ("y ~ 2*x", "I(2*x)", "2"),
        ("y ~ x:(1|g)", "term of its own", "1|g"),
        ("y ~ x + 1|g", "needs brackets", "x + 1|g"),
        ("y ~ log(a)", "has the categories p, q", "log(a)"),
        ("y ~ log(x - 2)", "not a finite number in row", "log(x - 2)"),
        ("log(y) ~ x", "not a finite number in row", "log(y)"),
        ("y ~ factor(a, ref='r')", "The levels: p, q", "factor(a, ref='r')"),
        ("y ~ s(x, by=a)", "s(x, k)", "s(x, by=a)"),
        ("cbind(g, 9 - g) ~ x", "likelihood='binomial'", "cbind(g, 9 - g)"),
        ("y + x", "needs a ~", "y + x"),
    ],
)
def test_a_mistake_is_pointed_at(formula, words, pointed_at):
    with pytest.raises(ValueError, match=re.escape(words)) as caught:
        mthol.fit(formula, TABLE)
    *_, shown, pointer = str(caught.value).splitlines()
    assert shown[pointer.index("^") : len(pointer)] == pointed_at


MANY = "+".join(f"x{k}" for k in range(40))


@pytest.mark.parametrize(
    ("formula", "limit"),
    [
        ("y ~ " + "x+" * MOST_CHARACTERS + "x", "limit is 4,000"),
        ("y ~ " + "(" * 1000 + "x" + ")" * 1000, "nests over 40"),
        ("y ~ " + "-" * 3000 + "x", "nests over 40"),
        (f"y ~ ({MANY})^40", "over 500 terms"),
        (f"y ~ ({MANY} || g:a + g)", "over 50 grouping terms"),
        ("y ~ factor(x):factor(yield):factor(log.radon)", "5,000 columns"),
    ],
    ids=["length", "brackets", "signs", "terms", "bars", "columns"],
)
def test_a_formula_past_a_limit_is_refused(formula, limit):
    with pytest.raises(ValueError, match=limit):
        mthol.fit(formula, TABLE)


@pytest.mark.parametrize(
    "code",
    ["__import__('os').system('x')", "eval('1')", "I(os.system('x'))", "{open('x', 'w')}", "x.T()"],
)
def test_python_in_a_formula_is_refused_and_not_run(code, monkeypatch):
    expand("y ~ x")
    calls = []
    monkeypatch.setattr(os, "system", calls.append)
    monkeypatch.setattr(builtins, "open", lambda *arguments: calls.append(arguments))
    with pytest.raises(ValueError, match=r"no function|cannot have"):
        mthol.FormulaRegressor(f"y ~ {code}").prior_summary(TABLE)
    assert not calls


ATOMS = st.sampled_from(
    [
        "y",
        "x",
        "a",
        "g",
        "yield",
        ".",
        "0",
        "1",
        "2",
        "3.5",
        "1e308",
        "1e999",
        "'p'",
        "TRUE",
        "pi",
        "Inf",
    ]
)
OPERATORS = st.sampled_from(
    ["+", "-", "*", "/", ":", "^", "|", "||", "%in%", "%%", "==", "!=", "<", ">=", "&"]
)
KEYWORDS = st.sampled_from(["", "", "", "k=", "ref=", "df=", "degree=", "levels=", "call="])


def compounds(inner):
    arguments = st.lists(st.tuples(KEYWORDS, inner).map("".join), max_size=3).map(", ".join)
    names = st.sampled_from([*sorted(FUNCTIONS), "cbind"])
    return st.one_of(
        st.tuples(inner, OPERATORS, inner).map(" ".join),
        st.tuples(inner, OPERATORS, inner).map(lambda parts: f"({' '.join(parts)})"),
        st.tuples(st.sampled_from("-+!"), inner).map("".join),
        st.tuples(names, arguments).map(lambda call: f"{call[0]}({call[1]})"),
    )


EXPRESSIONS = st.recursive(ATOMS, compounds, max_leaves=6)
TEXTS = st.one_of(
    EXPRESSIONS.map("y ~ {}".format),
    EXPRESSIONS.map("y ~ I({})".format),
    EXPRESSIONS.map("y ~ ({} | g)".format),
    EXPRESSIONS.map("{} ~ x".format),
    st.text("yxag~+-*:/^|()`'\", .01=%", max_size=20),
    st.text(max_size=20),
)


@settings(max_examples=int(os.environ.get("MTHOL_FORMULAS", 600)))
@given(TEXTS)
def test_any_text_gives_a_model_or_a_message(text):
    """A message is raised by mthol itself, and is not some library's complaint."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            summary = mthol.FormulaRegressor(text).prior_summary(TABLE)
    except ValueError as error:
        last = error.__traceback__
        while last.tb_next is not None:
            last = last.tb_next
        is_ours = re.search(r"mthol[/\\](formulas|tables)", last.tb_frame.f_code.co_filename)
        is_a_sentence = re.match(r"([A-Z]|y ).*\. |.*\n +\^+$", str(error), re.DOTALL)
        outcome = is_ours and is_a_sentence
    else:
        outcome = "sd(noise)" in summary and "nan" not in summary
    assert outcome
