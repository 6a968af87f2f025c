"""Problems of Moré, Garbow and Hillstrom (1981), from their usual starts and in random units."""

import pytest

from benchmarks.standard import problems, solve


def over(optimizer):
    return pytest.mark.parametrize("problem", problems(optimizer), ids=lambda problem: problem.name)


@over("least_squares")
@pytest.mark.parametrize("method", [None, "trf", "lm"])
def test_least_squares(problem, method):
    ends = {solve("least_squares", method, problem, seed)[0] for seed in range(2)}
    assert ends == {"right"} or (problem.name == "Gulf" and ends <= {"right", "another minimum"})


@over("minimize")
def test_minimize(problem):
    end = solve("minimize", None, problem, 0)[0]
    assert end == "right" or (problem.name in ("Box", "Biggs", "Gulf", "Meyer") and end != "wrong")


@over("root")
def test_root(problem):
    end = solve("root", None, problem, 0)[0]
    assert end == "right" or (problem.least and end == "failed")  # its start leads to a false dip
