"""The records that every kind of fit has: the table's layout, its rows, and the run."""

from mthol.formulas.schema import FormulaSchema, NoiseColumn
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.nuts import Chains
from mthol.inference.run import Run
from mthol.rows import Rows
from mthol.storage.format_3.formula import DESIGN
from mthol.storage.layout import ListOf, OneOf, Stored, fields
from mthol.tables.gaps import Filler
from mthol.tables.groups import Grouping
from mthol.tables.inputs import Input
from mthol.tables.schema import Schema
from mthol.tables.times import Clock, DateStyle

_DATE_STYLE = Stored(DateStyle, order="order", first_year="first_year")
_CLOCK = Stored(Clock, origin="origin", style=("style", _DATE_STYLE))
INPUT = Stored(Input, name="name", levels="levels", shares="shares", clock=("clock", _CLOCK))
_GROUPING = Stored(
    Grouping, columns="columns", labels="labels", levels="levels", of_tasks="of_tasks"
)
_FILLER = Stored(
    Filler,
    columns="columns",
    center="center",
    scale="scale",
    bounds="bounds",
    within="within",
    between="between",
    means="means",
    errors="errors",
    correlation="correlation",
    helpers="helpers",
    follows="follows",
    freedom="freedom",
)
_OF_A_SCHEMA = fields(
    columns="columns",
    task_column="task_column",
    inputs=("inputs", ListOf(INPUT)),
    tasks="tasks",
    outputs="outputs",
    sparse="sparse",
    classes="classes",
    size="size",
    groups=("groups", ListOf(_GROUPING)),
    fillers=("fillers", ListOf(_FILLER)),
    filled="filled",
    target="target",
)
_NOISE_COLUMN = Stored(NoiseColumn, role="role", name="name", typical="typical")
_SCHEMA = OneOf(
    table=Stored(Schema, **_OF_A_SCHEMA),
    formula=Stored(
        FormulaSchema,
        **_OF_A_SCHEMA,
        design=("design", DESIGN),
        task_parts="task_parts",
        level_sources="level_sources",
        tasks_have_effects="tasks_have_effects",
        precision=("precision", _NOISE_COLUMN),
        variance=("variance", _NOISE_COLUMN),
    ),
)
ROWS = Stored(
    Rows,
    X="X",
    task="task",
    levels="levels",
    y="y",
    weight="weight",
    size="size",
    known_variance="known_variance",
    position="position",
    precision="precision",
    offset="offset",
)
_CHAINS = Stored(Chains, draws="draws", statistics="statistics")
_DIAGNOSTICS = Stored(
    Diagnostics,
    chains="chains",
    draws="draws",
    divergences="divergences",
    r_hat="r_hat",
    r_hat_at="r_hat_at",
    ess="ess",
    ess_at="ess_at",
)
_RUN = Stored(
    Run,
    degree="degree",
    chains=("chains", _CHAINS),
    diagnostics=("diagnostics", _DIAGNOSTICS),
    gradients="gradients",
    scores="scores",
    degree_error="degree_error",
)

OF_EVERY_FIT = fields(
    schema=("schema", _SCHEMA),
    likelihood="likelihood",
    parameters="parameters",
    trouble="trouble",
    misfit="misfit",
)
OF_A_BAYESIAN_FIT = fields(**OF_EVERY_FIT, run=("run", _RUN))
OF_EVERY_TERM = fields(name="name", title="title", inputs="inputs", grouping="grouping")
