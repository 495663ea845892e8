"""A linear fit's variables for ArviZ."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from mthol.arrays import Floats, SiteValues, chunks, joined
from mthol.fitted.export import Export
from mthol.fitted.fit import Fit
from mthol.inference.run import Run
from mthol.likelihoods import Likelihood
from mthol.linear.log_prior import top_level_densities
from mthol.linear.model import EffectsPrior, joint_model, sites_by_function
from mthol.linear.observations import FamilyRows
from mthol.linear.posterior import EffectsPosterior
from mthol.linear.predictor import linear_predictor
from mthol.linear.problem import Problem, Units
from mthol.linear.terms import LinearTerms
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
        terms: LinearTerms,
        problem: Problem,
        units: Units,
        functions: Sequence[EffectsPosterior],
        priors: Sequence[EffectsPrior],
    ) -> None:
        rows = problem.rows
        if problem.likelihood.has_noise:
            rows = rows._replace(y=units.latent(rows.y))
        super().__init__(fit, run, rows, problem.num_inputs)
        self.terms = terms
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

    @property
    def _model_arguments(self) -> tuple[object, ...]:
        """Those of `joint_model` after the degree. It observes one row, of no weight."""
        problem = self.problem
        row = Rows.of(
            X=np.zeros((1, problem.num_inputs)),
            task=np.zeros(1, np.intp),
            y=np.zeros(1),
            weight=np.zeros(1),
        )
        data = FamilyRows(row, problem.likelihood, np.asarray(problem.origin))
        return data, problem.num_tasks, list(self.priors)

    @cached_property
    def _prior_sites(self) -> list[SiteValues]:
        return self._with_effects(self.sample_prior(joint_model, *self._model_arguments))

    def log_prior(self) -> SiteValues:
        if self.run.chains is None:
            return {}
        draws = {name: np.concatenate(x) for name, x in self.run.chains.draws.items()}
        if isinstance(self.run.degree, tuple):
            del draws["degree"]
        likelihood = self.problem.likelihood
        return top_level_densities(self._model_arguments, draws, likelihood, self.terms.is_shrunk)

    def _scalar_names(self, sites: SiteValues) -> list[str]:
        """Of the scales that each latent function has one of. They stay standardised."""
        return [
            name
            for name, values in sites.items()
            if name.endswith(("scale", "_level", "_spread")) and values.ndim == 1
            if "/" not in name and name not in self.problem.likelihood.sites
        ]

    def _level_variables(self, by_function: list[SiteValues]) -> SiteValues:
        """The further groupings' effects and scales, in the user's units."""
        layout, width = self.problem.level_layout, self.problem.num_inputs + 1
        of_functions = [layout.split(sites["level_effect"]) for sites in by_function]
        variables, intercepts = {}, []
        for number, parts in enumerate(zip(*of_functions, strict=True)):
            each_effect = np.eye(width)[layout.columns(number)]
            to_coef, to_intercept = self.units._replace(origin=0.0).effects(each_effect)
            effects = joined(parts, -2)
            intercepts.append(effects @ to_intercept)
            if layout.inputs[number]:
                variables[f"group_{number + 1}_coef"] = effects @ to_coef
        return variables | {"level_effect": np.concatenate(intercepts, 1)}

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
        if self.problem.level_counts:
            variables |= self._level_variables(by_function)
        for name in ("noise", "group_scale"):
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
        further = [f"group_{number + 1}" for number in range(len(self.problem.level_counts))]
        return {
            **{f"{name}_coef": [f"{name}_level", *of_classes, "input"] for name in further},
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
            effects = [(x["effects"], x.get("level_effect")) for x in by_function]
            f = joined([linear_predictor(block.rows, *x, problem.level_layout) for x in effects])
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
