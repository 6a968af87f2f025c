"""`Space`."""

import pickle

import numpy as np
import pytest

import componentvec as cv
from componentvec import ComponentVector

START = {"k": 2.0, "g": {"v": [20.0, 30.0], "n": 3.0}}
OPTIONS = {
    "fixed": "g.n",
    "log": "k",
    "scale": {"g.v": 10},
    "bounds": {"k": (1, 100), "g": (0, 50)},
}


def test_each_way(working):
    space = pickle.loads(pickle.dumps(cv.Space(working.vector(START), **OPTIONS)))
    assert (space.size, space.labels()) == (3, ["k", "g.v[0]", "g.v[1]"])
    np.testing.assert_allclose(space.bounds, [[0, 0, 0], [np.log(100), 5, 5]])
    working.check(space.encode(working.vector(g=START["g"], k=1)), [0, 2, 3])
    z = working.array([[0, 1, 2], [1, 3, 4]])
    working.check(space.decode(z), [[1, 10, 20, 3], [np.e, 30, 40, 3]])
    working.check(space.encode(space.decode(z)), working.host(z))
    working.check(space.log_det(z), np.log(100) + np.array([0, 1]))
    assert working.owns(space.sample(2).data)
    assert isinstance(space.decode(np.zeros(3)).data, np.ndarray)


def test_decode_is_differentiable(autodiff):
    space = cv.Space(START, **OPTIONS)
    slopes = cv.jacobian(lambda at: space.decode(at.z), autodiff.vector(z=[1, 800, 3]))
    autodiff.check(slopes, [[np.e, 0, 0], [0, 10, 0], [0, 0, 10], [0, 0, 0]])


def test_a_sample_fills_the_search_space():
    space = cv.Space(START, **OPTIONS)
    points, (lower, upper) = space.sample(20, rng=0), space.bounds
    parts = np.floor(20 * (space.encode(points) - lower) / (upper - lower))
    assert (np.arange(20) == np.sort(parts, axis=0).T).all()
    assert (points.g.n == 3).all()
    np.testing.assert_array_equal(points.data, space.sample(20, np.random.default_rng(0)).data)


def test_what_a_space_refuses():
    space = cv.Space(START, log="k")
    with pytest.raises(ValueError, match="'k' needs finite bounds"):
        space.sample(3)
    with pytest.raises(ValueError, match="'k' is on a log scale"):
        space.encode({**START, "k": -1})
    with pytest.raises(ValueError, match=r"\(\.\.\., 4\)"):
        space.decode([1, 2])
    with pytest.raises(TypeError, match="encode"):
        space.decode(ComponentVector(START))


@pytest.mark.parametrize("flag", [False, np.True_, [False, True], np.array([False])])
def test_a_flag_is_not_fitted(flag):
    def residual(p):
        return np.array([p.a - 2, np.sum(p.offset) - 0.3])

    with pytest.raises(ValueError, match="'offset.*' is true or false"):
        cv.least_squares(residual, {"a": 1, "offset": flag})
    fit = cv.least_squares(residual, {"a": 1, "offset": flag}, fixed="offset")
    assert fit.x.a == pytest.approx(2)
