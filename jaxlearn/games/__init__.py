"""Learning and equilibrium in finite games."""

from .counts import Counts
from .evolution import Flow, phase_portrait, replicator
from .ewa import EWA
from .frequencies import Frequencies
from .game import AbstractGame, Game
from .groups import BeautyContest, OrderStatistic
from .hierarchy import CognitiveHierarchy, Hierarchy, LevelK
from .nfg import read_nfg, write_nfg
from .panel import Panel
from .qre import QRE, Branch, Equilibrium
from .rule import LearningRule

__all__ = [
    "EWA",
    "QRE",
    "AbstractGame",
    "BeautyContest",
    "Branch",
    "CognitiveHierarchy",
    "Counts",
    "Equilibrium",
    "Flow",
    "Frequencies",
    "Game",
    "Hierarchy",
    "LearningRule",
    "LevelK",
    "OrderStatistic",
    "Panel",
    "phase_portrait",
    "read_nfg",
    "replicator",
    "write_nfg",
]
