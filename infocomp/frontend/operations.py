"""What is known of the operations in a model's graph. Nothing is assumed of one that is not listed here."""

from collections.abc import Iterable, Iterator
from typing import Any

from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor import scalar
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.traversal import ancestors, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.extra_ops import SearchsortedOp
from pytensor.tensor.math import Argmax
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.sort import ArgSortOp

# Distributions whose log density integrates to one, and whose draws follow it. The tests sweep through them.
VERIFIED = {
    *("AsymmetricLaplaceRV", "BetaRV", "CauchyRV", "ExGaussianRV", "ExponentialRV", "GammaRV", "GumbelRV"),
    *("HalfCauchyRV", "HalfNormalRV", "HalfStudentTRV", "InterpolatedRV", "InvGammaRV", "KumaraswamyRV", "LaplaceRV"),
    *("LogisticRV", "LogNormalRV", "MoyalRV", "NormalRV", "ParetoRV", "RiceRV", "SkewNormalRV"),
    *("SkewStudentTRV", "StudentTRV", "TriangularRV", "TruncatedNormalRV", "UniformRV", "VonMisesRV", "WaldRV"),
    *("WeibullBetaRV", "BernoulliRV", "BetaBinomialRV", "BinomialRV", "CategoricalRV", "DiracDeltaRV"),
    *("DiscreteUniformRV", "DiscreteWeibullRV", "GeometricRV", "HyperGeometricRV", "NegBinomialRV", "PoissonRV"),
    *("DirichletRV", "DirichletMultinomialRV", "KroneckerNormalRV", "MatrixNormalRV", "MultinomialRV", "MvNormalRV"),
    *("MvStudentTRV", "StickBreakingWeightsRV", "ZeroSumNormalRV", "_LKJCholeskyCovRV"),
    *("AutoRegressiveRV", "EulerMaruyamaRV", "GARCH11RV", "RandomWalkRV"),
    *("CensoredRV", "_HurdleRV", "MixtureRV", "PartialObservedRV", "TruncatedRV"),
}
IMPROPER = {"FlatRV", "HalfFlatRV"}
CUSTOM = {"CustomDistRV", "CustomSymbolicDistRV"}
# Transforms of single numbers suit any distribution. Those that drop a dimension suit only their own.
ELEMENTWISE_TRANSFORMS = {"log", "logodds", "interval", "log_exp_m1"}
TRANSFORM_OWNERS = {
    "simplex": {"DirichletRV", "StickBreakingWeightsRV"},
    "zerosum": {"ZeroSumNormalRV"},
    "cholesky-cov-packed": {"_LKJCholeskyCovRV"},
}
ROUNDINGS = (scalar.Floor, scalar.Ceil, scalar.Trunc, scalar.RoundHalfToEven, scalar.RoundHalfAwayFromZero, scalar.Sign)
STEPS = (
    *(scalar.LT, scalar.GT, scalar.LE, scalar.GE, scalar.Mod, scalar.IntDiv, scalar.ArcTan2),
    *(*ROUNDINGS, Argmax, ArgSortOp, SearchsortedOp),
)


def core(op: Any) -> Any:
    """An operation without the wrappers that broadcast or label it."""
    while (inner := getattr(op, "core_op", None) or getattr(op, "scalar_op", None)) is not None:
        op = inner
    return op


def is_own(thing: Any) -> bool:
    """Whether PyMC or PyTensor defines an operation or a transform."""
    return type(thing).__module__.startswith(("pymc.", "pytensor."))


def is_black_box(op: Any) -> bool:
    """Whether the graph does not show what an operation computes."""
    return isinstance(core(op), FromFunctionOp) or not is_own(core(op))


def is_random(op: Any) -> bool:
    return isinstance(op, RNGConsumerOp | SymbolicRandomVariable)


def names_of(op: Any) -> set[str]:
    """Of its class and that class's bases."""
    return {base.__name__ for base in type(core(op)).__mro__}


def is_verified(op: Any) -> bool:
    return is_own(core(op)) and type(core(op)).__name__ in VERIFIED


def keeps_mass(rv: Any, transform: Any) -> bool:
    """Whether a transform maps onto the variable's own space, or onto a part of it that draws can show."""
    if transform is None or not is_own(transform):
        return transform is None
    if "MixtureRV" in names_of(rv.owner.op):
        return all(keeps_mass(component, transform) for component in rv.owner.inputs[2:])
    if (axes := getattr(transform, "zerosum_axes", None)) and set(axes) != set(range(-rv.owner.op.ndim_supp, 0)):
        return False
    owners = TRANSFORM_OWNERS.get(transform.name, set())
    return transform.name in ELEMENTWISE_TRANSFORMS or bool(owners & names_of(rv.owner.op))


def inner_outputs(op: Any) -> list[Any]:
    """Of the graph inside a loop or a composite operation."""
    return list(getattr(core(op), "inner_outputs", ()))


def nodes_behind(outputs: Iterable[Any]) -> Iterator[Any]:
    """Every node that the outputs need, inside loops and composite operations too."""
    for variable in ancestors(outputs):
        if variable.owner:
            yield variable.owner
            yield from nodes_behind(inner_outputs(variable.owner.op))


def value_ancestors(outputs: Iterable[Any], blockers: Iterable[Any] = ()) -> Iterator[Any]:
    """The outputs and all that their values come from, which leaves out checks and shapes."""
    stops = set(blockers)

    def sources(variable: Any) -> list[Any]:
        node = variable.owner
        if node is None or variable in stops or isinstance(node.op, Shape | Shape_i):
            return []
        return node.inputs[:1] if isinstance(node.op, CheckAndRaise) else node.inputs

    return walk(outputs, sources)


def may_jump(node: Any) -> bool:
    """Whether a node's output can change abruptly with its inputs."""
    op = core(node.op)
    rounds = isinstance(op, scalar.Cast) and not node.outputs[0].dtype.startswith("float")
    inside = (v.owner for v in value_ancestors(inner_outputs(op)) if v.owner)
    return rounds or isinstance(op, STEPS) or is_black_box(op) or any(map(may_jump, inside))
