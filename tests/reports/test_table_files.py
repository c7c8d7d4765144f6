import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import pragmaprobe as pp
from pragmaprobe.reports.latex import as_latex
from pragmaprobe.reports.table_files import as_csv, column_types, read_csv


@given(st.lists(st.tuples(st.text(st.characters(codec="utf-8", exclude_characters="\0")), st.floats()), min_size=1))
@example([(text, -0.1) for text in ("NA", "", "=1+1", "'=1", "1.0", " a\r\nb ", "a\rb", "None", "\ufeff")])
def test_a_table_reads_back_as_it_was(rows):
    table = pd.DataFrame(rows, columns=["text", "number"]).assign(seed=pd.array([None] * len(rows), "Int64"), sure=True)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "table.csv").write_bytes(as_csv(table))
        pd.testing.assert_frame_equal(read_csv(path, column_types(table)), table, check_exact=True)


def test_latex_keeps_text_as_text_and_gives_numbers_a_minus_sign():
    table = pd.DataFrame({"$x_1$": ["[a] 50% \\input{x}\n\n<b>", "9-30 -1.5"], "n": [-0.123456, np.nan]})
    assert as_latex(table, "A & B").splitlines()[2:9] == [
        r"\caption{A \& B}",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"\$x\_1\$ & n \\",
        r"\midrule",
        r"{[}a{]} 50\% \textbackslash{}input\{x\}  \textless{}b\textgreater{} & $-$0.1235 \\",
        r"9-30 $-$1.5 &  \\",
    ]


def test_a_folder_that_is_no_finished_run_is_named_and_left_alone(tmp_path):
    with pytest.raises(pp.PragmaprobeError, match="not a run folder"):
        pp.report(tmp_path / "nothing")
    assert not list(tmp_path.iterdir())
    (tmp_path / "run.json").write_text('{"format_version": 1}')
    with pytest.raises(pp.PragmaprobeError, match="no finished run"):
        pp.report(tmp_path)


def test_a_wide_table_spans_two_columns_and_is_cut_into_several_that_lose_no_cell():
    table = pd.DataFrame(
        {"Model": ["base", "tuned"]} | {f"Measure {n}": [f"{n}.0 [0.1, 0.9]", f"{n}.5"] for n in range(9)}
    )
    latex = as_latex(table, "Wide")
    assert latex.count(r"\begin{table*}") == latex.count("tuned") > 1
    assert all(latex.count(f"{n}.0 {{[}}0.1, 0.9{{]}}") == latex.count(f" {n}.5") == 1 for n in range(9))
