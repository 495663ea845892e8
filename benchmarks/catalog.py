"""Every benchmark, in the order of docs/results.md. Each goes by the name of its function."""

from benchmarks.both import families, mixed_models, panels, releases
from benchmarks.costs import files, gp_fits, grouped, sampling
from benchmarks.gp import accuracy as gp_accuracy
from benchmarks.gp import likelihood, solvers
from benchmarks.gp import rules as gp_rules
from benchmarks.linear import accuracy, effects, intervals, nuts, rules

_FUNCTIONS = [
    effects.effects,
    effects.effects_rules,
    mixed_models.league,
    mixed_models.league_second_set,
    effects.components,
    intervals.simulated_coverage,
    nuts.map_beside_nuts,
    mixed_models.gp_league,
    mixed_models.gp_lectures,
    gp_accuracy.gp_published,
    gp_accuracy.gp_unrelated,
    gp_accuracy.gp_emulator,
    gp_rules.gp_rules,
    gp_rules.gp_rules_elsewhere,
    panels.missing_inputs,
    panels.forecasts,
    accuracy.accuracy,
    intervals.school_coverage,
    accuracy.recovery,
    rules.degrees,
    rules.rules,
    rules.rules_elsewhere,
    families.cbpp,
    families.outliers,
    families.classes,
    families.families_by_nuts,
    grouped.first_fit,
    grouped.league_wait,
    grouped.crossed_wait,
    grouped.rare_events_wait,
    gp_fits.condition_wait,
    grouped.tasks_wait,
    grouped.million_rows,
    nuts.nuts_defaults,
    nuts.calibration,
    nuts.school_nuts,
    sampling.nuts_beside_bambi,
    nuts.degree_recovery,
    accuracy.terrain,
    likelihood.gp_likelihood,
    likelihood.gp_crossover,
    solvers.gp_nuts,
    gp_fits.gp_beside_gpytorch,
    gp_fits.gp_beside_gpboost,
    gp_accuracy.gp_accuracy,
    gp_accuracy.gp_sharing,
    likelihood.gp_scale,
    likelihood.gp_scale_error,
    solvers.gp_inducing,
    files.large_files,
    files.many_tasks,
    releases.pinned,
]
BENCHMARKS = {function.__name__: function for function in _FUNCTIONS}
