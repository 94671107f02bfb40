"""Linear-Gaussian models of learning from others."""

from .vives import Vives

__all__ = ["Vives"]
