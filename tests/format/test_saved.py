"""A fit saved by any release opens, and gives with its model the numbers that it gave then."""

import json

import numpy as np
import pytest

import infocomp as ic
from tests.saved.make import CASES, FOLDER, numbers

FILES = sorted(FOLDER.glob("*.nc"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_saved_fit_gives_the_numbers_of_its_release(file):
    make_model, _, test_data = CASES[file.stem.split("-", 1)[1]]
    found = numbers(ic.load(file), make_model(), test_data)
    for name, expected in json.loads(file.with_suffix(".json").read_text()).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-7, atol=1e-9, err_msg=name)
