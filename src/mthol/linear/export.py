"""A linear fit's variables for ArviZ."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from mthol.arrays import Floats, SiteValues, chunks, joined
from mthol.fitted.export import Export
from mthol.fitted.fit import Fit
from mthol.inference.run import Run
from mthol.likelihoods import Likelihood
from mthol.linear.model import EffectsPrior, joint_model, sites_by_function
from mthol.linear.observations import FamilyRows
from mthol.linear.posterior import EffectsPosterior
from mthol.linear.predictor import linear_predictor
from mthol.linear.problem import Problem, Units
from mthol.rows import Rows

_BLOCK_ROWS = 512
_MOST_POINTWISE = 300_000_000
# The prior's tails reach latent values whose exponentials overflow.
_MOST_PRIOR_LATENT = 30.0
#: From the likelihood, some rows' targets, and draws of their latent values and sizes, to results.
Pointwise = Callable[[Likelihood, Floats, Floats, Floats], Floats]


class LinearExport(Export):
    """It works on lists with each latent function's sites, among which are its ``effects``."""

    def __init__(
        self,
        fit: Fit,
        run: Run,
        problem: Problem,
        units: Units,
        functions: Sequence[EffectsPosterior],
        priors: Sequence[EffectsPrior],
    ) -> None:
        rows = problem.rows
        if problem.likelihood.has_noise:
            rows = rows._replace(y=units.latent(rows.y))
        super().__init__(fit, run, rows, problem.num_inputs)
        self.problem = problem
        self.units = units
        self.functions = functions
        self.priors = priors

    def _with_effects(self, sites: SiteValues) -> list[SiteValues]:
        pairs = zip(sites_by_function(sites, len(self.priors)), self.priors, strict=True)
        return [sites | {"effects": prior.effects_at(sites)} for sites, prior in pairs]

    @cached_property
    def _posterior_sites(self) -> list[SiteValues]:
        if self.run.chains is not None:
            chains = self.run.chains.draws
            return self._with_effects({name: np.concatenate(x) for name, x in chains.items()})
        common = dict(self.fit.parameters)
        if self.problem.likelihood.has_noise:
            common["noise"] = self.functions[0].noise[None, :-1]
        return [
            common | {"effects": x.effects[None], "level_effect": x.level_effects[None]}
            for x in self.functions
        ]

    @cached_property
    def _prior_sites(self) -> list[SiteValues]:
        problem = self.problem
        # The model observes one row of no weight, so that the likelihood's sites are drawn too.
        row = Rows.of(
            X=np.zeros((1, problem.num_inputs)),
            task=np.zeros(1, np.intp),
            y=np.zeros(1),
            levels=np.zeros((1, len(problem.level_counts)), np.intp),
            weight=np.zeros(1),
        )
        data = FamilyRows(row, problem.likelihood, np.asarray(problem.origin))
        return self._with_effects(
            self.sample_prior(joint_model, data, problem.num_tasks, list(self.priors))
        )

    def _scalar_names(self, sites: SiteValues) -> list[str]:
        """Of the scales that each latent function has one of. They stay standardised."""
        return [
            name
            for name, values in sites.items()
            if name.endswith(("scale", "_level", "_spread")) and values.ndim == 1
            if "/" not in name and name not in self.problem.likelihood.sites
        ]

    def _variables(self, by_function: list[SiteValues]) -> SiteValues:
        first = by_function[0]

        def of_all(name: str, axis: int = -1) -> Floats:
            return joined([sites[name] for sites in by_function], axis)

        coef, intercept = self.units.effects(of_all("effects", -2))
        variables = {
            "W": (coef[:, :-1] - coef[:, -1:]).swapaxes(1, -1),
            "coef": coef[:, :-1],
            "mu": coef[:, -1],
            "intercept": intercept[:, :-1],
        }
        for name in ("noise", "level_effect", "group_scale"):
            if name in first:
                variables[name] = self.units.scale * of_all(name)
        variables |= {name: of_all(name) for name in self._scalar_names(first)}
        common = "degree", *self.problem.likelihood.sites
        variables |= {name: first[name] for name in common if name in first}
        return {name: values for name, values in variables.items() if values.size}

    def posterior(self) -> SiteValues:
        return self._variables(self._posterior_sites)

    def prior(self) -> SiteValues:
        return self._variables(self._prior_sites)

    def dims(self) -> dict[str, list[str]]:
        of_classes = ["class"] * len(self.problem.likelihood.shape)
        return {
            "W": ["input", *of_classes, "task"],
            "coef": ["task", *of_classes, "input"],
            "mu": [*of_classes, "input"],
            "intercept": ["task", *of_classes],
            "noise": ["task"],
            "level_effect": ["level", *of_classes],
            "group_scale": ["grouping", *of_classes],
            **dict.fromkeys(self._scalar_names(self._prior_sites[0]), of_classes),
        }

    def require_rows(self, what: str, alternative: str = "") -> None:
        self.problem.require_rows(what, alternative)

    def _pointwise(self, by_function: list[SiteValues], compute: Pointwise) -> Floats:
        """``(draws, rows)`` results for the training rows."""
        problem, first, y = self.problem, by_function[0], self.rows.y
        num_draws = len(first["effects"])
        if num_draws * len(y) > _MOST_POINTWISE:
            raise MemoryError(
                f"A value for every draw and each of {len(y):,} rows would take gigabytes. "
                "Use to_arviz(pointwise=False), and compare models by K-fold."
            )
        family = problem.likelihood.over(first, np.arange(num_draws))
        results = np.empty((num_draws, len(y)))
        for positions in chunks(np.argsort(problem.rows.task), _BLOCK_ROWS):
            block = problem.take(positions)
            f = joined(
                [
                    linear_predictor(block.rows, x["effects"], x.get("level_effect"))
                    for x in by_function
                ]
            )
            size = self.units.scale * block.sizes(first.get("noise", np.ones(0)))
            size = np.broadcast_to(size, f.shape[:2])
            results[:, positions] = compute(family, y[positions], self.units.latent(f), size)
        return results

    def log_likelihood(self) -> Floats:
        densities = self._pointwise(self._posterior_sites, lambda family, *x: family.log_probs(*x))
        return self.rows.weight * densities

    def _new_targets(self, family: Likelihood, _: Floats, f: Floats, size: Floats) -> Floats:
        reach = np.inf if family.has_noise else _MOST_PRIOR_LATENT
        return family.draw(f.clip(-reach, reach), size, self.rng)

    def posterior_predictive(self) -> Floats:
        return self._pointwise(self._posterior_sites, self._new_targets)

    def prior_predictive(self) -> Floats:
        return self._pointwise(self._prior_sites, self._new_targets)
