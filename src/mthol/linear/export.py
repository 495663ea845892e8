"""A linear fit as ArviZ groups, in the user's units."""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import numpy as np
from jax import Array
from numpyro import handlers

from mthol.arrays import Floats, joined
from mthol.inference.fit import Run
from mthol.inference.static import Arguments
from mthol.likelihoods import Likelihood
from mthol.linear.model import LinearPrior, effects_of, joint_model, of_function
from mthol.linear.nuts import SCALARS
from mthol.linear.posterior import Mixture, Posterior
from mthol.linear.problem import Problem, Units
from mthol.programs import program

Sites = dict[str, Floats]
_PRIOR_DRAWS, _BLOCK_ROWS = 500, 512
_MOST_POINTWISE = 300_000_000
# The prior's tails reach latent values whose exponentials overflow.
_MOST_PRIOR_LATENT = 30.0


def dims(likelihood: Likelihood) -> dict[str, list[str]]:
    each = ["class"] * len(likelihood.shape)
    return {
        "W": ["input", *each, "task"],
        "coef": ["task", *each, "input"],
        "mu": [*each, "input"],
        "intercept": ["task", *each],
        "noise": ["task"],
        "level_effect": ["level", *each],
        "group_scale": ["grouping", *each],
        **{name: each for name in SCALARS if name != "degree"},
    }


@program("count")
def _from_prior(arguments: Arguments, key: Array, count: int) -> dict[str, Array]:
    degrees, *args = arguments.unpack()

    def one(key: Array) -> dict[str, Array]:
        keys = jax.random.split(key)
        chosen = {} if degrees is None else {"degree": jax.random.choice(keys[0], degrees)}
        model = handlers.trace(handlers.seed(joint_model, keys[1]))
        sites = model.get_trace(chosen.get("degree"), *args)
        return {k: site["value"] for k, site in sites.items() if site["type"] != "plate"} | chosen

    return jax.lax.map(one, jax.random.split(key, count))


class Exporter(NamedTuple):
    """Its sites are ``(chains, draws, ...)``, in a list with those of each latent function."""

    problem: Problem
    units: Units
    priors: list[LinearPrior]
    run: Run
    posteriors: list[Posterior]
    parameters: Sites

    @property
    def y(self) -> Floats:
        y = self.problem.y
        return self.units.latent(y) if self.problem.likelihood.has_noise else y

    def _with_effects(self, sites: Sites) -> list[Sites]:
        each = zip(of_function(sites, len(self.priors)), self.priors, strict=True)
        return [own | {"effects": effects_of(own, prior)} for own, prior in each]

    def prior(self, rng: np.random.Generator) -> list[Sites]:
        """One chain of draws."""
        problem, degree = self.problem, self.run.degree
        degrees = np.array(degree) if isinstance(degree, tuple) else None
        row = problem.placeholder().observations()
        arguments = Arguments.of((degrees, row, problem.num_tasks, self.priors))
        sites = _from_prior(arguments, jax.random.key(rng.integers(2**31)), _PRIOR_DRAWS)
        return self._with_effects({name: np.asarray(x)[None] for name, x in sites.items()})

    def posterior(self) -> list[Sites]:
        """The chains, or the mode as one chain of one draw."""
        if self.run.chains is not None:
            return self._with_effects(self.run.chains.draws)
        common = {name: x[None] for name, x in self.parameters.items()}
        if self.problem.likelihood.has_noise:
            common["noise"] = self.posteriors[0].noise[None, None, :-1]
        each = (
            {"effects": x.effects, "level_effect": x.levels}
            for x in cast(list[Mixture], self.posteriors)
        )
        return [common | {name: x[None, None] for name, x in own.items()} for own in each]

    def _pointwise(
        self, each: list[Sites], rule: Callable[[Likelihood, Floats, Floats, Floats], Floats]
    ) -> Floats:
        """Apply ``rule(likelihood, y, f, size)`` to every draw and training row."""
        problem, units, shape = self.problem, self.units, each[0]["effects"].shape[:2]
        if np.prod(shape) * len(problem.y) > _MOST_POINTWISE:
            raise MemoryError(
                f"A value for every draw and each of {len(problem.y):,} rows would take gigabytes. "
                "Use to_arviz(pointwise=False), and compare models by K-fold."
            )
        wanted = "effects", "level_effect", "noise", *problem.likelihood.sites
        each = [{k: np.concatenate(own[k]) for k in wanted if k in own} for own in each]
        chosen, order, y = np.arange(np.prod(shape)), np.argsort(problem.task), self.y
        family, out = problem.likelihood.over(each[0], chosen), np.empty((len(chosen), len(y)))
        for rows in np.split(order, range(_BLOCK_ROWS, len(y), _BLOCK_ROWS)):
            some = problem.take(rows)
            f = joined([some.design.means(own["effects"], own.get("level_effect")) for own in each])
            size = np.broadcast_to(
                units.scale * some.sizes(each[0].get("noise", np.ones(0))), f.shape[:2]
            )
            out[:, rows] = rule(family, y[rows], units.latent(f), size)
        return out.reshape(*shape, -1)

    def log_likelihood(self, each: list[Sites]) -> Floats:
        """Each row's log likelihood times its weight, for each draw."""
        return self.problem.weight * self._pointwise(each, lambda family, *x: family.log_probs(*x))

    def _replicates(self, each: list[Sites], rng: np.random.Generator) -> Floats:
        def rule(family: Likelihood, _: Floats, f: Floats, size: Floats) -> Floats:
            reach = np.inf if family.has_noise else _MOST_PRIOR_LATENT
            return family.draw(f.clip(-reach, reach), size, rng)

        return self._pointwise(each, rule)

    def _variables(self, each: list[Sites]) -> Sites:
        """Those of the posterior or the prior. The scalar scales stay standardised."""
        coef, intercept = self.units.effects(joined([own["effects"] for own in each], -2))
        named = {
            "W": (coef[:, :, :-1] - coef[:, :, -1:]).swapaxes(2, -1),
            "coef": coef[:, :, :-1],
            "mu": coef[:, :, -1],
            "intercept": intercept[:, :, :-1],
        }
        if "noise" in (first := each[0]):
            named["noise"] = self.units.scale * first["noise"]
        for name in {"level_effect", "group_scale"} & set(first):
            named[name] = self.units.scale * joined([own[name] for own in each])
        named |= {k: joined([own[k] for own in each]) for k in SCALARS if k in first}
        named |= {k: first[k] for k in ("degree", *self.problem.likelihood.sites) if k in first}
        return {name: value for name, value in named.items() if value.size}

    def groups(self, pointwise: bool) -> dict[str, dict[str, np.ndarray]]:
        rng = np.random.default_rng(0)
        after, before = self.posterior(), self.prior(rng)
        out: dict[str, dict[str, np.ndarray]] = {
            "posterior": self._variables(after),
            "prior": self._variables(before),
        }
        if len(self.y):
            out["observed_data"] = {"y": self.y}
            out["constant_data"] = {"row_task": self.problem.task}
        if pointwise:
            out["log_likelihood"] = {"y": self.log_likelihood(after)}
            out["posterior_predictive"] = {"y": self._replicates(after, rng)}
            out["prior_predictive"] = {"y": self._replicates(before, rng)}
        return out
