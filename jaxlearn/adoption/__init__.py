"""Technology adoption with private and public signals."""

from .copeland import Copeland
from .results import AdoptionSolution, plot_beliefs

__all__ = ["AdoptionSolution", "Copeland", "plot_beliefs"]
