"""The report as one HTML page, which needs no other file. All of the user's text is escaped."""

from collections.abc import Callable, Sequence
from html import escape

from mthol.estimators.bayesian import BayesianEstimator, bayesian_fit
from mthol.report import accuracy, findings, pictures
from mthol.report.evidence import Evidence
from mthol.version import __version__

_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>mthol report</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52em; margin: 2em auto; padding: 0 1em;
  color: #111; background: white; overflow-wrap: break-word }
h1 { line-height: 1.2 }
h2 { margin: 1.4em 0 0.3em; font-size: 1.25em; break-after: avoid }
ul { padding-left: 1.2em; margin: 0.3em 0 }
pre { background: #f4f4f4; padding: 1em; overflow-x: auto; font-size: 13px }
img, svg { max-width: 100%; height: auto; overflow: visible }
table { border-collapse: collapse; margin-top: 0.8em; font-variant-numeric: tabular-nums }
th, td { padding: 0.3em 0.8em 0.3em 0; text-align: left; border-bottom: 1px solid #ccc }
.warning { border-left: 4px solid #D55E00; padding-left: 1em }
@media (max-width: 30em) { body { margin: 1em auto } table { font-size: 13px } }
@media print { body { margin: 0; max-width: none; font-size: 11pt }
  section, table { break-inside: avoid } pre { font-size: 8pt; white-space: pre-wrap } }
</style></head><body>
"""


def _section(title: str, lines: Sequence[str], kind: str = "finding") -> str:
    if not lines:
        return ""
    items = "".join(f"<li>{escape(line)}</li>\n" for line in lines)
    return f'<section class="{kind}"><h2>{title}</h2>\n<ul>\n{items}</ul></section>'


def page(
    model: BayesianEstimator,
    evidence: Evidence | None = None,
    warnings: Sequence[str] = (),
    wording: Callable[[str], str] = str,
) -> str:
    """``wording`` rewrites messages, such as the ``warnings`` that were raised along the way."""
    fit = bayesian_fit(model)
    data = None if evidence is None else evidence.data
    target = findings.target_name(fit, data)
    whole = fit.likelihood.is_discrete and fit.schema.classes is None
    notes = [] if fit.trouble is None else ["This fit did not converge, so do not trust it."]
    notes += dict.fromkeys(filter(None, [fit.trouble, fit.misfit, fit.schema.filled, *warnings]))
    standing = findings.tasks_that_stand_out(model, target)
    if standing and fit.unrelatable:
        standing += [f"There are no task correlations to show. {fit.unrelatable}"]
    scores = ""
    if evidence is not None and evidence.check is not None:
        scores = accuracy.table(evidence.check, whole).to_html(border=0, justify="left")
        scores += (
            "\n<p>After ± is a standard error, which allows for a task's rows being alike.</p>"
        )
    shown = [
        *(() if evidence is None else pictures.of_rows(model, evidence)),
        *pictures.of_model(model),
    ]
    parts = [
        f"<h1>Predicting {escape(target)}</h1>",
        _section("What was fitted", findings.what_was_fitted(model, data)),
        _section("Warnings", list(map(wording, notes)), "warning"),
        _section("How well it predicts", list(map(wording, accuracy.sentences(evidence, whole)))),
        scores,
        _section("Which inputs matter", findings.inputs_that_matter(model, target)),
        _section("Which tasks stand out", standing),
        *(picture.html() for picture in shown),
        f"<h2>Summary</h2>\n<pre>{escape(model.summary())}</pre>",
        f"<p>Made by mthol {__version__}.</p>",
    ]
    return _HEAD + "\n".join(filter(None, parts)) + "\n</body></html>\n"
