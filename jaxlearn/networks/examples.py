"""The examples of Jadbabaie, Molavi, Sandroni and Tahbaz-Salehi, ready to run."""

from typing import Any

import numpy as np

from ..core.errors import whole_number
from .learning import NetworkLearning
from .rules import Rule


def example_2(rule: Rule | None = None, *, agents: int = 7) -> NetworkLearning:
    """Agents on a directed cycle, none of whom can learn alone, and who all learn together.

    State 0 is true. Counting agents from 1, agent i sees signal 0 with probability i / (i + 1) in
    state i and 1 / (i + 1)^2 in every other. She gives half her weight to herself and half to
    agent i + 1.
    """
    agents = whole_number("agents", agents, most=1000)
    i = np.arange(1, agents + 1)[:, None]
    heads = np.where(np.arange(agents + 1) == i, i / (i + 1), 1 / (i + 1) ** 2)
    influence = (np.eye(agents) + np.roll(np.eye(agents), 1, axis=1)) / 2
    return NetworkLearning(influence, np.stack([heads, 1 - heads], -1), rule=rule)


def example_3(rule: Rule | None = None, *, priors: Any = None) -> NetworkLearning:
    """Two fair coins that always match in state 0, the true one, and always differ in state 1.

    One signal says nothing, so the network never learns. An observer of both knows at once.
    """
    joint = np.array([np.eye(2), 1 - np.eye(2)]) / 2
    return NetworkLearning(np.full((2, 2), 0.5), priors=priors, rule=rule, joint=joint)
