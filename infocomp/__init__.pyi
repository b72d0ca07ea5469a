from .checks import ReliabilityWarning as ReliabilityWarning
from .checks import SelectionWarning as SelectionWarning
from .checks import Unsupported as Unsupported
from .classes.candidates import Candidates as Candidates
from .classes.priors import integer_code_length as integer_code_length
from .classes.regression import LinearRegression as LinearRegression
from .diagnostics.compare import bayes_factor as bayes_factor
from .diagnostics.compare import compare as compare
from .diagnostics.divergences import compute_divergence as compute_divergence
from .diagnostics.divergences import predictive as predictive
from .diagnostics.divergences import rho_divergence as rho_divergence
from .diagnostics.loo import loo as loo
from .diagnostics.sensitivity import information_gain as information_gain
from .diagnostics.sensitivity import psense as psense
from .diagnostics.summary import summary as summary
from .estimators import compile as compile
from .estimators import gibbs as gibbs
from .estimators import loss as loss
from .estimators import mdl as mdl
from .estimators import variational as variational
from .paths import at as at
from .paths import path as path
from .protocol import Model as Model
from .protocol import Problem as Problem
from .selection.select import select_lambda as select_lambda

__version__: str
