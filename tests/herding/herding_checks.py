from functools import partial

import numpy as np

match = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-14, equal_nan=False)


def agrees(stats, name, exact):
    """A simulated mean is within 4.5 standard errors of the exact one, in every period."""
    mean, stderr = (
        np.asarray(stats.mean[name]),
        np.sqrt(np.asarray(stats.variance[name]) / stats.paths),
    )
    np.testing.assert_array_less(abs(mean - np.asarray(exact)[: len(mean)]), 4.5 * stderr + 1e-12)


def arrays(outcome):
    """The outputs in NumPy, which compiles nothing to index them."""
    return type("Arrays", (), {name: np.asarray(x) for name, x in outcome.outputs.items()})
