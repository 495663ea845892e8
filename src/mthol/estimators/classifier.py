"""The methods of every classifier."""

from typing import Self, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from mthol import likelihoods
from mthol.arrays import Floats, Labels
from mthol.estimators.base import Estimator, TrainingTable, fit_of
from mthol.estimators.groupings import group_context
from mthol.rows import Rows
from mthol.tables import columns
from mthol.tables.columns import Table
from mthol.tables.schema import Schema
from mthol.tables.targets import ClassLabels, sorted_positions
from mthol.tables.training import learn


class Classifier(ClassifierMixin, Estimator):
    """Classes, with the same labels in every task. A subclass may take these two as arguments."""

    ordered: bool = False
    link: str = "logit"
    classes_: Labels

    def fit(self, X: Table, y: Table, sample_weight: Table | None = None) -> Self:
        """Fit all the tasks.

        Parameters
        ----------
        X : DataFrame or array of shape (n, columns)
            The inputs, and the task column if there is one.
        y : array of shape (n,), or (n, tasks) with NaN or None where a task was not observed
            Any labels.
        sample_weight : array of shape (n,) or that of y, optional
            Copies of each row: 2 is the row twice, and 0 leaves it out.
        """
        return self._adopt(self._fit(*self._training_table(X, y, sample_weight)))

    def _class_labels(self) -> ClassLabels:
        if not isinstance(self.ordered, bool | np.bool_):
            raise ValueError(
                f"ordered must be True or False, not {self.ordered!r}. To give the order, pass y "
                "as pd.Categorical(y, categories=[...], ordered=True)."
            )
        return ClassLabels(ordered=bool(self.ordered))

    def _training_table(
        self, X: Table, y: Table, sample_weight: Table | None = None
    ) -> TrainingTable:
        given = self._table(X), y, self.task_column, self._class_labels(), sample_weight
        schema, rows = learn(*given, groups=self.group_columns, context=group_context(self))
        return self._with_family(schema, rows)

    def _with_family(self, schema: Schema, rows: Rows) -> TrainingTable:
        classes = cast(Labels, schema.classes)
        if len(classes) > 2 and not self.__sklearn_tags__().classifier_tags.multi_class:
            raise ValueError(
                f"Only binary classification is supported by {type(self).__name__}, but y has "
                f"{len(classes)} classes: {columns.listing(classes)}. Use MultiTaskClassifier."
            )
        counts = np.bincount(rows.y.astype(int), rows.weight, len(classes)).tolist()
        family = likelihoods.for_classes(counts, self.ordered, self.link)
        return TrainingTable(schema, rows, self._with_priors(family))

    @property
    def _classes(self) -> Labels:
        """In the model's order. ``classes_`` is sorted, which an ordered model's need not be."""
        return cast(Labels, fit_of(self).schema.classes)

    @property
    def _family(self) -> likelihoods.Classes:
        return cast(likelihoods.Classes, fit_of(self).likelihood)

    def decision_function(self, X: Table) -> Floats:
        """The log odds of ``classes_[1]``: shape (n,), or (n, tasks) after a wide fit.

        With more than two classes: each one's log probability, along a last axis.
        """
        scores = fit_of(self).scores(self._read(X))
        order = sorted_positions(self._classes)
        if len(order) > 2:
            return scores[..., order]
        return -scores if order[0] else scores

    def predict_proba(self, X: Table) -> Floats:
        """The probability of each of ``classes_``, which are sorted: shape (n, classes).

        After a wide fit it is (n, tasks, classes); or with two classes, the second's, (n, tasks).
        """
        return self._family.probabilities(self.decision_function(X))

    def predict(self, X: Table) -> Labels:
        """The likeliest class. For a task not seen in training, it averages over its effects."""
        scores = fit_of(self).scores(self._read(X), rough=True)
        return self._classes[self._family.likeliest(scores)]

    def log_predictive_density(self, X: Table, y: Table) -> Floats:
        """The log probability of each row's label; NaN in a wide y's gaps."""
        fit, new = fit_of(self), self._read(X)
        return fit.log_density(new, fit.schema.observed(y, new, ClassLabels(self._classes)))

    def score(self, X: Table, y: Table, sample_weight: Table | None = None) -> float:
        """Accuracy; for a wide y, its mean over the tasks, each on its observed rows."""
        return self._mean_score(X, y, sample_weight, lambda a, b, w: np.average(a == b, weights=w))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
