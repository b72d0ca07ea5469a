"""A Scan on a batch of points: one pass over its steps serves all of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from infocomp.frontend.batches.rules import widened


class Loop:
    """The function of a Scan node with a fixed number of steps. Every state, and so every output, has a batch.

    A traced state is a buffer along time. Each step reads it at some offsets, its *taps*, and writes it at others.
    """

    def __init__(self, op: Any, batched: Sequence[bool], program: Callable[..., Any]) -> None:
        info = op.info
        self.op, self.batched, self.calls = op, batched, 0
        reads = [*info.mit_mot_in_slices, *info.mit_sot_in_slices, *info.sit_sot_in_slices]
        writes = [*info.mit_mot_out_slices, *[(0,)] * (len(reads) - len(info.mit_mot_out_slices))]
        self.reads, self.writes = (
            [(i, tap - min(reads[i])) for i, taps in enumerate(each) for tap in taps] for each in (reads, writes)
        )
        self.traced = len(reads)
        states = [True] * (len(self.reads) + info.n_untraced_sit_sot)
        flags = [*op.outer_seqs(batched), *states, *op.outer_non_seqs(batched)]
        self.body = program(op.inner_inputs, flags, op.inner_outputs)
        self.step = self.body.given()

    def __call__(self, *inputs: Any) -> Any:
        op, steps, first = self.op, int(inputs[0]), 1 + self.op.info.n_seqs
        size = max([1, *(value.shape[-1] for value, has in zip(inputs, self.batched, strict=True) if has)])
        states = [
            widened(inputs[i] if self.batched[i] else np.asarray(inputs[i])[..., None], size).copy()
            for i in range(first, first + self.traced + op.info.n_untraced_sit_sot)
        ]
        buffers, carried = states[: self.traced], states[self.traced :]
        sequences, constants = op.outer_seqs(inputs), op.outer_non_seqs(inputs)
        collected: list[list[np.ndarray]] = [[] for _ in range(op.info.n_nit_sot)]
        for t in range(steps):
            # A step may return what it read, so it gets copies.
            past = [buffers[i][t + offset].copy() for i, offset in self.reads]
            results = iter(self.step(*(sequence[t, ...] for sequence in sequences), *past, *carried, *constants))
            for i, offset in self.writes:
                buffers[i][t + offset] = next(results)
            for series in collected:
                series.append(widened(next(results), size))
            carried = [widened(result, size) for result in results]
        self.calls = steps * self.body.calls
        outputs = [*buffers, *map(np.array, collected), *carried]
        return outputs if len(outputs) > 1 else outputs[0]
