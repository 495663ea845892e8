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
        loadings=loadings[:-1],
        intercept_loadings=loadings[-1],
        task_loadings=np.ones(tasks),
        mu_factors=np.ones(len(loadings) - 1),
    )


def draw_from_prior(prior, X, task, sets):
    """Each parameter, and the targets "y", with a first axis of ``sets``."""
    import jax
    from numpyro.infer import Predictive

    from mthol.models import GaussianRows, linear_model

    simulate = Predictive(linear_model, num_samples=sets)
    tasks = len(prior.task_loadings)
    return jax.device_get(simulate(jax.random.key(0), GaussianRows(X, task), tasks, prior))


def sample_under_prior(prior, X, task, y, centred, rng, **sampler_options):
    """The draws by name, and the number that diverged, of the estimators' NUTS under ``prior``."""
    from mthol.inference.nuts import Sampler
    from mthol.linear.evidence import fit_evidence
    from mthol.linear.hierarchy import Solution
    from mthol.linear.nuts import sample_linear
    from mthol.linear.problem import Problem

    tasks = len(prior.task_loadings)
    problem = Problem(X, task, y, np.ones(len(y)), None, tasks, np.ones(X.shape[1], bool))
    evidence = fit_evidence(problem)
    # The coordinates come from the data, but their loadings must be the prior's.
    [part] = evidence.parts
    scales = part.solution.scales._replace(
        shared=np.append(prior.mu_factors, prior.grand_scale),
        loadings=np.vstack([prior.loadings, prior.intercept_loadings]),
        tasks=np.ones(tasks),
    )
    part = part._replace(solution=Solution(part.solution.squares, scales))
    evidence = evidence._replace(parts=[part])
    chains = sample_linear(evidence, [prior], None, centred, Sampler(**sampler_options), rng)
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
    sites = {"mu": coef[0], "W": coef.T, "intercept": coef[:, 0], "grand_intercept": 0.0}
    arguments = jax.device_put((sites, GaussianStatistics.from_rows(X, task, y, tasks)))
    return lambda: jax.block_until_ready(gradient(*arguments))
