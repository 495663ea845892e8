"""From checked rows to a `LinearFit`: by MAP, or by NUTS."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, Inputs, Mask, SiteValues
from mthol.fitted.fit import MIXTURE_DRAWS
from mthol.inference.degree import Degree, choose_degree
from mthol.inference.mode import Mode
from mthol.inference.run import Run
from mthol.linear.fit import LinearFit
from mthol.linear.high_order_prior import high_order_prior
from mthol.linear.joint_tests import joint_tests
from mthol.linear.labels import EffectLabels
from mthol.linear.map.centre import ACCEPTED_GRADIENT, find_centre
from mthol.linear.map.mixture import LeastSquaresMixture
from mthol.linear.misfit import misfit
from mthol.linear.model import LinearPrior
from mthol.linear.posterior import EffectsPosterior, LinearPosterior
from mthol.linear.preset import LinearPreset
from mthol.linear.problem import Problem
from mthol.linear.scales.calibration import calibrate
from mthol.linear.scales.degree import HIGHEST_DEGREE
from mthol.linear.scales.evidence import ScalesMode, fit_scales
from mthol.linear.terms import LinearTerms
from mthol.linear.unshrunk import Unshrunk, unshrunk_solutions
from mthol.rows import Rows
from mthol.terms import TASKS


class LinearInference(NamedTuple):
    """What MAP or NUTS gives. The lists have an entry for each latent function."""

    mode: ScalesMode
    terms: LinearTerms
    functions: Sequence[EffectsPosterior]
    priors: list[LinearPrior]
    parameters: SiteValues
    run: Run
    trouble: str | None

    def as_fit(self, labels: EffectLabels, table_inputs: Inputs) -> LinearFit:
        """``table_inputs`` are the training rows' encoded ones."""
        problem, kernel_map, units = self.mode.problem, labels.kernel_map, labels.units
        are_mapped = kernel_map is not None or units.coefficients is not None
        unshrunk = unshrunk_solutions(self.mode)
        quoted = unshrunk or [function.solved for function in self.mode.functions]
        return LinearFit(
            schema=labels.schema,
            likelihood=problem.likelihood,
            parameters=self.parameters,
            trouble=self.trouble,
            misfit=misfit(self.mode, labels),
            run=self.run,
            terms=self.terms,
            kernel_map=kernel_map,
            units=units,
            problem=problem,
            task_counts=np.bincount(problem.rows.task),
            task_weights=problem.per_task(1.0),
            functions=self.functions,
            priors=self.priors,
            equal_weights=self.mode.noise_ratios is not None,
            unshrunk=None if unshrunk is None else list(map(Unshrunk.of, unshrunk)),
            tests=joint_tests(self.mode, quoted, labels),
            table_inputs=table_inputs if are_mapped and not labels.schema.sparse else None,
        )


class _MapFit(NamedTuple):
    mode: ScalesMode
    #: For each latent function.
    mixtures: list[LeastSquaresMixture]
    #: For each matrix of each of those.
    searches: list[Mode]

    @classmethod
    def of(cls, problem: Problem, preset: LinearPreset, degree: Degree, max_steps: int) -> Self:
        mode, sharpness = calibrate(fit_scales(problem, preset, degree, max_steps))
        with_matrix = [number for number, x in enumerate(mode.layout.groupings) if x.side]
        mixtures, searches = [], []
        for function, pseudo in zip(mode.functions, mode.pseudo.by_function(), strict=True):
            mixture = LeastSquaresMixture.of(mode, function, sharpness)
            level_effects = problem.level_layout.split(mixture.level_effects)
            for number in with_matrix:
                moves, search = find_centre(mode, function, pseudo, number, max_steps)
                if number == TASKS:
                    mixture.effects[:-1, mode.terms.effect_varies] += moves
                else:
                    level_effects[number - 1] += moves
                searches.append(search)
            mixtures.append(mixture)
        return cls(mode, mixtures, searches)

    def troubles(self, max_steps: int) -> Iterator[str]:
        steps = len(self.mode.moves)
        if not self.mode.converged:
            remedy = (
                "The data may be nearly free of noise, or have far more inputs than they can "
                "inform: remove some inputs"
            )
            if self.mode.degree > HIGHEST_DEGREE:
                remedy = f"Choose a degree of at most {HIGHEST_DEGREE:g}, or inference='nuts'"
            yield (
                f"The search for the scales was still moving after {steps} steps. "
                f"{'Raise max_steps' if steps >= max_steps else remedy}."
            )
            return
        for search in self.searches:
            if not search.gradient <= ACCEPTED_GRADIENT:
                remedy = "Raise max_steps" if search.steps >= max_steps else "Try degree=1"
                yield (
                    f"The search for the mode stopped after {search.steps} steps, about "
                    f"{search.gradient:.1g} standard deviations short of it. {remedy}."
                )
                return


def _log_densities(mode: ScalesMode, posterior: LinearPosterior, rows: Rows) -> Floats:
    """Of standardised rows that were held out."""
    problem = mode.problem
    _, latent = posterior.latent(rows, MIXTURE_DRAWS)
    latent = problem.likelihood.sized(latent, rows)
    latent = latent._replace(mean=problem.origins(rows) + latent.mean)
    return problem.likelihood.at_free(mode.free).log_density(rows.y, latent)


def fit_map(
    problem: Problem,
    preset: LinearPreset,
    degree: Degree,
    max_steps: int,
    rng: np.random.Generator,
) -> LinearInference:
    """Find the mode. The degree is learned, or fixed, or the best of several in five folds."""
    rows = problem.rows

    def score(degrees: tuple[float, ...], held_out: Mask, _: int) -> Iterator[tuple[Floats, bool]]:
        for degree in degrees:
            fold = _MapFit.of(problem.take(~held_out), preset, degree, max_steps)
            posterior = LinearPosterior(fold.mixtures)
            densities = _log_densities(fold.mode, posterior, rows.take(held_out))
            yield densities, not any(fold.troubles(max_steps))

    scores, troubles = None, list[str]()
    if isinstance(degree, tuple):
        degree, scores, troubles = choose_degree(degree, rows.task, rows.weight, score, rng)
    fit = _MapFit.of(problem, preset, degree, max_steps)
    mode = fit.mode
    is_learned = mode.degree_error is not None
    own_noise = problem.num_tasks > 1 and mode.noise_ratios is None
    # The mode's own terms may have a prior that the search has fitted to the targets.
    terms = preset.terms(problem)
    prior = high_order_prior(terms, "auto" if is_learned else mode.degree, own_noise)
    parameters = problem.likelihood.constrain(mode.free)
    gradients = np.concatenate([mode.moves, *(search.gradients for search in fit.searches[:1])])
    return LinearInference(
        mode=mode,
        terms=mode.terms,
        functions=fit.mixtures,
        priors=[prior] * problem.num_functions,
        parameters={name: np.asarray(value)[None] for name, value in parameters.items()},
        run=Run(mode.degree, gradients=gradients, scores=scores, degree_error=mode.degree_error),
        trouble=" ".join([*troubles, *fit.troubles(max_steps)]) or None,
    )
