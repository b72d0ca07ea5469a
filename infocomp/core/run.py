"""The options of one call: how much to draw, with what, and on how many cores."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from infocomp import checks
from infocomp.numerics import threads

MAX_DRAWS = 10_000_000
# The seconds of work after which a progress bar appears, and between the ticks of its clock.
BAR_DELAY = 1.0
# Options that mean something only where a sampler runs.
SAMPLER_OPTIONS = ("tune", "target_accept", "sampler")


@dataclass(frozen=True)
class Run:
    """How much to draw, and how. The names are those of `pm.sample`, and `rng` is the generator to draw with."""

    draws: int = 1000
    chains: int = 4
    tune: int = 400
    cores: int | None = None
    target_accept: float = 0.8
    sampler: str = "auto"
    var_names: tuple[str, ...] | None = None
    progressbar: bool = True
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    # The options that the user set.
    stated: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        random_seed: Any = None,
        draws: Any = None,
        tune: Any = None,
        chains: Any = None,
        cores: Any = None,
        progressbar: Any = True,
        target_accept: Any = None,
        sampler: Any = None,
        var_names: Any = None,
    ) -> "Run":
        """Check a user's options; those left as None keep their defaults."""
        counts = {"draws": draws, "tune": tune, "chains": chains, "cores": cores}
        stated: dict[str, Any] = {
            name: checks.count(value, name, least=0 if name == "tune" else 1)
            for name, value in counts.items()
            if value is not None
        }
        if target_accept is not None:
            stated["target_accept"] = checks.fraction(target_accept, "target_accept")
        if sampler is not None and checks.choice(sampler, "sampler", ["auto", "nuts", "smc", "pymc"]) != "auto":
            stated["sampler"] = sampler
        if var_names is not None:
            stated["var_names"] = tuple(checks.several(var_names, "var_names"))
        # PyMC takes the name of a style of bar.
        shown = isinstance(progressbar, str | None) or checks.flag(progressbar, "progressbar")
        run = cls(**stated, progressbar=shown, rng=checks.generator(random_seed), stated=frozenset(stated))
        checks.count(run.size, "draws × chains", most=MAX_DRAWS)
        return run

    @property
    def size(self) -> int:
        """The number of draws over all chains."""
        return self.draws * self.chains

    def but(self, **changes: Any) -> "Run":
        """A copy with some options changed, on the same random stream."""
        return replace(self, **changes)

    def by_default(self, **defaults: Any) -> "Run":
        """The same for options that the user did not set."""
        return self.but(**{name: value for name, value in defaults.items() if name not in self.stated})

    def single(self) -> "Run":
        """For one draw."""
        return self.but(draws=1, chains=1)

    def on(self, executor: Any) -> "Run":
        """For a task that runs there. Only this process draws progress bars."""
        return self if executor is None else self.but(progressbar=False)

    def refuse(self, options: tuple[str, ...], why: str) -> None:
        """An option that would be ignored is an error."""
        if unused := [name for name in options if name in self.stated]:
            raise ValueError(f"{why}, so {unused[0]}= has no effect. Leave it out.")

    @contextmanager
    def on_cores(self) -> Iterator[None]:
        """Keep our own threads, and those of BLAS, within `cores`."""
        with threads.limited(self.cores), threadpool_limits(self.cores) if self.cores else nullcontext():
            yield

    @contextmanager
    def progress(self, stage: str, total: float | None = None) -> Iterator[tqdm]:
        """A bar that appears only if the work turns out long, and whose clock runs even while nothing is finished."""
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}" if total else "{desc}: {elapsed}"
        options = {"delay": BAR_DELAY, "miniters": 0, "leave": False, "bar_format": layout}
        with tqdm(desc=stage, total=total, disable=not self.progressbar, **options) as bar:
            over = threading.Event()

            def tick() -> None:
                while not over.wait(BAR_DELAY):
                    bar.update(0)

            clock = threading.Thread(target=tick, daemon=True)
            if self.progressbar:
                clock.start()
            try:
                yield bar
            finally:
                over.set()
                if self.progressbar:
                    clock.join()

    def along[T](self, values: Any, work: Callable[[Any], T], description: str) -> list[T]:
        """Do `work` for each value. Ctrl-C ends the loop and keeps whatever is finished."""
        done: list[T] = []
        try:
            with self.progress(description, len(values)) as bar:
                for value in values:
                    done.append(work(value))
                    bar.update()
        except KeyboardInterrupt:
            if not done:
                raise
        return done
