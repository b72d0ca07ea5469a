"""A model's log density as a symbolic function of two flat vectors.

They are those of a `Target`: `x` holds the free variables, and `w` the weights, the degrees of non-centring, and any
data that can be swapped. So neither new weights nor a new parametrisation needs a new compilation.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pymc.pytensorf import constant_fold, find_rng_nodes, reseed_rngs
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph import graph_replace, rewrite_graph
from pytensor.graph.basic import clone_get_equiv
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.random.basic import CauchyRV, LaplaceRV, LogisticRV, LogNormalRV, NormalRV, StudentTRV

from infocomp.frontend import corrections, logs, operations
from infocomp.frontend.batches.evaluator import simplified
from infocomp.frontend.batches.program import Program, Unbatchable
from infocomp.frontend.batches.rows import at_rows
from infocomp.frontend.terms import Terms

MAX_PARAMETERS = 100_000
# How far from the initial point each point of the probe lies.
PROBE_STEPS = (0.0, 0.1, 1.0, -1.0)


@dataclass(frozen=True)
class Slot:
    """Where one variable lies in a flat vector."""

    name: str
    shape: tuple[int, ...]
    start: int

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def of(self, flat: np.ndarray) -> np.ndarray:
        """This variable's part of flat vectors that lie along the last axis."""
        return flat[..., self.span].reshape((*flat.shape[:-1], *self.shape))

    def symbol(self, flat: Any, like: Any) -> Any:
        """The same for a symbolic vector, with the type of `like`."""
        part = flat[self.span].reshape(self.shape) if self.shape else flat[self.start]
        return like.type.filter_variable(part.astype(like.dtype))


def slots(names: Sequence[str], shapes: Sequence[Any], start: int = 0) -> list[Slot]:
    """Lay variables end to end."""
    laid = []
    for name, shape in zip(names, shapes, strict=True):
        laid.append(Slot(name, tuple(map(int, shape)), start))
        start += laid[-1].size
    return laid


def tensor(variable: Any) -> Any:
    """A plain tensor, also for a variable from `pymc.dims`."""
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def joined(variables: Sequence[Any]) -> Any:
    """One float64 vector."""
    flat = [tensor(v).ravel().astype("float64") for v in variables]
    return pt.concatenate(flat) if flat else pt.zeros(1, dtype="float64")


def random_function(inputs: Sequence[Any], output: Any) -> Callable[..., np.ndarray]:
    """A function (rng, rows, *others) that draws `output` for each row of its first input, on streams of its own."""
    streams = {old: pytensor.shared(np.random.default_rng()) for old in find_rng_nodes([output])}
    # The interpreter is slower per draw than compiled code, but starts at once.
    function = pm.compile(
        list(inputs),
        graph_replace(output, streams, strict=False),
        mode=Mode(linker="py", optimizer="fast_compile"),
        on_unused_input="ignore",
        trust_input=True,
    )

    def draw(rng: np.random.Generator, rows: np.ndarray, *others: np.ndarray) -> np.ndarray:
        reseed_rngs(list(streams.values()), int(rng.integers(2**63)))
        with np.errstate(all="ignore"):
            return np.array([function(row, *others) for row in rows])

    return draw


class Graph:
    """The symbolic pieces of one model, with its pm.Data frozen at their current values."""

    def __init__(self, terms: Terms, swappable: Sequence[Any] = ()) -> None:
        """`swappable` lists data arrays that are read from `w` instead of being frozen."""
        self.terms, model = terms, terms.model
        self.x, self.w = pt.dvector("x"), pt.dvector("w")
        self._values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        point = model.initial_point(random_seed=0)
        start = [point[value.name] for value in self._values]
        self.layout = slots([rv.name for rv in model.free_RVs], [v.shape for v in start])
        self.continuous = self.coordinates([rv for rv in model.free_RVs if rv.dtype.startswith("float")])
        self._samplers: dict[tuple[Any, ...], Any] = {}
        self._priors: dict[Any, Any] = {}
        self.origin = np.concatenate([np.ravel(v) for v in start]).astype(float)
        if self.origin.size > MAX_PARAMETERS:
            raise ValueError(f"The model has {self.origin.size:,} parameters, above the limit of {MAX_PARAMETERS:,}.")

        owners = [*model.free_RVs, *terms.prior_potentials, *terms.tempered]
        densities = zip(owners, model.logp(owners, sum=False), strict=True)
        self.logp = {owner: self._completed(owner, density) for owner, density in densities}
        self.angles = [rv for rv in model.free_RVs if getattr(model.rvs_to_transforms[rv], "name", "") == "circular"]
        for rv in self.angles:
            self.logp[rv] = self.logp[rv] + corrections.circular_window(tensor(model.rvs_to_values[rv]))
        self.points = slots([t.name for t in terms.tempered], self.shapes([self.logp[t] for t in terms.tempered]))
        self.n = sum(slot.size for slot in self.points)

        families = {i: scale for i, rv in enumerate(model.free_RVs) if (scale := self._location_scale(rv))}
        shapes = [self.layout[i].shape for i in families]
        self._hierarchy = {
            i: (slot, *model.replace_rvs_by_values(families[i]))
            for i, slot in zip(families, slots([""] * len(families), shapes, self.n), strict=True)
        }
        self.hierarchical = self.coordinates([model.free_RVs[i] for i in families])
        first = self.n + self.hierarchical.size
        self.swapped = dict(zip(swappable, slots([""] * len(swappable), self.shapes(swappable), first), strict=True))

    def _completed(self, term: Any, density: Any) -> Any:
        """With any constant that an observed variable's log density lacks. A prior's is measured."""
        constant = corrections.missing_constant(term) if term in self.terms.model.observed_RVs else None
        return tensor(density) if constant is None else density + self.terms.model.replace_rvs_by_values([constant])[0]

    def _location_scale(self, rv: Any) -> list[Any] | None:
        """The location and scale of a variable whose scale depends on other variables."""
        op, transform = rv.owner.op, self.terms.model.rvs_to_transforms[rv]
        plain = isinstance(op, NormalRV | StudentTRV | CauchyRV | LaplaceRV | LogisticRV) and transform is None
        if plain or (isinstance(op, LogNormalRV) and getattr(transform, "name", "") == "log"):
            parameters = list(op.dist_params(rv.owner)[-2:])
            return parameters if self.terms.parents(parameters[1:]) else None
        return None

    def coordinates(self, rvs: Sequence[Any]) -> np.ndarray:
        """The positions in `x` of some free variables."""
        owner = np.repeat([rv in rvs for rv in self.terms.model.free_RVs], [s.size for s in self.layout])
        return np.flatnonzero(owner)

    def log_window(self, x: np.ndarray) -> np.ndarray:
        """What was added to the log density of the angles, at each row of x."""
        angles = x[:, self.coordinates(self.angles)]
        return corrections.circular_window(angles, lambda z: np.logaddexp(0, z)).sum(axis=1)

    @property
    def probe_points(self) -> np.ndarray:
        """A few fixed rows of x."""
        x, free = np.tile(self.origin, (len(PROBE_STEPS), 1)), self.continuous
        x[:, free] += np.outer(PROBE_STEPS, np.sin(1.0 + free))
        return x

    def _with_loops(self, outputs: Sequence[Any], lenient: bool) -> Callable[..., list[np.ndarray]] | None:
        """PyTensor's own interpreter would start by compiling C for a Scan."""
        if not any(isinstance(node.op, Scan) for node in toposort(outputs)):
            return None
        try:
            frozen = self._frozen(outputs)
            program = Program(self._values, [False] * len(self._values), simplified(frozen) if lenient else frozen)
        except Unbatchable:
            return None
        return lambda *values: [result[..., 0] for result in program.given()(*values)]

    def interpreted(self, outputs: Sequence[Any], lenient: bool = False) -> Callable[[np.ndarray], list[np.ndarray]]:
        """A function of x that needs no compilation. If `lenient`, invalid parameters give a density of 0."""
        function = self._with_loops(outputs, lenient)
        if function is None:
            with self.terms.model:
                make = pm.compile if lenient else pytensor.function
                function = make(self._values, list(outputs), mode="FAST_COMPILE", on_unused_input="ignore")

        @np.errstate(all="ignore")
        def at(x: np.ndarray) -> list[np.ndarray]:
            return function(*(slot.of(x).astype(v.dtype) for slot, v in zip(self.layout, self._values, strict=True)))

        return at

    def evaluate(self, outputs: Sequence[Any], x: np.ndarray | None = None, lenient: bool = False) -> list[np.ndarray]:
        """The same once, at x or at the initial point."""
        return self.interpreted(outputs, lenient)(self.origin if x is None else x)

    def excluded_by(self, x: np.ndarray) -> Any:
        """The first free variable whose prior is zero at x, or None. Those after it may not be computable there."""
        for rv in self.terms.model.free_RVs:
            if rv not in self._priors:
                self._priors[rv] = self.interpreted([self.logp[rv]], lenient=True)
            if not np.isfinite(self._priors[rv](x)[0]).all():
                return rv
        return None

    @cached_property
    def smooth(self) -> bool:
        """False if the density may jump as a continuous variable changes.

        A known distribution by itself can only drop to zero, at an edge that samplers see. In a mixture, or in one that
        is not known, the same comparison makes a jump, so their log densities are read too.
        """
        terms, model = self.terms, self.terms.model
        unsure = [rv for rv in model.basic_RVs if not terms.verified(rv) or "MixtureRV" in terms.op_names(rv)]
        behind = operations.value_ancestors([*model.basic_RVs, *model.potentials, *(self.logp[rv] for rv in unsure)])
        nodes = (v.owner for v in behind if v.owner and not operations.is_random(v.owner.op))
        steps = [node.outputs[0] for node in nodes if operations.may_jump(node)]
        moving = [v for v in (*model.free_RVs, *self._values) if v.dtype.startswith("float")]
        return not self.angles and set(operations.value_ancestors(steps, model.basic_RVs)).isdisjoint(moving)

    def failing(self) -> list[str]:
        """The terms that have no finite density at the initial point."""
        values = self.evaluate(list(self.logp.values()), lenient=True)
        return [term.name for term, value in zip(self.logp, values, strict=True) if not np.isfinite(value).all()]

    def shapes(self, outputs: Sequence[Any]) -> list[tuple[int, ...]]:
        """The shapes of functions of the value variables."""
        if all(None not in v.type.shape for v in outputs):
            return [v.type.shape for v in outputs]
        symbolic = constant_fold([tensor(v).shape for v in outputs], raise_not_constant=False)
        return [tuple(shape) for shape in self.evaluate([pt.as_tensor(s) for s in symbolic])]

    @cached_property
    def _placed(self) -> tuple[list[Any], dict[Any, Any], dict[Any, Any], list[Any]]:
        """Stand-ins for the pieces of x, each value variable in terms of them, Jacobians, and every m and ln s."""
        pieces = [pt.tensor(shape=slot.shape, dtype=v.dtype) for slot, v in zip(self.layout, self._values, strict=True)]
        values: dict[Any, Any] = {}
        jacobians, locations, scales = {}, [], []
        for i, (piece, value) in enumerate(zip(pieces, self._values, strict=True)):
            if i in self._hierarchy:
                slot, *parameters = self._hierarchy[i]
                location, scale = (
                    pt.broadcast_to(p, slot.shape) for p in graph_replace(parameters, values, strict=False)
                )
                c = slot.symbol(self.w, piece)
                piece = (c * location + pt.exp(c * pt.log(scale)) * piece).astype(value.dtype)
                jacobians[self.terms.model.free_RVs[i]] = (c * pt.log(scale)).sum()
                locations.append(location)
                scales.append(pt.log(scale))
            values[value] = value.type.filter_variable(piece)
        return pieces, values, jacobians, locations + scales

    def _frozen(self, outputs: Sequence[Any]) -> list[Any]:
        """Replace pm.Data by its current value, and swappable data by its place in `w`."""
        shared = [v for v in ancestors(outputs) if isinstance(v, SharedVariable) and hasattr(v.type, "dtype")]
        data = {v: v.type.filter_variable(v.type.constant_type(v.type, v.get_value())) for v in shared}
        data |= {v: slot.symbol(self.w, v) for v, slot in self.swapped.items()}
        return graph_replace(list(outputs), data, strict=False)

    def _of_x(self, outputs: Sequence[Any]) -> list[Any]:
        parts = {piece: slot.symbol(self.x, piece) for piece, slot in zip(self._placed[0], self.layout, strict=True)}
        return graph_replace(list(outputs), parts, strict=False)

    def centred(self, outputs: Sequence[Any]) -> list[Any]:
        """Functions of the value variables, as functions of an x in the model's own parametrisation."""
        parts = {value: slot.symbol(self.x, value) for value, slot in zip(self._values, self.layout, strict=True)}
        return self._frozen(graph_replace(list(outputs), parts, strict=False))

    def logp_at(self, values: Mapping[Any, Any]) -> list[Any]:
        """The log density of some observed variables at other values, as the model itself derives it."""
        model = self.terms.model
        terms = transformed_conditional_logp(
            list(values), rvs_to_values={**model.rvs_to_values, **values}, rvs_to_transforms=model.rvs_to_transforms
        )
        return [self._completed(rv, term) for rv, term in zip(values, terms, strict=True)]

    def forward(self, fixed: Mapping[Any, Any]) -> Any:
        """The x at which some variables take given values, and the others are drawn from their prior."""
        model = self.terms.model
        drawn = {rv: logs.for_drawing(rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs if rv not in fixed}
        return joined(
            make_initial_point_expression(
                free_rvs=model.free_RVs,
                rvs_to_transforms=model.rvs_to_transforms | drawn,
                initval_strategies=fixed,
                default_strategy="prior",
                return_transformed=True,
            )
        )

    def draw(self, fixed: Sequence[Any], given: np.ndarray, w: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each row of `given`, keep the variables `fixed` and draw the others from their prior."""
        model = self.terms.model
        if len(fixed) == len(model.free_RVs):
            return given
        if tuple(fixed) not in self._samplers:
            values = dict(zip(fixed, self.centred(model.replace_rvs_by_values(fixed)), strict=True))
            self._samplers[tuple(fixed)] = random_function([self.x, self.w], self.centred([self.forward(values)])[0])
        x, kept = self._samplers[tuple(fixed)](rng, given, w), self.coordinates(fixed)
        x[:, kept] = given[:, kept]
        return x

    def weighted(self, term: Any) -> Any:
        """The sum of a tempered term under its weights in `w`. A weight of 0 times −∞ is 0."""
        slot = self.points[self.terms.tempered.index(term)]
        weight = slot.symbol(self.w, pt.tensor(shape=slot.shape, dtype="float64"))
        return pt.switch(pt.eq(weight, 0), 0.0, weight * self.logp[term]).sum()

    def density(self, prior: Sequence[Any], tempered: Sequence[Any], few_rows: bool = False) -> tuple[list[Any], bool]:
        """For some of the model's terms: what `Target` reads, and whether gradients exist.

        The vectors are a point's head, each observation's log-likelihood, and the log prior with every m and ln s.
        With `few_rows`, the head is computed from the rows that have weight alone.
        """
        pieces, values, jacobians, hierarchy = self._placed
        zero = pt.constant(0.0, dtype="float64")
        data = [t for t in tempered if t in self.terms.tempered]
        sums = [
            sum((self.logp[t].sum() for t in prior), zero),
            sum((self.weighted(t) if t in data else self.logp[t].sum() for t in tempered), zero),
        ]
        log_prior, log_lik, *pointwise = graph_replace([*sums, *(self.logp[t] for t in data)], values, strict=False)
        log_prior = sum((jacobians[t] for t in prior if t in jacobians), log_prior)
        rewrites = ["canonicalize", "stabilize"]
        if not self.terms.model.check_bounds:
            rewrites.append("local_remove_check_parameter")
        outputs = self._frozen([log_prior, log_lik, joined(pointwise), *hierarchy])
        # Rewrites work in place, and would reach the parts that `self.logp` shares.
        copies = clone_get_equiv([], outputs, copy_inputs=False, copy_orphans=False)
        outputs = rewrite_graph([copies[v] for v in outputs], include=["lower_xtensor"], custom_rewrite=logs.exact_logs)
        log_prior, log_lik, flat, *hierarchy = rewrite_graph(outputs, include=rewrites)
        if few_rows:
            rows = pt.flatnonzero(self.w[: self.n])
            log_lik = (self.w[rows] * at_rows(simplified([flat])[0], rows)).sum()
        real = [piece for piece in pieces if piece.dtype.startswith("float")]
        gradients, differentiable = [], True
        for total in (log_prior, log_lik):
            try:
                found = pt.grad(total, real, disconnected_inputs="ignore") if real else []
            except (NullTypeGradError, NotImplementedError):
                found, differentiable = [], False
            known = dict(zip(real, found, strict=False))
            gradients += [
                known.get(piece, np.zeros(slot.shape)) for piece, slot in zip(pieces, self.layout, strict=True)
            ]
        head = joined([log_prior, log_lik, *gradients, *hierarchy])
        return self._of_x([head, flat, joined([log_prior, *hierarchy])]), differentiable
