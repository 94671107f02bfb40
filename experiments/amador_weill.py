"""Amador and Weill, as Vives presents them: learning through a public and a private channel."""

import jax
import numpy as np
from findings import claim, falls, lines, rises

import jaxlearn as jl
from jaxlearn.gaussian import AmadorWeill

BOTH = AmadorWeill(tau_theta=1, tau_eps=0.1, tau_u=1, tau_e=2, rate=0.05)
PUBLIC = BOTH.replace(tau_e=0)
TIMES = np.linspace(0, 40, 401)


def welfare(model):
    return model.market().welfare


def findings():
    exact = (3 * 0.1**2 * TIMES + 1.1**3) ** (1 / 3) - 0.1
    gap = abs(PUBLIC.market(TIMES).precision - exact).max()
    statement = "With only the public channel, precision follows a cube root of time"
    yield claim(statement, gap < 1e-10, "within {} of the closed form", gap)
    late = BOTH.market([1e5, 2e5])
    power = np.diff(np.log2(late.precision + late.private_precision))
    statement = "With the private channel too, precision grows linearly"
    yield claim(statement, abs(power - 1) < 0.01, "exponent {}", power)
    speed = np.diff(BOTH.market(TIMES).mean_slope)
    peak = speed.argmax()
    holds = peak > 0 and rises(speed[: peak + 1]) and falls(speed[peak:])
    yield claim("The mean belief is then S-shaped", holds, "inflection {}", BOTH.inflection_time())
    top = TIMES[BOTH.market(TIMES).dispersion.argmax()]
    yield claim("Dispersion first rises, then falls", 0 < top < TIMES[-1], "peak at t = {}", top)
    slopes = [jax.grad(welfare)(BOTH.replace(rate=x)).tau_theta for x in (0.05, 0.5)]
    evidence = "welfare's slope {} at rates 0.05, 0.5; the critical rate is {}"
    holds = slopes[0] < 0 < slopes[1]
    statement = "A little public information hurts agents who are patient enough"
    yield claim(statement, holds, evidence, slopes, BOTH.critical_rate())
    levels = jl.sweep(welfare, BOTH, tau_theta=[1, 2, 3]).values
    holds = levels[1] < levels[0] < levels[2]
    yield claim("Enough of it helps", holds, "welfare {} at tau_theta = 1, 2, 3", levels)
    levels = jl.sweep(welfare, PUBLIC, tau_theta=np.geomspace(0.01, 100, 50)).values
    statement = "It never hurts without the private channel"
    yield claim(statement, rises(levels), "the least of 49 steps gains {}", np.diff(levels).min())


def figures():
    models, tau = {"both channels": BOTH, "public only": PUBLIC}, np.geomspace(0.1, 10, 60)
    paths = {name: x.market(TIMES).mean_slope for name, x in models.items()}
    levels = {
        f"rate {x}": jl.sweep(welfare, BOTH.replace(rate=x), tau_theta=tau) for x in (0.05, 0.02)
    }
    return {
        "diffusion": lines("Time", TIMES, "Mean belief, as a share of theta", paths),
        "welfare": lines("Initial public precision", tau, "Welfare", levels, xscale="log"),
    }
