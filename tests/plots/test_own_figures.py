"""A panel as a guest in the user's figure."""

import matplotlib
import pandas as pd
import pytest
from cycler import cycler
from matplotlib import pyplot
from matplotlib.colors import same_color
from matplotlib.text import Text

import pragmaprobe as pp

STUDIES = {"crossover": "crossover", "probes": "probe", "surprisal": "surprisal"} | dict.fromkeys(
    ("depth", "shift", "similarity", "trajectory"), "tuning-study"
)
"""Those that draw lines. The map of `trace` is tested with its study."""
NO_FORMULA = r"_$\no_such{$"


@pytest.mark.parametrize("name", STUDIES)
def test_a_panel_obeys_the_users_settings_and_touches_nothing_else(stored, name):
    tables = stored[STUDIES[name]]
    copies = {key: table.copy() for key, table in tables.items()}
    own = {"font.size": 17, "lines.linewidth": 4, "axes.prop_cycle": cycler(color=["purple", "olive"])}
    with matplotlib.rc_context(own):
        figure, (ax, other) = pyplot.subplots(1, 2)
        ax.set_title("(a)", loc="left")
        before = dict(matplotlib.rcParams), other.get_children(), other.axis(), list(figure.get_size_inches())
        assert getattr(pp.plots, name)(tables, ax=ax) is ax
        assert (dict(matplotlib.rcParams), other.get_children(), other.axis(), list(figure.get_size_inches())) == before
    assert pyplot.get_fignums() == [figure.number] and pyplot.gca() is other and not figure.legends
    assert (ax.get_title("left"), ax.get_title()) == ("(a)", "") and ax.get_xlabel() and ax.get_ylabel()
    assert {text.get_fontsize() for text in ax.get_legend().get_texts()} == {17}
    assert min(line.get_linewidth() for line in ax.lines) > 2.5
    assert all(any(same_color(line.get_color(), colour) for line in ax.lines) for colour in ("purple", "olive"))
    for key, table in tables.items():
        pd.testing.assert_frame_equal(table, copies[key])


@pytest.mark.parametrize("name", STUDIES)
def test_the_users_names_are_no_formulas_but_their_own_formulas_still_are(stored, name):
    tables = {
        key: table.replace({"model": {"model": NO_FORMULA}}) if "model" in table else table
        for key, table in stored[STUDIES[name]].items()
    }
    renamed = "SFT" if STUDIES[name] == "tuning-study" else "form"
    ax = getattr(pp.plots, name)(tables, labels={renamed: NO_FORMULA})
    ax.set_xlabel("$x_1$")
    ax.figure.draw_without_rendering()
    shown = [text._preprocess_math(text.get_text()) for text in ax.findobj(Text)]
    assert ("$x_1$", True) in shown
    assert sum(text.startswith(NO_FORMULA) and not is_math for text, is_math in shown) >= 2


def test_texts_are_escaped_for_latex_where_the_user_has_it_set_them(stored):
    with matplotlib.rc_context({"text.usetex": True}):
        ax = pp.plots.probes(stored["probe"], factor="form", labels={"form": "a_b & c"}, legend=False)
    assert ax.get_ylabel() == r"Accuracy (\%)" and ax.lines[0].get_label() == r"a\_b \& c, linear probe"
    assert ax.get_legend() is None


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("crossover", {"model": "gpt"}, "no model 'gpt' here. Choose from 'model', 'other'."),
        ("crossover", {"space": "plane"}, "'pca', 'full', 'standardised'"),
        ("crossover", {"prompt_format": "raw"}, "no prompt_format 'raw' here. Choose from 'chat'."),
        ("crossover", {"seed": 4}, "no seed 4 here. Choose from 0."),
        ("crossover", {"measure": "lead"}, "'relative', 'distance', 'cross_validated', 'gap'"),
        ("crossover", {"labels": {"from": "Syntax"}}, "'from' here. Choose from 'form', 'intent'"),
        ("crossover", {"colors": {"from": "red"}}, "'from' here. Choose from 'form', 'intent'"),
        ("probes", {"factor": "mood"}, "'form', 'intent'"),
        ("probes", {"split": "frames"}, "'group'"),
        ("probes", {"probe": ["linear", "forest"]}, "'linear', 'mass_mean'"),
        ("probes", {"measure": "selectivity"}, "needs the table 'selectivity'"),
        ("depth", {"metric": "f1"}, "'accuracy', 'margin'"),
        ("shift", {"dataset": "dev"}, "'test.jsonl'"),
        ("similarity", {"measure": "rsa"}, "'cka', 'cka_standardised', 'shift'"),
        ("trajectory", {"layer": 9}, "0, 1, 2, 3"),
    ],
)
def test_a_wrong_name_is_refused_with_the_choices_and_leaves_no_figure(stored, name, options, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        getattr(pp.plots, name)(stored[STUDIES[name]], **options)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("name", pp.plots.__all__)
def test_another_studys_result_or_no_result_at_all_is_refused(stored, name):
    with pytest.raises(pp.PragmaprobeError, match=r"needs the table .* The tables here are: .*accuracy"):
        getattr(pp.plots, name)(stored["evaluate"])
    with pytest.raises(pp.PragmaprobeError, match=r"not a str\. pp\.report"):
        getattr(pp.plots, name)("runs/mine")


def test_a_missing_table_never_passes_for_a_missing_crossover(crossing):
    with pytest.raises(pp.PragmaprobeError, match="needs the table 'crossovers'"):
        pp.plots.crossover({"distances": crossing.tables["distances"]})
