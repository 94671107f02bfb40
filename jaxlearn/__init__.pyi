from . import adaptive, adoption, games, gaussian, herding, networks
from .catalogue import load_model
from .core.domains import Domain, Integers, Interval, OneOf
from .core.errors import ConvergenceError, InputError, JaxlearnError, LimitError
from .core.model import Model, Real, parameter
from .core.plotting import plot
from .core.results import Result
from .core.storage import load, save
from .estimation.comparisons import lr_test, vuong
from .estimation.fitting import fit
from .estimation.mixtures import LatentClasses
from .estimation.protocol import Data, Likelihood
from .estimation.reports import table
from .estimation.results import Fit
from .simulation.distributions import (
    Bernoulli,
    Categorical,
    Discrete,
    Distribution,
    Normal,
    Uniform,
)
from .simulation.merging import merge
from .simulation.paths import simulate
from .simulation.process import Process
from .simulation.recording import ever
from .simulation.results import Paths
from .simulation.run import monte_carlo
from .simulation.statistics import Statistics
from .solvers.comparison import Comparison, compare
from .solvers.optimization import Optimum, optimize
from .solvers.problem import ControlProblem
from .solvers.solution import Solution
from .solvers.sweeps import sweep
from .solvers.value_function import ValueFunction
