"""The kinds of term in a GP. A new kind is a file here, and an entry in the lists below."""

from collections.abc import Callable
from typing import Any

from mthol.gp.model.terms import curves, seasonal
from mthol.gp.model.terms.context import TermContext
from mthol.gp.model.terms.kernel_term import KernelTerm
from mthol.kernels import Kernel

#: The keys of a ``kernel`` dict besides "related" and the groupings. Each function turns the
#: user's value into terms.
NAMED: dict[str, Callable[[TermContext, Any], list[KernelTerm]]] = {
    "shared": curves.users_shared_term,
    "own": curves.users_own_term,
}
#: The kernels that these files define, by their names in a saved model.
KERNELS: dict[str, type[Kernel]] = {"harmonics": seasonal.Harmonics}
