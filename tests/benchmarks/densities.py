"""Test densities. The defaults of `PiecewisePolynomials` were tuned on `TUNED` and on none of `FRESH`."""

import numpy as np
from scipy import stats


class Mix:
    """A mixture, shifted and scaled by irrational amounts so that no method can snap to its edges."""

    def __init__(self, *parts):
        self.weights = np.array([w for w, _ in parts]) / sum(w for w, _ in parts)
        self.parts = [part for _, part in parts]
        self.shift, self.scale = np.pi / 7, np.sqrt(3)

    def pdf(self, x):
        return self.weights @ [part.pdf((x - self.shift) / self.scale) for part in self.parts] / self.scale

    def sample(self, n, rng):
        counts = rng.multinomial(n, self.weights)
        x = np.concatenate([part.rvs(count, random_state=rng) for part, count in zip(self.parts, counts, strict=True)])
        return self.shift + self.scale * rng.permutation(x)

    def nodes(self, size=3000):
        """Points and weights that integrate against the density."""
        u = stats.norm.cdf(np.linspace(-5, 5, size + 1))
        x = np.concatenate([part.ppf((u[1:] + u[:-1]) / 2) for part in self.parts])
        return self.shift + self.scale * x, np.concatenate([w * np.diff(u) / (u[-1] - u[0]) for w in self.weights])


def normals(*triples):
    return Mix(*((w, stats.norm(m, s)) for w, m, s in triples))


def one(part):
    return Mix((1, part))


STEPS = [0, 0.23, 0.37, 0.61, 0.83, 1]
REFERENCE = {
    "normal": one(stats.norm()),
    "claw": normals((5, 0, 1), *((1, j / 2 - 1, 0.1) for j in range(5))),
    "lognormal": one(stats.lognorm(1)),
    "Cauchy": one(stats.cauchy()),
    "uniform": one(stats.uniform()),
    "step": Mix(
        *((w, stats.uniform(a, b - a)) for w, a, b in zip([0.15, 0.35, 0.1, 0.3, 0.1], STEPS, STEPS[1:], strict=False))
    ),
    "spiky": normals((7, 0, 1), (1, -1, 0.01), (1, 0.3, 0.003), (1, 1.5, 0.03)),
}
TUNED = REFERENCE | {
    "two humps": normals((3, -1.2, 0.8), (2, 1.3, 0.6)),
    "shoulder": normals((4, 0, 1), (1, 1.6, 0.5)),
    "logistic": one(stats.logistic()),
    "Gumbel": one(stats.gumbel_r()),
    "Weibull": one(stats.weibull_min(1.7)),
    "triangle": one(stats.triang(0.3)),
}
# The first four are from Marron and Wand (1992).
FRESH = {
    "skewed": normals((1, 0, 1), (1, 0.5, 2 / 3), (3, 13 / 12, 5 / 9)),
    "strongly skewed": normals(*((1, 3 * ((2 / 3) ** j - 1), (2 / 3) ** j) for j in range(8))),
    "kurtotic": normals((2, 0, 1), (1, 0, 0.1)),
    "bimodal": normals((1, -1, 2 / 3), (1, 1, 2 / 3)),
    "gamma(3)": one(stats.gamma(3)),
    "beta(2, 5)": one(stats.beta(2, 5)),
    "t(4)": one(stats.t(4)),
}


def hellinger(truth, density):
    """∫(√p − √q)², for an estimate that integrates to 1."""
    x, weights = truth.nodes()
    return 2 - 2 * weights @ np.sqrt(density(x) / truth.pdf(x))
