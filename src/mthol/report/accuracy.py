"""How well a fit predicts. Its sentences and its table give the same differences."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from markupsafe import Markup

from mthol.arrays import Floats
from mthol.estimators.scoring import LEVEL, Scores
from mthol.estimators.splits import standard_error
from mthol.estimators.validation import Entries, error_terms
from mthol.report import evidence
from mthol.report.evidence import FOLDS, OURS, Check, Evidence
from mthol.report.words import give_or_take, label, number, prose, sentence

_QUESTIONS = {
    "rows": "How well does it predict further rows of the same tasks? Each row was predicted by a "
    "fit to two thirds of them, chosen at random. That flatters a forecast, or a new task.",
    "tasks": f"How well does it predict a new task? The tasks were split into {FOLDS} sets, and "
    "each set was predicted by a fit to the others.",
    "later": "How well does it forecast? Fits to the rows up to a moment predicted the later rows "
    f"of the tasks that had begun, from up to {FOLDS} moments in the second half of the data.",
    "test": "How well does it predict the rows of the test file?",
}
_RIVALS = {
    evidence.AVERAGE: "always guessing the average",
    evidence.COMMONEST: "always guessing the commonest class",
    evidence.LAST_VALUE: "repeating each task's last value",
    evidence.POOLED: "a model in which the tasks differ only in their level",
    evidence.SEPARATE: "a separate straight-line model for each task",
    evidence.UNGROUPED: "the same formula without its groupings",
}
# A margin is this many standard errors, and a difference counts if it is beyond it.
_CLEAR = 2.0
# One in coverage must be over this too.
_COVERAGE_TOLERANCE = 0.05
# And a bias must be over this share of the typical error.
_BIAS_TOLERANCE = 0.1


class Table(NamedTuple):
    headings: list[Markup]
    #: Each one's first cell names it.
    rows: list[list[Markup | str]]
    caption: Markup


def introduction(evidence: Evidence | None) -> list[str]:
    if evidence is None or evidence.check is None:
        line = "No rows were held out, so this page says nothing of how well the model predicts."
        return [line, *(evidence.notes if evidence else ())]
    return [_QUESTIONS[evidence.hold_out], *evidence.notes]


class HeldOutScores(NamedTuple):
    """That for one target: a long table's, or one column of a wide one."""

    scores: dict[str, Scores]
    entries: Entries
    target: object
    is_forecast: bool
    is_whole: bool

    @classmethod
    def of(
        cls, check: Check, column: int | None, target: object, is_forecast: bool, is_whole: bool
    ) -> Self | None:
        """None if no target of that column was held out."""
        kept = np.full(len(check.entries.row), True)
        if column is not None:
            kept = check.entries.task == column
        scores = {
            name: Scores(*(x[kept] for x in scores if x is not None))
            for name, scores in check.scores.items()
        }
        entries = Entries(*(x[kept] for x in check.entries))
        return cls(scores, entries, target, is_forecast, is_whole) if kept.any() else None

    @property
    def _is_of_classes(self) -> bool:
        return self.scores[OURS].covered is None

    def _mean(self, values: Floats) -> tuple[float, float]:
        """With its margin."""
        return float(values.mean()), _CLEAR * standard_error(values, *self.entries)

    def _error(self, name: str) -> str:
        error = error_terms(self.scores[name]).mean()
        return f"{error:.1%}" if self._is_of_classes else number(error)

    def _excess(self, name: str) -> tuple[float, float]:
        """A rival's error less ours, and the margin of that."""
        return self._mean(error_terms(self.scores[name]) - error_terms(self.scores[OURS]))

    @property
    def guess(self) -> str:
        """What the hardest of the guesses that need no model is called."""
        return _RIVALS[self._guess]

    @property
    def _guess(self) -> str:
        return [name for name in evidence.GUESSES if name in self.scores][-1]

    @property
    def beats_the_guess(self) -> bool:
        excess, margin = self._excess(self._guess)
        return excess > margin

    def _against(self, name: str) -> str:
        excess, margin = self._excess(name)
        rival = f"{_RIVALS[name]} ({self._error(name)})"
        if abs(excess) > margin:
            return f"That is {'better' if excess > 0 else 'worse'} than {rival}."
        if self._error(name) == self._error(OURS):
            return f"That is the same as {rival}."
        way = "lower" if excess > 0 else "higher"
        return f"That is {way} than for {rival}, but by no more than chance could explain."

    def _chances(self) -> str:
        """An error rate says little where one class is rare."""
        guess = self.scores[evidence.COMMONEST]
        gain, margin = self._mean(self.scores[OURS].density - guess.density)
        verdict = "no better than" if gain <= margin else "better than"
        return f"The chances that it gives are {verdict} the classes' overall shares would be."

    def _bias(self, excess: Floats) -> Iterator[str]:
        bias, margin = self._mean(excess)
        if abs(bias) > max(margin, _BIAS_TOLERANCE * error_terms(self.scores[OURS]).mean()):
            what = "forecasts" if self.is_forecast else "predictions"
            way, share = ("high", excess > 0) if bias > 0 else ("low", excess < 0)
            yield (
                f"Its {what} ran too {way}, by {number(abs(bias))} on average, and in "
                f"{share.mean():.0%} of the cases."
            )

    def _coverage(self, covered: Floats) -> str:
        coverage, margin = self._mean(covered)
        excess = coverage - LEVEL
        line = f"Its {LEVEL:.0%} intervals held {coverage:.0%} of the true values"
        if abs(excess) <= max(_COVERAGE_TOLERANCE, margin):
            verdict = "about right" if abs(excess) <= _COVERAGE_TOLERANCE else "within chance"
            return f"{line}, which is {verdict}."
        if excess < 0:
            return f"{line}, so they are too narrow: do not rely on them."
        reason = ", as those of whole numbers often are" if self.is_whole else ""
        return f"{line}, so they are on the wide side{reason}."

    def sentences(self) -> list[Markup]:
        ours = self.scores[OURS]
        form = "Its typical error in {} is {}."
        if self._is_of_classes:
            form = "It gets the class of {} wrong in {} of the rows."
        lines = [self._against(name) for name in self.scores if name != OURS]
        if ours.covered is not None and ours.excess is not None:
            lines += [*self._bias(ours.excess), self._coverage(ours.covered)]
        elif evidence.COMMONEST in self.scores:
            lines.append(self._chances())
        return [sentence(form, label(self.target), self._error(OURS)), *map(prose, lines)]

    def _row(self, name: str) -> list[Markup | str]:
        if name == OURS:
            return [name, self._error(name), ""]
        excess, margin = (100 * x if self._is_of_classes else x for x in self._excess(name))
        ours = (100 if self._is_of_classes else 1) * error_terms(self.scores[OURS]).mean()
        return [_RIVALS[name], self._error(name), give_or_take(excess, margin, ours)]

    def table(self) -> Table:
        headings = "typical error", "more than this model"
        caption = "A typical error is the root of the mean squared error. "
        if self._is_of_classes:
            headings, caption = ("rows wrong", "more than this model, in percentage points"), ""
        caption += "After ± is the margin for chance. A difference within it is not clear."
        rows = list(map(self._row, self.scores))
        return Table([Markup(), *map(Markup, headings)], rows, Markup(caption))
