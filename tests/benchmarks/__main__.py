"""Run benchmarks: `uv run --group bench python -m tests.benchmarks [module or module.name ...]`.

Each runs in a process of its own, so that first calls and peak memory are its own.
"""

import importlib
import subprocess
import sys

MODULES = ["sampling", "posteriordb", "evidence", "exact", "columns", "studies", "survey"]


def main(arguments):
    if len(arguments) == 1 and "." in arguments[0]:
        module, name = arguments[0].split(".")
        getattr(importlib.import_module(f"tests.benchmarks.{module}"), name)()
        return
    for argument in arguments or MODULES:
        names = (
            [argument]
            if "." in argument
            else [
                f"{argument}.{f.__name__}" for f in importlib.import_module(f"tests.benchmarks.{argument}").BENCHMARKS
            ]
        )
        for name in names:
            subprocess.run([sys.executable, "-m", "tests.benchmarks", name], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
