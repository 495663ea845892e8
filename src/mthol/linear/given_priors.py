"""The priors that a user has given, on the standardised scale, and their place in the terms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import numpyro.distributions as dist
import scipy.linalg

from mthol.arrays import Floats
from mthol.linear.terms import LinearTerm, LinearTerms, Population

TermT = TypeVar("TermT", bound=LinearTerm)


class GivenPriors(NamedTuple):
    #: By the name of their term, and then their own name there.
    scales: Mapping[tuple[str, str], dist.Distribution]
    #: ``(k, p)``: these combinations of the population's slopes are independent normals.
    contrasts: Floats
    means: Floats
    spreads: Floats
    #: The mean and the standard deviation of the intercept's.
    intercept: tuple[float, float] | None
    degree: dist.Distribution | None

    def _with_scales(self, term: TermT) -> TermT:
        given = {key: prior for (name, key), prior in self.scales.items() if name == term.name}
        return term._replace(priors=term.priors | given)

    def _with_effects(self, population: Population) -> Population:
        """The contrasts get their normals, and given them the slopes keep the default prior.

        With ``R`` its root, let ``(C R)ᵀ = U T``. The slopes that go with a unit of each contrast
        are then ``R U T⁻ᵀ``, and ``R (I - U Uᵀ)`` is what the contrasts leave.
        """
        centre = np.zeros(self.contrasts.shape[1] + 1)
        if len(self.contrasts):
            R = population.slopes_root
            U, T = np.linalg.qr((self.contrasts[:, population.inputs] @ R).T)
            by_contrast = scipy.linalg.solve_triangular(T, (R @ U).T).T
            centre[population.inputs] = by_contrast @ self.means
            root = R + (by_contrast * self.spreads - R @ U) @ U.T
            population = population._replace(slopes_root=root, centre=centre)
        if self.intercept is not None:
            centre[-1], spread = self.intercept
            population = population._replace(intercept_spread=spread, centre=centre)
        return population

    def applied(self, terms: LinearTerms) -> LinearTerms:
        return replace(
            terms,
            population=self._with_effects(terms.population),
            shrunk=self._with_scales(terms.shrunk),
            tasks=self._with_scales(terms.tasks),
            groupings=list(map(self._with_scales, terms.groupings)),
            noise=None if terms.noise is None else self._with_scales(terms.noise),
            smooths=list(map(self._with_scales, terms.smooths)),
            degree_prior=terms.degree_prior if self.degree is None else self.degree,
        )
