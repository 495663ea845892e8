"""The report as one HTML page, which needs no other file. All of the user's text is escaped."""

import base64
import gzip
import hashlib
import json
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files

import jinja2
import numpy as np

from mthol.estimators.bayesian import BayesianEstimator, bayesian_fit
from mthol.report import accuracy, description
from mthol.report.charts import SIDE
from mthol.report.contents import contents
from mthol.report.evidence import Evidence
from mthol.report.panels import Panels
from mthol.report.words import label, prose, series
from mthol.tables.columns import listing, plain
from mthol.tables.schema import FILLED
from mthol.version import __version__

# Up to this many tasks all have their panels in the page's text. More are packed.
_FEW_TASKS = 12
# The browser unpacks this many panels to show one.
_PACK_SIZE = 500


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("mthol.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )


def _packed(texts: list[str]) -> str:
    return base64.b64encode(gzip.compress(json.dumps(texts).encode(), mtime=0)).decode()


def _finder(panels: Panels) -> dict[str, object] | None:
    """Every task's label and panel, from the highest task to the lowest."""
    tasks = panels.fit.schema.tasks
    if len(tasks) <= _FEW_TASKS:
        return None
    order = panels.order
    draw = vars(_templates().get_template("parts.html").make_module({"side": SIDE}))["panel"]
    return {
        "labels": _packed([str(plain(tasks[task])) for task in order]),
        "packs": [
            _packed([draw(panels.of(task)) for task in pack.tolist()])
            for pack in np.split(order, range(_PACK_SIZE, len(order), _PACK_SIZE))
        ],
        "packSize": _PACK_SIZE,
    }


def _shown_tasks(panels: Panels) -> list[int]:
    """All of a few; or those that the text names; or failing those, three that span them all."""
    count = len(panels.fit.schema.tasks)
    order = panels.order
    if count <= _FEW_TASKS:
        return order.tolist()
    named = [task for standing in panels.standings for task in standing.named]
    return list(dict.fromkeys(named)) or order[[0, count // 2, -1]].tolist()


def page(
    model: BayesianEstimator,
    evidence: Evidence | None = None,
    messages: Sequence[str] = (),
    wording: Callable[[str], str] = str,
) -> str:
    """``wording`` rewrites the library's ``messages``, which are the warnings raised so far."""
    fit = bayesian_fit(model)
    with warnings.catch_warnings():
        # The fit has said these of the same rows.
        warnings.filterwarnings("ignore", f"{FILLED}|.* categories not seen")
        page_contents = contents(fit, evidence)
    cautions = [] if fit.trouble is None else ["This fit did not converge, so do not trust it."]
    cautions += dict.fromkeys(filter(None, [fit.trouble, fit.misfit, fit.schema.filled, *messages]))
    targets = description.target_names(fit)
    script = (files("mthol.report") / "templates/finder.js").read_text("utf-8")
    notes, tables = description.tables(fit)
    return (
        _templates()
        .get_template("page.html")
        .render(
            title=listing(targets),
            targets=series(map(label, targets)),
            is_wide=fit.schema.outputs is not None,
            task_column=fit.schema.task_column,
            num_tasks=len(fit.schema.tasks),
            fitted=list(description.what_was_fitted(fit)),
            cautions=[prose(wording(line)) for line in cautions],
            check=[prose(wording(line)) for line in accuracy.introduction(evidence)],
            contents=page_contents,
            panels=list(map(page_contents.panels.of, _shown_tasks(page_contents.panels))),
            finder=_finder(page_contents.panels),
            holds_rows=evidence is not None,
            method=[*description.method(fit), *notes],
            latent_name=None if fit.likelihood.is_additive else fit.likelihood.latent_name,
            tables=tables,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            side=SIDE,
            version=__version__,
        )
    )
