"""Learning in networks: agents combine private signals with their neighbours' beliefs."""

from .attention import Adjustable, adjustable
from .beliefs import Beliefs
from .diagnosis import Diagnosis
from .examples import example_2, example_3
from .files import read_adjacency, read_edges
from .learning import NetworkLearning
from .network import Network, normalise
from .rates import Rates
from .rules import Bayes, DeGroot, Linear, LogLinear, Rule
from .statistics import centrality, ergodicity, scrambling_power, second_modulus

__all__ = [
    "Adjustable",
    "Bayes",
    "Beliefs",
    "DeGroot",
    "Diagnosis",
    "Linear",
    "LogLinear",
    "Network",
    "NetworkLearning",
    "Rates",
    "Rule",
    "adjustable",
    "centrality",
    "ergodicity",
    "example_2",
    "example_3",
    "normalise",
    "read_adjacency",
    "read_edges",
    "scrambling_power",
    "second_modulus",
]
