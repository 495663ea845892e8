"""Iterative linear algebra on symmetric positive definite operators."""

from mthol.linalg.cg import Solution, Status, cg
from mthol.linalg.lanczos import matrix_function, solve_function

__all__ = ["Solution", "Status", "cg", "matrix_function", "solve_function"]
