"""Every public function on every kind of model gives a result, or says why the pairing has no meaning."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import infocomp as ic
from tests.benchmarks.kinds import KINDS
from tests.benchmarks.survey import calls


def test_the_survey_has_every_function_that_takes_a_model_or_a_fit():
    rows = {row.split(",")[0] for row in calls(KINDS["Net"](9, np.random.default_rng(0)), 9)}
    assert {name for name in ic.__all__ if name.islower()} - rows == {
        "bounds",
        "compile",
        "loss",
        "integer_code_length",
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", KINDS)
def test_every_pairing(name):
    answered, reasons = 0, []
    for function, arguments in calls(KINDS[name](40, np.random.default_rng(0)), 40).values():
        try:
            answered += function(*arguments()) is not None
        except ic.Unsupported as error:
            reasons.append(str(error))
        plt.close("all")
    assert answered >= 20
    assert all(len(reason) > 20 for reason in reasons)
