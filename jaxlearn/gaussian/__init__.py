"""Linear-Gaussian models of learning from others."""

from .amador_weill import AmadorWeill
from .burguet_vives import BurguetVives
from .long_lived import LongLivedAgents
from .prices import PriceLearning
from .static import BruVives, MorrisShin
from .vives import Vives

AmadorWeil = AmadorWeill  # a common spelling

__all__ = [
    "AmadorWeil",
    "AmadorWeill",
    "BruVives",
    "BurguetVives",
    "LongLivedAgents",
    "MorrisShin",
    "PriceLearning",
    "Vives",
]
