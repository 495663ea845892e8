"""A model is a list of terms, whose sum is a row's latent value. Each engine has its own kinds."""

from collections.abc import Mapping
from dataclasses import KW_ONLY

from mthol.arrays import Floats, Integers
from mthol.trees import Node, static

#: The `Term.grouping` of the tasks. The further groupings count on from 1.
TASKS = 0


class Term(Node):
    """One part of a model. Its numbers are on the standardised scale."""

    _: KW_ONLY
    #: What a saved model and the names of its hyperparameters call it.
    name: str = static()
    #: What it is, in words.
    title: str = static()
    #: The positions of the inputs that it depends on.
    inputs: Integers
    #: Whose levels each have their own copy of it. With None, all the rows share one.
    grouping: int | None = static()
    #: The prior of each hyperparameter, by its name.
    priors: Mapping[str, object]

    def describe_covariance(self) -> str:
        """The form of its covariance, in a few words."""
        raise NotImplementedError

    def starting_values(self) -> dict[str, Floats]:
        """Where the search for its hyperparameters starts."""
        raise NotImplementedError
