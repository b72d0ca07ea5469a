from infocomp.checks import ReliabilityWarning
from infocomp.estimators import *
from infocomp.estimators import compile
