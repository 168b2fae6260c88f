"""Where to draw."""

from matplotlib.axes import Axes


def given_or_current(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.gca()
