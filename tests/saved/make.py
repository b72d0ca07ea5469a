"""Small fits in each released format. `python -m tests.saved.make` adds those of a new format version."""

from pathlib import Path

import numpy as np
import pymc as pm

import infocomp as ic
from tests.truth import MEMBERS, PRIOR, X

with pm.Model() as NORMAL:
    pm.Normal("x", pm.Normal("mu"), observed=X)

SMALL = {"draws": 3, "chains": 1, "random_seed": 0}
CASES = {
    "pymc": (NORMAL, lambda model: ic.gibbs(model, lam=2, draws=100, chains=2, random_seed=0)),
    "path": (NORMAL, lambda model: ic.path(model, lam=[1, 3], draws=100, chains=2, random_seed=0)),
    "union": (
        ic.Union({"list": ic.Candidates(MEMBERS, PRIOR), "any": ic.Simplex(3)}),
        lambda model: ic.gibbs(model, X, **SMALL),
    ),
    "density": (ic.PiecewisePolynomials(), lambda model: ic.mdl(model, np.sqrt(np.arange(9)), **SMALL)),
    "tree": (ic.ContextTrees(2), lambda model: ic.gibbs(model, X * 3, **SMALL)),
}

if __name__ == "__main__":
    for name, (model, make) in CASES.items():
        fit = make(model)
        if not (path := Path(__file__).with_name(f"{fit.attrs['format_version']}-{name}.nc")).exists():
            fit.to_netcdf(path)
