import numpy as np
import pytest
from helpers.newcomers import MODELS, dynamics, networks, others, structures  # noqa: F401
from helpers.python_checks import check_model


@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_with_cpython_and_finite_differences(name):
    loss, example = MODELS[name]
    assert check_model(loss, *example(np.random.default_rng(3))).compiles <= 3
