import csv
import io

import pandas as pd

from mthol.tables.files.writing import csv_text, markdown_table


def test_csv_keeps_labels_and_numbers_but_starts_no_formula():
    labels = ["007", "-1", "=1+1", "+SUM(A1)", "-2+3", "@x", "\t=1", 'a,"b"\nc']
    text = csv_text(pd.DataFrame({"=name": labels, "mean": -0.1}))
    (header, *rows) = csv.reader(io.StringIO(text))
    assert header == ["'=name", "mean"]
    assert [row[0] for row in rows] == [*labels[:2], *("'" + x for x in labels[2:7]), labels[7]]
    assert {row[1] for row in rows} == {"-0.1"}


def test_markdown_labels_are_not_markup():
    text = markdown_table(pd.DataFrame({"a|b": ["**1**"]}, ["<i>\n*"]))
    assert text == "|  | a\\|b |\n| --- | --- |\n| \\<i\\> \\* | **1** |\n"
