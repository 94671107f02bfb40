"""Herding and informational cascades."""

from .cascades import ActionGrid, Cascade
from .data import LastMovers, Sequences
from .evidence import LogitCascade, WeightedEvidence
from .investment import ChamleyGale, WaitingGame
from .market_maker import MarketMaker
from .planner import PlannedCascade
from .repeated import RepeatedActions
from .reputation import ReputationalHerding
from .results import Outcome
from .sampling import ObservedCounts, RuleOfThumb, WordOfMouth
from .signals import BinarySignal, GaussianSignal, LinearSignal
from .smith_sorensen import SmithSorensen, plot_learning_speed
from .timing import GaleDelay, GaleSequence, GulLundholm

__all__ = [
    "ActionGrid",
    "BinarySignal",
    "Cascade",
    "ChamleyGale",
    "GaleDelay",
    "GaleSequence",
    "GaussianSignal",
    "GulLundholm",
    "LastMovers",
    "LinearSignal",
    "LogitCascade",
    "MarketMaker",
    "ObservedCounts",
    "Outcome",
    "PlannedCascade",
    "RepeatedActions",
    "ReputationalHerding",
    "RuleOfThumb",
    "Sequences",
    "SmithSorensen",
    "WaitingGame",
    "WeightedEvidence",
    "WordOfMouth",
    "plot_learning_speed",
]
