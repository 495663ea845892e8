"""What the reader of a file knows of its columns, and their types cannot say."""

from dataclasses import dataclass, field

import pandas as pd

_KEY = "mthol"


@dataclass(frozen=True)
class FileNotes:
    """They travel in a frame's ``attrs``, so its columns and any subset of its rows have them."""

    #: The order of day, month and year in the text of each column of dates, where it is known.
    date_orders: dict[str, str] = field(default_factory=dict)
    #: The columns of groupings that are inputs too. None leaves that to their types.
    grouped_inputs: list[str] | None = None

    def attach(self, frame: pd.DataFrame) -> None:
        frame.attrs[_KEY] = self

    @classmethod
    def of(cls, data: pd.DataFrame | pd.Series) -> "FileNotes":
        return data.attrs.get(_KEY, cls())
