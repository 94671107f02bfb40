import contextlib
from functools import partial

import jax
import numpy as np

close = partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-11, equal_nan=False)


def difference(function, model, name, step=1e-4):
    """The derivative in one parameter, by a five-point stencil."""
    x = float(getattr(model, name))
    h = step * max(abs(x), 0.1)
    f = [np.asarray(function(model.replace(**{name: x + k * h}))) for k in (-2, -1, 1, 2)]
    return (f[0] - 8 * f[1] + 8 * f[2] - f[3]) / (12 * h)


@contextlib.contextmanager
def compilations():
    """Yield a list that gains an item each time that XLA compiles."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
