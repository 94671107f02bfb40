"""Learning and equilibrium in finite games."""

from .counts import Counts
from .evolution import Flow, phase_portrait, replicator
from .ewa import EWA
from .exports import read_otree, read_ztree
from .frequencies import Frequencies
from .game import AbstractGame, Game
from .groups import BeautyContest, OrderStatistic
from .hierarchy import CognitiveHierarchy, Hierarchy, LevelK
from .nfg import read_nfg, write_nfg
from .panel import Panel
from .play import Play
from .qre import QRE, Branch, Equilibrium
from .readers import read_counts, read_panel, read_table
from .rule import LearningRule
from .sophistication import SophisticatedEWA
from .teaching import StrategicTeaching
from .variants import DirectionalLearning, PayoffLearning, SelfTuningEWA

__all__ = [
    "EWA",
    "QRE",
    "AbstractGame",
    "BeautyContest",
    "Branch",
    "CognitiveHierarchy",
    "Counts",
    "DirectionalLearning",
    "Equilibrium",
    "Flow",
    "Frequencies",
    "Game",
    "Hierarchy",
    "LearningRule",
    "LevelK",
    "OrderStatistic",
    "Panel",
    "PayoffLearning",
    "Play",
    "SelfTuningEWA",
    "SophisticatedEWA",
    "StrategicTeaching",
    "phase_portrait",
    "read_counts",
    "read_nfg",
    "read_otree",
    "read_panel",
    "read_table",
    "read_ztree",
    "replicator",
    "write_nfg",
]
