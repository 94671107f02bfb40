import matplotlib
import pytest

import jaxlearn  # noqa: F401  (turns on float64 before any test makes an array)

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
