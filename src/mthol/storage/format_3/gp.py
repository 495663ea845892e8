"""How a GP is stored: its rows, its terms, and the values of their hyperparameters."""

from mthol.gp.model.fitted.backtest import Backtest
from mthol.gp.model.fitted.fit import GPFit
from mthol.gp.model.pilot.timeline import Timeline
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms.kernel_term import KernelTerm
from mthol.gp.model.terms.lines import LinesTerm
from mthol.gp.model.terms.log_normals import LogNormals
from mthol.gp.model.terms.means import MeansTerm
from mthol.gp.model.terms.noise import NoiseTerm
from mthol.gp.model.terms.related import RelatedTerm
from mthol.gp.model.units import TargetUnits
from mthol.likelihoods.squash import Squash
from mthol.storage.format_3.common import OF_A_BAYESIAN_FIT, OF_EVERY_TERM, ROWS
from mthol.storage.layout import DictOf, ListOf, OneOf, Stored, fields

_PRIOR = Stored(
    LogNormals,
    center="center",
    between="between",
    within="within",
    follows="follows",
    credibility="credibility",
)
_OF_A_TERM = fields(**OF_EVERY_TERM, priors=("priors", DictOf(_PRIOR)))
_WITH_KERNEL = fields(
    **_OF_A_TERM, kernel="kernel", tries_shorter="tries_shorter", needs_neighbors="needs_neighbors"
)

_RELATED = Stored(
    RelatedTerm,
    **_WITH_KERNEL,
    rank="rank",
    scale_center="scale_center",
    credibility="credibility",
    factored="is_factored",
)
_OF_A_KERNEL_TERM = fields(
    **_WITH_KERNEL, unit="unit", flat_line="flat_line", can_lead="can_lead", of_time="is_of_time"
)
_KERNEL_TERM = OneOf(
    plain=Stored(KernelTerm, **_OF_A_KERNEL_TERM),
    lines=Stored(LinesTerm, **_OF_A_KERNEL_TERM, effects="num_effects"),
)
_MEANS = Stored(MeansTerm, **_OF_A_TERM, spread="spread", integrated="is_integrated")
_NOISE = Stored(
    NoiseTerm,
    **_OF_A_TERM,
    spread="spread",
    common="is_common",
    credibility="credibility",
    spread_freedom="spread_freedom",
)
_TERMS = Stored(
    GPTerms,
    related=("related", _RELATED),
    kernel_terms=("kernel_terms", ListOf(_KERNEL_TERM)),
    means=("means", _MEANS),
    noise=("noise", _NOISE),
    prior_mean="prior_mean",
    task_scales="task_scales",
    held="held",
    degree="degree",
    degree_prior="degree_prior",
)
_UNITS = Stored(
    TargetUnits,
    offset="offset",
    scale="scale",
    log_scale_variance="log_scale_variance",
    mean_spread="mean_spread",
)
_TIMELINE = Stored(
    Timeline, column="column", in_days="in_days", periods="periods", harmonics="harmonics"
)
_PROBLEM = Stored(
    GPProblem,
    rows=("rows", ROWS),
    input_center="center",
    input_spread="spread",
    units=("units", _UNITS),
    likelihood="likelihood",
    origin="origin",
    propagate="may_propagate",
    common_noise="common_noise",
    timeline=("timeline", _TIMELINE),
)
_BACKTEST = Stored(
    Backtest, column="column", horizons="horizons", factors="factors", origins="num_origins"
)
FIT = Stored(
    GPFit,
    **OF_A_BAYESIAN_FIT,
    data=("problem", _PROBLEM),
    terms=("terms", _TERMS),
    solver="solver",
    solver_name="solver_name",
    approximate="is_approximate",
    draws="draws",
    laplace_points="around",
    mode="mode",
    backtest=("backtest", _BACKTEST),
    squash=("squash", Stored(Squash, slope="slope", shift="shift")),
)
