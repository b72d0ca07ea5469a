import matplotlib
import numpy  # noqa: F401  (loads the BLAS that is limited below)
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")
# The tests run in two processes, which would otherwise fight over the cores.
threadpool_limits(1)
