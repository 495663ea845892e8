"""A type's name means one thing in the whole package."""

import ast
from collections import Counter
from pathlib import Path

import mthol


def test_no_class_name_is_defined_twice():
    trees = (ast.parse(x.read_text("utf-8")) for x in Path(mthol.__file__).parent.rglob("*.py"))
    counts = Counter(
        x.name.lstrip("_") for tree in trees for x in tree.body if isinstance(x, ast.ClassDef)
    )
    # Each is both a solver and a preconditioner, under the name that the literature gives it.
    assert {name for name, count in counts.items() if count > 1} == {"FITC", "PITC"}
