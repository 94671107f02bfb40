"""Adaptive learning: agents who forecast by statistics, and whether they learn the equilibrium."""

from .algorithm import RecursiveAlgorithm
from .cobweb import Cobweb
from .detection import specification_tests
from .forecaster import Forecaster
from .gains import AgeGain, ConstantGain, DecreasingGain, Gain
from .linear import LinearModel
from .new_keynesian import NewKeynesian, stability_map
from .regression import exact_start
from .results import plot_beliefs
from .selection import Selection
from .stability import Stability, e_stability, fixed_points
from .surveys import Survey

__all__ = [
    "AgeGain",
    "Cobweb",
    "ConstantGain",
    "DecreasingGain",
    "Forecaster",
    "Gain",
    "LinearModel",
    "NewKeynesian",
    "RecursiveAlgorithm",
    "Selection",
    "Stability",
    "Survey",
    "e_stability",
    "exact_start",
    "fixed_points",
    "plot_beliefs",
    "specification_tests",
    "stability_map",
]
