"""lme4's formulas: from text to terms, and from a table to the columns of a linear model.

A formula is parsed as R's expressions are, and interpreted from a list of functions. None of it is
ever run as code. `docs/formulas.md` has the grammar.
"""
