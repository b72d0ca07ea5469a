"""A folder that keeps each finished task of a study, so that a killed study can resume."""

import json
from pathlib import Path
from typing import Any

import numpy as np


class Checkpoint:
    """`settings.json`, and one array per task. Files appear under their name only once they are whole."""

    def __init__(self, folder: str | Path, settings: dict[str, Any], entropy: Any, seeded: bool) -> None:
        """An unseeded study takes over the seed that it finds."""
        self.folder, self.entropy = Path(folder), entropy
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "settings.json"
        if path.exists():
            stored = json.loads(path.read_text())
            self.entropy = entropy if seeded else stored.get("random_seed")
            wanted = json.loads(json.dumps({**settings, "random_seed": self.entropy}))
            if differing := [name for name in wanted if stored.get(name) != wanted[name]]:
                raise ValueError(
                    f"The checkpoint in {folder} is of a study with another {', '.join(differing)}. Use a new folder."
                )
        elif any(self.folder.glob("task-*.npy")):
            raise ValueError(f"The checkpoint in {folder} has results but no settings.json. Use a new folder.")
        else:
            (partial := path.with_suffix(".partial")).write_text(json.dumps({**settings, "random_seed": entropy}))
            partial.replace(path)

    def load(self) -> dict[int, np.ndarray]:
        """The finished tasks."""
        return {int(path.stem.removeprefix("task-")): np.load(path) for path in self.folder.glob("task-*.npy")}

    def save(self, task: int, values: np.ndarray) -> None:
        with (partial := self.folder / f"task-{task}.partial").open("wb") as file:
            np.save(file, values)
        partial.replace(partial.with_suffix(".npy"))
