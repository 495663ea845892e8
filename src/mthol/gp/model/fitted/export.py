"""A GP fit's variables for ArviZ."""

from functools import cached_property

import numpy as np
from jax import Array

from mthol.arrays import Floats, SiteValues
from mthol.fitted.export import Export
from mthol.fitted.fit import Fit
from mthol.fitted.relations import require_matrices
from mthol.gp.model.degrees import at_degree, with_degree_prior
from mthol.gp.model.fitted.posterior import GPPosterior
from mthol.gp.model.fitted.relations import task_covariances
from mthol.gp.model.fitted.shares import flat_slopes
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.term_list import GPTerms
from mthol.inference.run import Run
from mthol.likelihoods import Likelihood
from mthol.likelihoods.mixtures import Latent


def _prior_model(degree: Array | None, terms: GPTerms, likelihood: Likelihood) -> None:
    at_degree(terms, degree).sample(likelihood)


class GPExport(Export):
    """The latent functions are integrated out, so each row is scored given all the other rows."""

    def __init__(
        self,
        fit: Fit,
        run: Run,
        problem: GPProblem,
        at_draws: GPPosterior,
        solver_name: str,
        is_approximate: bool,
    ) -> None:
        super().__init__(fit, run, problem.rows, problem.rows.num_rows)
        self.problem = problem
        self.at_draws = at_draws
        self.solver_name = solver_name
        self.is_approximate = is_approximate

    def _variables(self, draws: SiteValues, slopes: Floats | None) -> SiteValues:
        """The means, the noise and the task covariance in the user's units, and the rest."""
        terms, scale = self.at_draws.terms, self.problem.task_scales
        num_draws, num_tasks = draws["mean"].shape[:2]
        if terms.num_tasks > num_tasks:
            raise ValueError(
                "condition brought new tasks, which the fit has no draws of. Fit again."
            )
        require_matrices(3 * num_draws, num_tasks, "to_arviz", "Use summary().")
        each_draw = ({name: x[i] for name, x in draws.items()} for i in range(num_draws))
        B = np.array([x.dense() for x in task_covariances(self.at_draws, each_draw, slopes)])
        variables = draws | {"task_covariance": B * np.outer(scale, scale)}
        if not terms.relates_tasks:
            variables["W"] = np.zeros((num_draws, 1, num_tasks))
        if terms.sampled_means is None:
            del variables["mean"]
        else:
            variables["mean"] = self.problem.latent(draws["mean"], np.arange(num_tasks))
        if "noise" in draws:
            variables["noise"] = scale * draws["noise"] * variables.pop("noise_ratio", 1.0)
        return variables

    def posterior(self) -> SiteValues:
        return self._variables(self.at_draws.draws, flat_slopes(self.at_draws))

    def prior(self) -> SiteValues:
        terms = with_degree_prior(self.at_draws.terms, self.run.degree)
        sites = self.sample_prior(_prior_model, terms, self.problem.likelihood)
        return self._variables({x: sites[x] for x in self.at_draws.draws if x in sites}, None)

    def dims(self) -> dict[str, list[str]]:
        dims = {
            "W": ["latent", "task"],
            "task_covariance": ["task", "other_task"],
            "mean": ["task", *["class"] * len(self.problem.likelihood.shape)],
            "noise": ["task"],
            "lines.W": ["lines.latent", "lines.effect"],
        }
        for name, prior in self.at_draws.terms.positive_priors().items():
            shape = np.shape(prior.center)
            if name.endswith(".stretch"):
                dims[name] = ["task", f"{name}_input"]
            elif name.endswith(".scale") and shape:
                dims[name] = ["task"]
            elif shape == (len(self.fit.input_names),):
                dims[name] = ["input"]
        return dims

    def attrs(self) -> dict[str, str | int]:
        return {
            "solver": self.solver_name,
            "approximate": int(self.is_approximate),
            "leave_one_out": "estimated" if self.is_approximate else "exact",
        }

    @cached_property
    def _left_out(self) -> list[Latent]:
        """For each draw, each row's latent value given all the other rows, in the user's units."""
        latents = map(self.at_draws.left_out, range(self.at_draws.num_points))
        return [self.problem.for_likelihood(latent, self.rows) for latent in latents]

    def _log_densities(self, draw: int, latent: Latent) -> Floats:
        y, weight, family = self.rows.y, self.rows.weight, self.problem.likelihood
        if not family.is_conjugate:
            return weight * family.at(self.at_draws.sites(draw)).log_density(y, latent)
        # A row's copies are left out together: they are one row with less noise, and a constant.
        as_one_row = family.log_density(y, latent._replace(size=latent.size / weight**0.5))
        noise = latent.size[0] if family.is_additive else latent.size[0] * y
        constant = (weight - 1) * np.log(2 * np.pi * noise**2) + np.log(weight)
        return as_one_row - constant / 2

    def log_likelihood(self) -> Floats:
        """As in Bürkner, Gabry and Vehtari (2021), for models that do not factorise."""
        return np.array([self._log_densities(*numbered) for numbered in enumerate(self._left_out)])

    def posterior_predictive(self) -> Floats:
        """From the distributions that `log_likelihood` scores.

        Importance weights take a row out of the hyperparameters' posterior only. A draw of the
        function given all the rows would still have seen it.
        """
        latents = self._left_out
        f = np.concatenate([self.rng.normal(x.mean, np.sqrt(x.variance)) for x in latents])
        size = np.concatenate([latent.size for latent in latents])
        family = self.problem.likelihood.over(self.at_draws.draws, np.arange(len(latents)))
        return family.draw(f, size, self.rng)
