"""The statistical rules that a benchmark can switch off, to measure what each one earns."""

from typing import NamedTuple


class Rules(NamedTuple):
    """Every fit that a user makes has them all on. `docs/method.md` and `docs/gp.md` give each."""

    # In both models.

    #: Predictions average over the scales. Off, they are at the mode.
    averaging: bool = True
    #: Each task has its own noise. Off, the linear model has one, and so have a GP's intervals
    #: where one noise sets its weights.
    own_noise: bool = True
    #: An input's natural unit lies between its overall spread and its spread within tasks.
    within_task_spread: bool = True
    #: The high-order prior sets the covariance of a level's effects. Off, they are independent.
    high_order_prior: bool = True

    # In the linear model.

    #: Slopes that the rows determine have a flat prior. Off, all are shrunk.
    flat_slopes: bool = True
    #: Each input has its own scale. Off, they have one.
    input_variances: bool = True
    #: Slopes may be, or differ, far less than the tasks' levels do.
    narrow_slope_prior: bool = True
    #: Wild cells take no part in an input's scaling.
    tamed_inputs: bool = True
    #: Two classes are calibrated by leave-one-out, where slopes are shrunk.
    calibration: bool = True
    #: Levels with few counts or classes are integrated over. Off, each row is matched alone.
    small_levels: bool = True
    #: A joint test takes its variance from the rows alone. Off, from the posterior's mode.
    variance_step: bool = True

    # In the GP.

    #: Points of the Laplace approximation are drawn in where the posterior is skewed.
    drawn_in_points: bool = True
    #: A small fit is repeated with each curved term in the lead.
    restarts: bool = True
    #: The coordinates of ``W`` follow the tasks' covariance.
    moving_frame: bool = True
    #: Shorter lengthscales are tried as starts.
    shorter_starts: bool = True
    #: With a time, the tasks drift, together and alone.
    drifts: bool = True
    #: With a time, each task's unit is its error from step to step. Off, its standard deviation.
    step_units: bool = True
    #: Errors from earlier origins set the widths of forecasts.
    backtest: bool = True
    #: With a time, the effects of inputs that are constant in each task drift too.
    trait_drift: bool = True
    #: The spread of a few tasks' noises is integrated out. Off, it is taken as known.
    open_noise_spread: bool = True
    #: The loadings of many small tasks count by their credibility. Off, they count in full.
    credibility: bool = True
    #: The noise gives up a degree of freedom for each task's loadings, as in REML.
    loadings_freedom: bool = True
    #: The prior discounts lengthscales so short that a curve would only be more noise.
    resolved_curves: bool = True
