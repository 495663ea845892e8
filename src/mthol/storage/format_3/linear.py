"""How a linear model is stored: its terms, and each latent function's prior and posterior."""

from mthol.linear.baseline import BaselineFit, TaskFunction
from mthol.linear.fit import LinearFit
from mthol.linear.gaussian.least_squares import CrossedSums, LeastSquares
from mthol.linear.gaussian.roots import Shrinker
from mthol.linear.gaussian.solve import Factors, Scales
from mthol.linear.grouping_prior import GroupingPrior
from mthol.linear.joint_tests import JointTests
from mthol.linear.kernel_map import KernelMap
from mthol.linear.levels import LevelLayout
from mthol.linear.map.covariance_draws import CovarianceDraws
from mthol.linear.map.laplace_points import LaplacePoint, ScaleDraws
from mthol.linear.map.mixture import LeastSquaresMixture
from mthol.linear.model import LinearPrior, SmoothPrior
from mthol.linear.nuts.draws import EffectDraws
from mthol.linear.priors import EffectScales, PooledScales
from mthol.linear.problem import Problem, Units
from mthol.linear.scales.entries import StepEntries
from mthol.linear.scales.parameter_errors import ParameterErrors
from mthol.linear.terms import (
    GroupEffects,
    LinearTerms,
    Population,
    ShrunkSlopes,
    SmoothCurves,
    TaskNoise,
)
from mthol.linear.unshrunk import Unshrunk
from mthol.storage.first_release import (
    DrawsWithUnseenDirections,
    OneGaussian,
    SeparateIntercepts,
    TwoLevelGaussian,
)
from mthol.storage.format_3.common import (
    OF_A_BAYESIAN_FIT,
    OF_EVERY_FIT,
    OF_EVERY_TERM,
    ROWS,
)
from mthol.storage.layout import ListOf, OneOf, Stored, fields
from mthol.storage.second_release import LinkedDraws
from mthol.tables.scaling import Scaling

# The terms.

_OF_A_TERM = fields(**OF_EVERY_TERM, priors="priors", start="start")
_POPULATION = Stored(
    Population,
    **_OF_A_TERM,
    intercept_spread="intercept_spread",
    slopes_root="slopes_root",
    centre="centre",
)
_SHRUNK = Stored(ShrunkSlopes, **_OF_A_TERM, log_variance_ratios="log_variance_ratios")
_GROUPING = Stored(
    GroupEffects,
    **_OF_A_TERM,
    num_levels="num_levels",
    log_variance_ratios="log_variance_ratios",
    last_column="last_column",
    idle="is_idle",
)
_NOISE = Stored(
    TaskNoise,
    **_OF_A_TERM,
    sets_weights="sets_weights",
    negligible="is_negligible",
    common="is_common",
)
_TERMS = Stored(
    LinearTerms,
    population=("population", _POPULATION),
    shrunk=("shrunk", _SHRUNK),
    tasks=("tasks", _GROUPING),
    groupings=("groupings", ListOf(_GROUPING)),
    noise=("noise", _NOISE),
    smooths=("smooths", ListOf(Stored(SmoothCurves, **_OF_A_TERM))),
    unshared="num_unshared",
    degree_prior="degree_prior",
)

# The prior of a latent function.

_POOLED_SCALES = Stored(PooledScales, typical="typical", spread="spread", shifts="shifts")
_EFFECT_SCALES = Stored(EffectScales, intercept="intercept", slopes=("slopes", _POOLED_SCALES))
_GROUPING_PRIOR = Stored(
    GroupingPrior,
    prefix="prefix",
    inputs="inputs",
    num_levels="num_levels",
    scales=("scales", _EFFECT_SCALES),
)
_OF_ANY_PRIOR = fields(
    degree="degree",
    scale="scale",
    mu_scale=("mu_scale", OneOf(pooled=_POOLED_SCALES)),
    noise_level="noise_level",
    noise_spread="noise_spread",
    loadings="loadings",
    task_loadings="task_loadings",
    mu_factors="mu_factors",
)
_PRIOR = OneOf(
    joint=Stored(
        LinearPrior,
        **_OF_ANY_PRIOR,
        grand_scale="grand_scale",
        mu_shrunk="mu_shrunk",
        flat_scale="flat_scale",
        mu_basis="mu_basis",
        tasks=("tasks", _GROUPING_PRIOR),
        groupings=("groupings", ListOf(_GROUPING_PRIOR)),
        smooths=(
            "smooths",
            ListOf(Stored(SmoothPrior, site="site", inputs="inputs", scale="scale")),
        ),
        centre="centre",
    ),
    separate_intercepts=Stored(
        SeparateIntercepts, **_OF_ANY_PRIOR, intercept_scale="intercept_scale"
    ),
)

# Its posterior.

_FACTORS = Stored(Factors, loadings="loadings", mixing="mixing")
_SCALES = Stored(
    Scales,
    shared="shared",
    groupings=("groupings", ListOf(_FACTORS)),
    noise="noise",
    centre="centre",
)
_LAPLACE_POINT = Stored(
    LaplacePoint,
    scales=("scales", _SCALES),
    row_factor="row_factor",
    noise="noise",
    new_roots="new_roots",
    population_shift="population_shift",
)
_LEVEL_LAYOUT = Stored(LevelLayout, counts="counts", inputs="inputs", last_columns="last_columns")
_CROSSED_SUMS = Stored(
    CrossedSums,
    layout=("layout", _LEVEL_LAYOUT),
    eliminated="eliminated",
    pooled="pooled",
    inside="inside",
    pooled_inside="pooled_inside",
    gram="gram",
    outside="outside",
)
LEAST_SQUARES = Stored(LeastSquares, root="root", basis="basis", crossed=("crossed", _CROSSED_SUMS))
_ROOT_DRAWS = OneOf(
    turned=Stored(
        CovarianceDraws,
        root="root",
        entries=("entries", Stored(StepEntries, side="side", pairs="pairs")),
        to_entries="to_entries",
        to_spreads="to_spreads",
        quantiles="quantiles",
        turn_errors="turn_errors",
    ),
    linked=Stored(LinkedDraws, spreads="spreads", links="links", pairs="pairs"),
)
_SCALE_DRAWS = Stored(ScaleDraws, groupings=("groupings", ListOf(_ROOT_DRAWS)), noise="noise")
_GAUSSIAN = Stored(
    TwoLevelGaussian,
    shared="shared",
    root="root",
    loadings="loadings",
    local_scale="local_scale",
    local_mean="local_mean",
    local=("local", Stored(Shrinker, basis="basis", values="values")),
    leak="leak",
)
_PARAMETER_ERRORS = Stored(ParameterErrors, free="free", root="root", population="of_population")
_OF_A_MIXTURE = fields(
    effects="effects",
    level_effects="level_effects",
    noise="noise",
    laplace_points=("laplace_points", ListOf(_LAPLACE_POINT)),
    sharpness="sharpness",
)
_OF_DRAWS = fields(
    effects="point_effects",
    level_effects="point_level_effects",
    level_layout=("level_layout", _LEVEL_LAYOUT),
    noise="point_noise",
    new_level_roots="new_level_roots",
    new_task_roots="new_task_roots",
    new_task_sizes="new_task_sizes",
)
_POSTERIOR = OneOf(
    mixture=Stored(
        LeastSquaresMixture,
        **_OF_A_MIXTURE,
        squares=("squares", LEAST_SQUARES),
        scale_draws=("scale_draws", _SCALE_DRAWS),
        scales_are_known="scales_are_known",
        parameter_errors=("parameter_errors", _PARAMETER_ERRORS),
    ),
    draws=Stored(EffectDraws, **_OF_DRAWS),
    one_gaussian=Stored(
        OneGaussian, **_OF_A_MIXTURE, gaussian=("gaussian", _GAUSSIAN), contraction="contraction"
    ),
    draws_with_unseen_directions=Stored(
        DrawsWithUnseenDirections,
        **_OF_DRAWS,
        unseen_root="unseen_root",
        unseen_scale="unseen_scale",
    ),
)

# The fits.

_SCALING = Stored(Scaling, mean="mean", std="std", scale="scale")
_KERNEL_MAP = Stored(
    KernelMap,
    scaling=("scaling", _SCALING),
    kernel="kernel",
    basis="basis",
    projection="projection",
    offset="offset",
)
_PROBLEM = Stored(
    Problem,
    rows=("rows", ROWS),
    num_tasks="num_tasks",
    likelihood="likelihood",
    origin="origin",
    level_counts="level_counts",
    level_inputs="level_inputs",
    last_columns="last_columns",
)
FIT = Stored(
    LinearFit,
    **OF_A_BAYESIAN_FIT,
    terms=("terms", _TERMS),
    kernel_map=("kernel_map", _KERNEL_MAP),
    units=(
        "units",
        Stored(
            Units,
            inputs=("inputs", _SCALING),
            origin="origin",
            scale="scale",
            coefficients="coefficients",
        ),
    ),
    data=("problem", _PROBLEM),
    task_counts="task_counts",
    task_weights="task_weights",
    posteriors=("functions", ListOf(_POSTERIOR)),
    priors=("priors", ListOf(_PRIOR)),
    equal_weights="equal_weights",
    unshrunk=("unshrunk", ListOf(Stored(Unshrunk, mean="mean", root="root"))),
    table_inputs="table_inputs",
    tests=("tests", Stored(JointTests, names="names", values="values")),
)
_TASK_FUNCTION = Stored(TaskFunction, kernel_map=("kernel_map", _KERNEL_MAP), line="line")
BASELINE_FIT = Stored(
    BaselineFit,
    **OF_EVERY_FIT,
    noise="noise",
    kernel_map=("kernel_map", _KERNEL_MAP),
    coef="coef",
    intercept="intercept",
    input_scaling=("input_scaling", _SCALING),
    covariance="covariance",
    task_functions=("task_functions", ListOf(_TASK_FUNCTION)),
    attributes="further_attributes",
)
