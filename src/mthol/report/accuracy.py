"""How well a fit predicts, in words and in a table."""

import pandas as pd

from mthol.estimators.scoring import LEVEL, Scores
from mthol.estimators.splits import standard_error
from mthol.estimators.validation import mean_scores
from mthol.report.evidence import FOLDS, OURS, POOLED, SEPARATE, UNGROUPED, Check, Evidence

_QUESTIONS = {
    "rows": "How well does it predict further rows of the same tasks? Each row was predicted by a "
    "fit to two thirds of them, chosen at random. That flatters a forecast, or a new task.",
    "tasks": "How well does it predict a new task? Each task was predicted by a fit to the others "
    f"outside its fold, in {FOLDS} folds.",
    "later": "How well does it forecast? Fits to the rows up to a moment predicted the later rows "
    f"of the tasks that had begun, from up to {FOLDS} moments in the second half of the data.",
    "test": "How well does it predict the rows of the test file?",
}
_RIVALS = {
    POOLED: "a pooled model, in which the tasks differ only in their level",
    SEPARATE: "a separate linear model for each task",
    UNGROUPED: "the same formula without its groupings",
}
_TITLES = {
    "rmse": "typical error (RMSE)",
    "error": "wrong class",
    "log_density": "log density (higher is better)",
    "coverage": f"inside the {LEVEL:.0%} interval",
}
# A difference counts if it is over this many standard errors.
_CLEAR = 2.0
# One in coverage must be over this too.
_COVERAGE_TOLERANCE = 0.05


def _against(name: str, theirs: Scores, check: Check) -> str:
    ours = check.scores[OURS]
    # An error rate is compared as it is, and a squared error by its root.
    power = 1 if theirs.covered is None else 0.5
    excess_loss = ours.loss - theirs.loss
    if abs(excess_loss.mean()) <= _CLEAR * standard_error(excess_loss, *check.entries):
        return f"Its error cannot be told from that of {_RIVALS[name]}."
    our_error, their_error = ours.loss.mean() ** power, theirs.loss.mean() ** power
    if excess_loss.mean() > 0:
        less = 1 - their_error / our_error
        return f"It does worse than {_RIVALS[name]}, whose error is {less:.0%} lower."
    return f"Its error is {1 - our_error / their_error:.0%} lower than that of {_RIVALS[name]}."


def _coverage(means: dict[str, float], whole: bool) -> str:
    excess = means["coverage"] - LEVEL
    line = f"Its {LEVEL:.0%} intervals held {means['coverage']:.0%} of the held-out values"
    if abs(excess) <= max(_COVERAGE_TOLERANCE, _CLEAR * means["coverage_se"]):
        verdict = "about right" if abs(excess) <= _COVERAGE_TOLERANCE else "within chance"
        return f"{line}, which is {verdict}."
    if excess < 0:
        return f"{line}, so they are too narrow: do not rely on them."
    reason = ", as whole numbers often are" if whole else ""
    return f"{line}, so they are on the wide side{reason}."


def sentences(evidence: Evidence | None, whole: bool) -> list[str]:
    """``whole`` says that the targets are counts."""
    if evidence is None or (check := evidence.check) is None:
        line = "No rows were held out, so this page says nothing of how well the model predicts."
        return [line, *(evidence.notes if evidence else ())]
    means = mean_scores(check.scores[OURS], check.entries)
    lines = [_QUESTIONS[evidence.hold_out]]
    lines += [_against(k, scores, check) for k, scores in check.scores.items() if k != OURS]
    return lines + ([_coverage(means, whole)] if "coverage" in means else []) + evidence.notes


def table(check: Check, whole: bool) -> pd.DataFrame:
    """As text. For counts, the separate models' normal density is no match for a probability."""
    rows = {}
    for name, scores in check.scores.items():
        means = mean_scores(scores, check.entries)
        for figure, title in _TITLES.items():
            if figure in means and not (whole and (name, figure) == (SEPARATE, "log_density")):
                forms = (".1%", ".1%") if figure in ("error", "coverage") else (".3g", ".2g")
                mean, error = map(format, (means[figure], means[f"{figure}_se"]), forms)
                rows[name, title] = f"{mean} ± {error}"
    titles = list(dict.fromkeys(title for _, title in rows))
    cells = [[rows.get((name, title), "") for title in titles] for name in check.scores]
    return pd.DataFrame(cells, list(check.scores), titles)
