import matplotlib.style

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
