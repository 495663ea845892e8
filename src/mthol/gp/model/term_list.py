"""The list of terms that is one GP: the prior of its hyperparameters, and its covariance."""

from functools import reduce
from operator import add
from typing import NamedTuple, Self, cast

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from mthol.arrays import Floats, Integers, SiteValues
from mthol.distributions.quantities import Quantity, fixed_or_sampled
from mthol.gp.covariance.terms import Shared, TermCovariance
from mthol.gp.model.terms.groupings import with_levels
from mthol.gp.model.terms.kernel_sites import lengthscale_inputs
from mthol.gp.model.terms.kernel_term import KernelTerm, TermWithKernel, with_typical
from mthol.gp.model.terms.lines import LinesTerm
from mthol.gp.model.terms.log_normals import Hyperparameters, LogNormals
from mthol.gp.model.terms.means import MeansTerm
from mthol.gp.model.terms.noise import NoiseTerm
from mthol.gp.model.terms.related import RelatedTerm
from mthol.gp.model.units import TargetUnits
from mthol.inference.degree import degree_prior
from mthol.likelihoods import Likelihood
from mthol.linalg.precision import full_precision
from mthol.terms import Term
from mthol.trees import as_dtype

_LEAST_PADDED_TASKS = 512


def _summed(parts: list[Shared]) -> Shared:
    """They have the same loadings."""
    kernel = reduce(add, (part.kernel * part.variance for part in parts))
    return Shared(kernel, jnp.ones(()), parts[0].loadings)


class GPTerms(NamedTuple):
    """One model, on standardised targets. It is a JAX pytree."""

    related: RelatedTerm | None
    kernel_terms: list[KernelTerm]
    #: None if each task's line has its intercept.
    means: MeansTerm | None
    #: None for a likelihood without noise.
    noise: NoiseTerm | None
    #: ``(m,)``: the centre of each task's function.
    prior_mean: Floats
    #: ``(m + 1,)``: the scale of each task's targets, and last a new task's.
    task_scales: Floats
    #: The hyperparameters that are not learned.
    held: SiteValues
    #: ``t``, of every ``W``.
    degree: Quantity = 2.0
    #: That of a continuous degree, if the user gave one.
    degree_prior: dist.Distribution | None = None

    @classmethod
    def of(
        cls,
        related: RelatedTerm | None,
        kernel_terms: list[KernelTerm],
        means: MeansTerm | None,
        noise: NoiseTerm | None,
        units: TargetUnits,
    ) -> Self:
        """With the centres and the spreads of the means that these units imply."""
        if means is None:
            prior_mean = ((units.offset[-1] - units.offset) / units.scale)[:-1]
        else:
            prior_mean, spread = units.mean_prior()
            means = means._replace(spread=spread)
        return cls(related, kernel_terms, means, noise, prior_mean, units.scale, {})

    def with_level_counts(self, level_counts: list[int]) -> Self:
        """With so many levels in each further grouping."""
        kernel_terms = [
            with_levels(term, level_counts[term.grouping - 1]) if term.grouping else term
            for term in self.kernel_terms
        ]
        return self._replace(kernel_terms=kernel_terms)

    def extended(self, units: TargetUnits, level_counts: list[int]) -> Self:
        """For more rows, which may have brought tasks, and levels of the further groupings."""
        kernel_terms = self.with_level_counts(level_counts).kernel_terms
        terms = self.of(self.related, kernel_terms, self.means, self.noise, units)
        return terms._replace(held=self.held, degree=self.degree, degree_prior=self.degree_prior)

    def padded(self) -> Self:
        """With tasks that have no rows, so that other numbers of tasks share compiled programs."""
        if self.has_task_sites:
            return self
        extra = max(_LEAST_PADDED_TASKS, 1 << (self.num_tasks - 1).bit_length()) - self.num_tasks
        return self._replace(
            prior_mean=np.pad(self.prior_mean, (0, extra)),
            task_scales=np.pad(self.task_scales, (0, extra), "edge"),
        )

    def with_related(self, **changes: object) -> Self:
        """With these fields of the related term changed, if there is one."""
        if self.related is None:
            return self
        return self._replace(related=self.related._replace(**changes))

    def with_integrated_means(self) -> Self:
        if self.means is None:
            return self
        return self._replace(means=self.means._replace(is_integrated=True))

    # What it consists of.

    @property
    def num_tasks(self) -> int:
        return len(self.prior_mean)

    @property
    def continuous_degree(self) -> dist.Distribution:
        return degree_prior() if self.degree_prior is None else self.degree_prior

    @property
    def rank(self) -> int:
        """The rows of the related term's ``W``; 0 if there is none."""
        return 0 if self.related is None else self.related.rank

    @property
    def relates_tasks(self) -> bool:
        return self.related is not None and not self.related.is_integrated_out

    @property
    def lines(self) -> LinesTerm | None:
        """The tasks' lines, if their effects are under the high-order prior."""
        return next((term for term in self.kernel_terms if isinstance(term, LinesTerm)), None)

    @property
    def uses_prior(self) -> bool:
        return self.rank > 0 or self.lines is not None

    @property
    def has_task_sites(self) -> bool:
        """Whether the hyperparameters, or their priors, grow with the tasks."""
        has_own_noise = self.noise is not None and not self.noise.is_common
        has_shapes = any(
            np.ndim(x.priors["scale"].center) for x in self.kernel_terms if "scale" in x.priors
        )
        return bool(self.rank) or self.means is not None or has_own_noise or has_shapes

    @property
    def sampled_means(self) -> MeansTerm | None:
        """The means, if they are a sample site and not part of the covariance."""
        return None if self.means is None or self.means.is_integrated else self.means

    @property
    def with_kernels(self) -> list[TermWithKernel]:
        return [*([] if self.related is None else [self.related]), *self.kernel_terms]

    def listed(self) -> list[Term]:
        return [*self.with_kernels, *(x for x in (self.means, self.noise) if x is not None)]

    def positive_priors(self) -> dict[str, LogNormals]:
        """Those of the terms with kernels, by the names of their sites."""
        return {
            term.prefix + name: prior
            for term in self.with_kernels
            for name, prior in term.priors.items()
        }

    def lengthscale_inputs(self, num_inputs: int) -> dict[str, Integers]:
        """For each site that is a length along some of the inputs: their positions."""
        return {
            term.prefix + name: inputs
            for term in self.with_kernels
            for name, inputs in lengthscale_inputs(term.kernel, num_inputs).items()
        }

    # The prior, and the covariance.

    def sample(self, likelihood: Likelihood) -> dict[str, Array]:
        """Sample all but the latent functions. Every sample site is a real number or array."""
        sites = {name: jnp.asarray(value) for name, value in self.held.items()}
        for name, prior in self.positive_priors().items():
            if name not in self.held:
                sites[name] = prior.sample(name, sites)
        degree = fixed_or_sampled("degree", self.degree if self.uses_prior else 1.0)
        if self.related is not None:
            sites |= self.related.sample_matrix(self.num_tasks, degree, sites)
        if self.lines is not None and self.lines.matrix_name not in self.held:
            sites |= self.lines.sample_matrix(degree)
        if self.means is not None:
            sites |= self.means.sample_factor()
        sites |= likelihood.sample()
        if self.noise is not None and "noise" not in self.held:
            sites |= self.noise.sample(self.num_tasks)
        for name, value in sites.items():
            numpyro.deterministic(name, value)
        return sites | {"mean": self._sample_means(sites, likelihood.shape)}

    def _sample_means(self, sites: Hyperparameters, function_shape: tuple[int, ...]) -> Array:
        """``(m, *function_shape)``. Integrated means stay at their centre."""
        zeros = jnp.zeros((*function_shape, self.num_tasks))
        center = (zeros + self.prior_mean).T
        if self.sampled_means is None:
            return numpyro.deterministic("mean", center)
        spread = (zeros + self.sampled_means.spread_at(sites)).T
        return numpyro.sample("mean", dist.Normal(center, spread).to_event())

    @full_precision
    def covariances_by_name(
        self, sites: Hyperparameters, num_new: int = 0
    ) -> dict[str, list[TermCovariance]]:
        """Each term's covariance, as a sum, with ``num_new`` tasks after the known ones."""
        count = self.num_tasks + num_new
        scales = jnp.asarray(self.task_scales)[np.minimum(np.arange(count), self.num_tasks)]
        by_name = {}
        if self.related is not None:
            by_name[self.related.name] = self.related.covariances(sites, count)
        for term in self.kernel_terms:
            by_name[term.name] = [term.covariance(sites, scales)]
        if self.means is not None and self.means.is_integrated:
            by_name[self.means.name] = [self.means.covariance(sites, num_new)]
        return by_name

    def covariances(self, sites: Hyperparameters, num_new: int = 0) -> tuple[TermCovariance, ...]:
        """For a solver. The shared terms of the time alone are one, or one for each unit."""
        by_name = self.covariances_by_name(sites, num_new)
        of_time = [term for term in self.kernel_terms if term.is_of_time]
        for in_task_units in {term.unit is None for term in of_time}:
            names = [term.name for term in of_time if (term.unit is None) == in_task_units]
            by_name[names[0]] = [_summed([cast(Shared, by_name.pop(name)[0]) for name in names])]
        return as_dtype(tuple(part for parts in by_name.values() for part in parts), float)

    def noise_variances(self, sites: Hyperparameters) -> Array:
        """Each task's; 1 for a likelihood without noise."""
        noise = with_typical(sites.get("noise", jnp.ones(1)), self.num_tasks)
        return as_dtype(noise**2, float)
