"""The GP as a NumPyro model that holds its data."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from mthol.arrays import Floats, SiteValues
from mthol.fitted.numpyro_model import LatentValues, NumPyroModel, PriorModel
from mthol.gp.distribution.marginal import fix_solver
from mthol.gp.model.data import GPData
from mthol.gp.model.degrees import with_degree_prior
from mthol.gp.model.density import gp_model, restrain
from mthol.gp.model.fitted.export import GPExport
from mthol.gp.model.fitted.fit import GPFit
from mthol.gp.model.nuts import nuts_start
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.term_list import GPTerms
from mthol.inference.degree import Degree
from mthol.inference.nuts import Chains
from mthol.inference.run import Run
from mthol.linalg.low_rank import nugget_cholesky
from mthol.memory import require_memory
from mthol.tables.schema import Schema
from mthol.trees import as_dtype


def _latent_values(problem: GPProblem, data: GPData, terms: GPTerms) -> LatentValues:
    """The functions are a Cholesky factor times standard normals, in place of being integrated."""
    rows, family = problem.rows, problem.likelihood
    require_memory(rows.num_rows, float, "Drawing a GP's latent values", "Use fewer rows.")
    sites = terms.sample(family.at_free(family.start()))
    covariance = data.covariance(terms.covariances(sites), terms.noise_variances(sites))
    covariance = as_dtype(covariance, float)
    restrain(data, terms, sites, covariance)
    root = nugget_cholesky(covariance.entries(covariance.rows, covariance.rows))
    normals = dist.Normal().expand((rows.num_rows, *family.shape)).to_event()
    f = sites["mean"][rows.task] + root @ numpyro.sample("f_standard", normals)
    size = rows.size
    if "noise" in sites:
        noise = problem.units.scale[:-1] * sites["noise"]
        size = family.as_latent(rows).total_noise(noise[rows.task])
    return LatentValues(jnp.asarray(problem.latent(f, rows.task)), jnp.asarray(size))


class GPPriorModel(PriorModel):
    def __init__(self, schema: Schema, problem: GPProblem, terms: GPTerms, degree: Degree) -> None:
        super().__init__(schema, problem.likelihood, problem.rows)
        self.problem = problem
        self.data = problem.data()
        self.terms = with_degree_prior(terms, degree)

    def latent(self) -> LatentValues:
        return _latent_values(self.problem, self.data, self.terms)

    def variables(self, draws: SiteValues) -> tuple[SiteValues, dict[str, list[str]]]:
        names = *self.terms.positive_priors(), "degree", *self.likelihood.sites
        variables = {name: draws[name] for name in names if name in draws}
        if "noise" in draws:
            variables["noise"] = self.problem.task_scales * draws["noise"]
        return variables, {"noise": ["task"]}


class GPNumPyroModel(NumPyroModel):
    """In `model` the functions are integrated out, and in `latent` they are sampled."""

    def __init__(self, fit: GPFit, degree: Degree) -> None:
        if (
            fit.squash is not None
            or fit.mode is None
            or fit.terms.num_tasks > len(fit.draws["mean"][0])
        ):
            raise ValueError(
                "This GP is no model to sample: it is a regression on labels, or gained tasks by "
                "condition, or was saved without its mode. Fit it again."
            )
        super().__init__(fit.problem.rows)
        self._fit = fit
        self._degree = degree
        self._data = fit.at_draws.data._replace(may_propagate=False)
        self._terms = with_degree_prior(fit.terms, degree).with_related(is_triangular=True)
        self._solver = fix_solver(fit.solver, fit.at_draws.prior_covariance(0))

    def _model(self) -> None:
        gp_model(self._data, self._terms, self._solver)

    def _latent(self) -> LatentValues:
        return _latent_values(self._fit.problem, self._data, self._terms)

    def _unconstrained_start(self) -> Mapping[str, Floats]:
        fit = self._fit
        assert fit.mode is not None
        return nuts_start(self._data, fit.terms, fit.mode, fit.draws.get("noise"))[0]

    def _export(self, chains: Chains) -> GPExport:
        fit = self._fit
        names = [name for name in (*fit.draws, "degree") if name in chains.draws]
        at_draws = fit.at_draws.at({name: np.concatenate(chains.draws[name]) for name in names})
        run = Run(self._degree, chains)
        return GPExport(fit, run, fit.problem, at_draws, fit.solver_name, fit.is_approximate)
