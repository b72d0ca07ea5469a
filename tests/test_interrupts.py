"""Ctrl-C stops a long call promptly, as a KeyboardInterrupt, and leaves no process behind."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import infocomp as ic


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ic.gibbs(ic.PiecewisePolynomials(), x[:300]),
        lambda x: ic.mdl(ic.Histograms(), x),
        lambda x: ic.gibbs(ic.ContextTrees(8), x > 0),
        lambda x: ic.gibbs(ic.Simplex(), np.round(x[:5000])),
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_inside_compiled_code_stays_a_keyboard_interrupt(call):
    x = np.random.default_rng(0).normal(size=100_000)
    call(x)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.linspace(0.002, 0.04, 25):
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                # Python drops an interrupt that lands in a finaliser, so the timer repeats.
                signal.setitimer(signal.ITIMER_REAL, delay, 0.5)
                for _ in range(200):
                    call(x)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


SET_UP = """
import numpy as np, pymc as pm, infocomp as ic
from scipy import stats
x = np.random.default_rng(0).normal(size=20_000)
with pm.Model():
    pm.Normal("y", pm.Normal("mu") * x, pm.HalfNormal("s"), observed=x[::-1])
    model = ic.compile(quiet=True)
fit = ic.gibbs(model)
ic.select_lambda, ic.simulate, ic.predictive(fit, model)
print(flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "ic.gibbs(model, draws=2_000_000)",
        "ic.gibbs(model, draws=20_000, sampler='smc')",
        "ic.gibbs(model, draws=2_000_000, sampler='pymc')",
        "ic.variational(model, draws=500_000)",
        "ic.path(model, draws=500_000)",
        "ic.select_lambda(model, draws=50_000)",
        "ic.select_lambda(model, method='coverage', bootstraps=10**5)",
        "ic.rho_divergence(stats.t(3, x), ic.predictive(fit, model))",
        "ic.predictive(fit, model).ppf(np.linspace(0.1, 0.9, 50)[:, None])",
        "ic.gibbs(ic.Net(stats.t, df=np.arange(1, 400_000)), x)",
        "ic.simulate(ic.PiecewisePolynomials(), stats.norm(), n=1000, repeats=10**4)",
    ],
)
def test_ctrl_c_ends_a_long_call(call):
    """As in a terminal, the signal goes to the whole process group. Some calls return what they have finished."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", SET_UP + call], **pipes) as process:
        process.stdout.readline()
        time.sleep(8)
        assert process.poll() is None
        os.killpg(process.pid, signal.SIGINT)
        try:
            errors = process.communicate(timeout=10)[1]
        finally:
            process.kill()
    assert "KeyboardInterrupt" in errors
    time.sleep(1)
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
