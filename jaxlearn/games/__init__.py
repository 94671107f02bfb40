"""Learning and equilibrium in finite games."""

from .game import AbstractGame, Game
from .groups import BeautyContest, OrderStatistic
from .panel import Panel

__all__ = ["AbstractGame", "BeautyContest", "Game", "OrderStatistic", "Panel"]
