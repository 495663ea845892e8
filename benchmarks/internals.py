"""What the benchmarks need from inside the two models. Everything else goes by public names.

Each import is in its function, so a new process that is being measured loads only what it uses.
"""

import numpy as np


def without(model, *rules):
    """An unfitted copy of the estimator, with these named rules switched off."""
    if not rules:
        return model
    from mthol.estimators import ablation

    return ablation.without(model, *rules)


def gradient_count(model):
    """The number of gradients that the search for the mode took."""
    from mthol.estimators.base import fit_of

    return len(fit_of(model).run.gradients)


def degree_interval(model):
    """The central 90% interval of a learned degree, as the summary has it."""
    from mthol.estimators.base import fit_of

    return np.quantile(fit_of(model).run.degree_posterior, [0.05, 0.95])


def preconditioner_ranks(points, cells, tasks):
    """The default preconditioner's ranks among the inputs and among the tasks, in 2 GB."""
    from mthol.gp.preconditioners.pivoted import choose_ranks

    return choose_ranks(points, cells, tasks, 2e9 / 8, None, None)


def _unstandardized(X, task, y, item):
    """A problem in the units of its prior, and a preset that the targets do not change.

    The first slope has a flat prior and the others are shrunk. Any items have a slope in the first.
    """
    from mthol.linear.preset import LinearPreset
    from mthol.linear.problem import Problem
    from mthol.rows import Rows

    problem = Problem(Rows.of(X, task, y), task.max().item() + 1)
    if item is not None:
        items = {"level_counts": (item.max().item() + 1,), "level_inputs": ((0,),)}
        problem = Problem(Rows.of(X, task, y, levels=item[:, None]), problem.num_tasks, **items)
    inputs = np.arange(X.shape[1])
    return problem, LinearPreset([], varies=inputs >= 0, is_flat=inputs == 0)


def draw_from_prior(X, task, item, sets, rng):
    """Each site of the estimators' prior, and the targets "y", with a first axis of ``sets``."""
    import jax
    from numpyro.infer import Predictive

    from mthol.linear.high_order_prior import high_order_prior
    from mthol.models import linear_model

    problem, preset = _unstandardized(X, task, np.zeros(len(task)), item)
    prior = high_order_prior(preset.terms(problem), "auto", own_noise=True)
    simulate = Predictive(linear_model, num_samples=sets)
    key = jax.random.key(rng.integers(2**31))
    draws = jax.device_get(simulate(key, problem.observations(), problem.num_tasks, prior))
    mean = np.einsum("np,spn->sn", X, draws["coef"][..., task]) + draws["intercept"][:, task]
    if item is not None:
        mean += (
            draws["level_effect"][:, 2 * item] * X[:, 0] + draws["level_effect"][:, 2 * item + 1]
        )
    return draws | {"y": rng.normal(mean, draws["noise"][:, task])}


def sample_under_prior(X, task, item, y, rng, **options):
    """The chains of the estimators' NUTS, under the prior of `draw_from_prior`."""
    from mthol.inference.numerics import numerics
    from mthol.inference.nuts import Sampler
    from mthol.linear.nuts.training import fit_nuts

    problem, preset = _unstandardized(X, task, y, item)
    form = options.pop("parameterization", "auto")
    with numerics(X.shape[1]):
        return fit_nuts(problem, preset, "auto", form, Sampler(**options), rng).run.chains


def compiled_linear_gradient(X, task, y, coef):
    """A call of one gradient of the linear model's log density, at these coefficients."""
    import jax
    from numpyro.infer.util import log_density

    from mthol.models import GaussianStatistics, linear_model

    tasks = len(coef)

    def density(sites, statistics):
        return log_density(linear_model, (statistics, tasks), {}, sites)[0]

    gradient = jax.jit(jax.grad(density))
    intercepts = coef[:, 0]
    sites = {"mu": coef[0], "W": np.vstack([coef.T, intercepts]), "grand_intercept": 0.0}
    arguments = jax.device_put((sites, GaussianStatistics.from_rows(X, task, y, tasks)))
    return lambda: jax.block_until_ready(gradient(*arguments))
