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
    """The number of gradients that a GP's search took."""
    from mthol.estimators.base import fit_of

    return len(fit_of(model).run.gradients)


def preconditioner_ranks(points, cells, tasks):
    """The default preconditioner's ranks among the inputs and among the tasks, in 2 GB."""
    from mthol.gp.preconditioners.pivoted import choose_ranks

    return choose_ranks(points, cells, tasks, 2e9 / 8, None, None)


def fixed_prior(loadings, tasks):
    """A prior that takes nothing from the data. The last row of ``loadings`` is the intercept's."""
    import numpyro.distributions as dist

    from mthol.inference.degree import degree_prior
    from mthol.models import LinearPrior

    return LinearPrior(
        degree=degree_prior(),
        scale=dist.LogNormal(-0.5, 0.5),
        mu_scale=dist.LogNormal(-0.5, 0.5),
        noise_level=dist.LogNormal(-0.7, 0.3),
        noise_spread=dist.HalfNormal(0.3),
        loadings=loadings,
        task_loadings=np.ones(tasks),
        mu_factors=np.ones(len(loadings) - 1),
    )


def draw_from_prior(prior, X, task, sets, rng):
    """Each parameter, and the targets "y", with a first axis of ``sets``."""
    import jax
    from numpyro.infer import Predictive

    from mthol.models import GaussianStatistics, linear_model

    tasks = len(prior.task_loadings)
    # Only their shape matters to draws from the prior.
    statistics = GaussianStatistics.from_rows(X, task, np.zeros(len(task)), tasks)
    simulate = Predictive(linear_model, num_samples=sets)
    draws = jax.device_get(simulate(jax.random.key(0), statistics, tasks, prior))
    mean = np.einsum("np,spn->sn", X, draws["coef"][..., task]) + draws["intercept"][:, task]
    return draws | {"y": rng.normal(mean, draws["noise"][:, task])}


def sample_under_prior(prior, X, task, y, centred, rng, **sampler_options):
    """The draws by name, and the number that diverged, of the estimators' NUTS under ``prior``."""
    from mthol.inference.nuts import Sampler
    from mthol.linear.gaussian.solve import Solved
    from mthol.linear.nuts.sampling import sample_linear
    from mthol.linear.preset import LinearPreset
    from mthol.linear.problem import Problem
    from mthol.linear.scales.evidence import fit_scales
    from mthol.rows import Rows

    every_input = np.ones(X.shape[1], bool)
    problem = Problem(Rows.of(X, task, y), len(prior.task_loadings))
    preset = LinearPreset(input_names=[], varies=every_input, is_flat=~every_input)
    mode = fit_scales(problem, preset)
    # The coordinates come from the data, but their loadings must be the prior's.
    [function] = mode.functions
    scales = function.solved.scales._replace(
        shared=np.append(prior.mu_factors, prior.grand_scale),
        loadings=prior.loadings,
        tasks=prior.task_loadings,
    )
    function = function._replace(solved=Solved(function.solved.squares, scales))
    mode = mode._replace(functions=[function])
    chains = sample_linear(mode, [prior], None, centred, Sampler(**sampler_options), rng)
    return chains.draws, int(chains.statistics["diverging"].sum())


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
