import matplotlib.style

from pragmaprobe.plots.palettes import colours, model_colours
from pragmaprobe.reports.scatter import _cells
from pragmaprobe.reports.style import house_style, panels, render


def drawn():
    with house_style():
        figure, axes = panels(1, 1)
        axes[0, 0].plot([0, 1])
    return render(figure, "png")


def test_a_figure_does_not_depend_on_the_users_matplotlib_style():
    with matplotlib.style.context("dark_background"):
        styled = drawn()
    assert styled == drawn()


def test_no_two_labels_share_a_colour_and_no_two_cells_a_mark():
    labels = list(map(str, range(30)))
    assert len(set(colours(labels).values())) == len(set(model_colours(labels).values())) == 30
    for first, second in ((2, 2), (5, 2), (2, 9), (30, 1)):
        cells = _cells({"form": labels[:first], "intent": labels[:second]})
        assert len({(cell["marker"], cell["colour"]) for cell in cells}) == first * second
