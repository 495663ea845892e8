"""The term of each further grouping: an effect for each level, or a function."""

from collections.abc import Mapping

from mthol import kernels
from mthol.gp.model.terms.context import TermContext
from mthol.gp.model.terms.kernel_term import KernelTerm
from mthol.gp.model.terms.named_kernels import KernelChoice


def grouping_terms(context: TermContext, choices: Mapping[str, KernelChoice]) -> list[KernelTerm]:
    """A grouping whose name is among the ``choices`` has a function with that kernel a level."""
    terms = []
    for j, (name, num_levels) in enumerate(context.groupings.items()):
        kernel: kernels.Kernel = kernels.Same(context.num_inputs + j, num_levels)
        if name in choices:
            kernel *= context.placed(context.users_kernel(choices[name]))
        scale = context.targets.total / 3
        term = context.term_of_columns(f"group_{j + 1}", f"each level of {name}", kernel, scale)
        terms.append(term._replace(grouping=j + 1))
    return terms


def with_levels(term: KernelTerm, num_levels: int) -> KernelTerm:
    """A grouping's term, once further rows have brought it to this many levels."""
    kernel = term.kernel
    if isinstance(kernel, kernels.Product):
        return term._replace(kernel=kernel._replace(left=kernel.left._replace(levels=num_levels)))
    return term._replace(kernel=kernel._replace(levels=num_levels))
