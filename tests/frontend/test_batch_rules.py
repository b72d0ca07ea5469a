"""Array expressions in batches, against PyTensor's own evaluation of one point at a time."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from infocomp.frontend.batches.evaluator import Batched, simplified
from infocomp.frontend.batches.program import Unbatchable
from infocomp.frontend.batches.rows import at_rows
from tests.truth import SEED

RNG = np.random.default_rng(SEED)
LONG, TABLE = RNG.integers(-2, 2, 600), RNG.normal(size=(600, 2))
MASK = np.array([[True, False, True], [False, False, True]])


def loop(step, **options):
    return pytensor.scan(step, return_updates=False, **options)


# Each takes an array of shape (2, 3, 2).
EXPRESSIONS = {
    "last axis": lambda a: a[..., -1],
    "backwards": lambda a: a[::-1, 2:0:-1],
    "new axes": lambda a: a[:, None, ..., None] * a[..., None],
    "indices apart": lambda a: a[[0, 1, 1], :, [1, 0, 1]],
    "an integer and indices": lambda a: a[0, :, [1, 0, 1]],
    "a table of indices": lambda a: a[:, np.array([[0, 2], [1, 1]])],
    "a mask": lambda a: a[MASK],
    "a mask that varies": lambda a: a[a > 0].sum(),
    "an index that varies": lambda a: a.ravel()[a.argmax()],
    "long indices": lambda a: a[:, 0, 0][LONG] * TABLE[:, 0],
    "long indices of columns": lambda a: a[0][:, LONG].T * TABLE[:, :1],
    "a long table of indices": lambda a: a[:, 0, 0][LONG.reshape(300, 2)],
    "repeated increments": lambda a: pt.inc_subtensor(a[:, [0, 0, 2]], a),
    "increments by a number": lambda a: pt.inc_subtensor(a[[1, 1], :, [0, 0]], a[0, 0, 0]),
    "a masked assignment": lambda a: pt.set_subtensor(a[MASK], a[0, 0]),
    "an assignment into zeros": lambda a: pt.set_subtensor(pt.zeros((4, 2))[1:], a[0]),
    "joined on the last axis": lambda a: pt.concatenate([a, np.ones((2, 3, 1), int)], axis=-1),
    "stacked": lambda a: pt.stack([a[0], a[1] ** 2], axis=-1),
    "split": lambda a: pt.split(a, [1, 2], n_splits=2, axis=-2)[1],
    "sums along": lambda a: a.cumsum(-1) + a.cumprod(-2) + a.cumsum().reshape((2, 3, 2)),
    "reductions": lambda a: a.sum((0, -1)) + a.prod((0, 2)) + a.min((0, 2)) + a.std((0, 2)),
    "an empty sum": lambda a: a[:, :0].sum(1),
    "counts": lambda a: (a > 0).sum(0) / 2 + (a > 0).any(0) + (a > 0).all(0) + (a > 0).mean(0),
    "truth values": lambda a: ((a > 0) + (a > 1)) * a + ~(a > 0) * 2.0,
    "a diagonal": lambda a: a.diagonal(1, 2, 1) + a.diagonal(-1, 1, 2),
    "a diagonal matrix": lambda a: pt.diag(a[0, 0]) + pt.tril(a[:, 0]),
    "transposed and reshaped": lambda a: a.transpose(2, 0, 1).reshape((-1, 4)),
    "repeated": lambda a: pt.tile(a[0], (2, 2)) + pt.repeat(pt.repeat(a[1], 2, 0), 2, 1),
    "rolled": lambda a: pt.roll(a, 1, -2) + pt.diff(a, axis=-1),
    "products": lambda a: a[0] @ a[1].T + pt.outer(a[0, :, 0], a[1, :, 1]) + a[0, 0] @ a[1, 1],
    "long products": lambda a: (TABLE @ a[0].T) * (a[1] @ TABLE.T).T,
    "stacked products": lambda a: a @ a.transpose(0, 2, 1),
    "contractions": lambda a: pt.tensordot(a, TABLE[:2], [[0], [1]]) + pt.einsum("ijk,il->jkl", a, a[:, 0]),
    "softmax": lambda a: pt.special.softmax(a, axis=-1) + pt.special.log_softmax(a, axis=0) + pt.logsumexp(a),
    "rounding": lambda a: pt.round(a) + pt.floor(a) + a % 0.7 + a // 0.3 + pt.sign(a) + a.astype("int32") / 2,
    "bounds": lambda a: pt.clip(a, a[0], a[0] + 0.5) + pt.maximum(a, 0) + pt.switch(a > 0, 1, a),
    "powers": lambda a: abs(a) ** -1.5 + 2**a + a**3 + abs(a) ** a[0] + pt.arctan2(a, a[1]),
    "special functions": lambda a: pt.gammaln(a) + pt.erfcx(a) + pt.i0(a) + pt.betainc(2, 3, pt.sigmoid(a)),
    "rows about their mean": lambda a: (v := TABLE @ a[0, 0]) - v.mean() + v.cumsum() + v[::-1],
    "a loop backwards": lambda a: loop(
        lambda now, s: s * now + 1, sequences=[a[0]], outputs_info=[a[1, 0]], go_backwards=True
    ),
    "the end of a loop": lambda a: loop(lambda s: pt.tanh(s) + a[0], outputs_info=[pt.ones((3, 2))], n_steps=5)[-1],
    "a loop that looks ahead": lambda a: loop(lambda u, v: u * v, sequences=[{"input": a.ravel(), "taps": [-1, 2]}]),
}
# The graphs that are left to the compiler.
COMPILED = {"a mask that varies", "an index that varies", "stacked products"}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_values_and_rows(name):
    x, w = pt.vector("x", shape=(12,)), pt.vector("w")
    value = EXPRESSIONS[name](x.reshape((2, 3, 2)))
    vector = (value.sum(axis=tuple(range(1, value.ndim))) if value.ndim else value[None]).astype("float64")
    output = pt.concatenate([value.ravel(), vector])
    points = np.random.default_rng(SEED).normal(size=(3, 12))
    own = pytensor.function([x], [output, vector], mode=pytensor.Mode("py", None))
    expected, by_row = map(np.array, zip(*map(own, points), strict=True))

    def batched(graph):
        return Batched((x, w), graph, points[0], np.ones(1))(points, np.ones(1))

    if name in COMPILED:
        with pytest.raises(Unbatchable):
            batched(simplified([output])[0])
        return
    np.testing.assert_allclose(batched(simplified([output])[0]), expected, rtol=1e-10, atol=1e-12)
    rows = np.unique([0, by_row.shape[1] - 1])
    picked = at_rows(simplified([vector])[0], pt.constant(rows))
    np.testing.assert_allclose(batched(picked), by_row[:, rows], rtol=1e-10, atol=1e-12)
