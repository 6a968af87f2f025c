"""The prober, the ladder and the differences alone. Cases come in pairs around a tolerance."""

import math

import numpy as np
import pytest

from componentvec._callbacks.failures import note_failure
from componentvec._derivatives.curvature import Curvature
from componentvec._derivatives.differences import Differences
from componentvec._derivatives.ladder import Ladder, Range, Rung
from componentvec._derivatives.prober import Prober

EPS, ONE = np.finfo(float).eps, np.ones(1)


def prober(function=np.copy, start=(1.0,), **options):
    return Prober(function, EPS, np.array(start, float), **options)


def test_the_limits_follow_each_size_and_the_bounds():
    z = np.array([0, 1e-9, -5, 5, math.log(5)])
    bounds = np.full(5, -np.inf), np.array([np.inf, np.inf, np.inf, 7, np.inf])
    lower, upper = prober(start=z, bounds=bounds, logged=np.arange(5) == 4).limits(z)
    assert lower == pytest.approx([-1000, -1, -5000, 0, -np.inf])
    assert upper == pytest.approx([1000, 1000, 0, 7, math.log(5000)])


def test_a_value_that_has_drifted_gets_no_wider_limits():
    assert prober().limits(900 * ONE)[1] == 1800


def raises(z):
    raise KeyError("no solution")


def fails(z):
    if z[0] > 2:
        note_failure("too stiff")
    return z


def test_a_failed_solve_is_nan_unless_one_fails_at_the_start_too():
    assert np.isnan(prober(fails).attempt(3 * ONE, ONE))
    assert prober(lambda z: fails(3 * z)).attempt(3 * ONE, ONE) == 9


@pytest.mark.parametrize("function", [raises, lambda z: np.ones(3), lambda z: np.log(-z)])
def test_a_probe_that_goes_wrong_is_nan_and_counts(function):
    probe = prober(function)
    assert (np.isnan(probe.attempt(ONE, ONE)).tolist(), probe.calls) == ([True], 1)


def test_a_solvers_call_and_an_interrupt_still_raise():
    def interrupted(z):
        raise KeyboardInterrupt

    with pytest.raises(KeyError):
        prober(raises)(ONE)
    with pytest.raises(KeyboardInterrupt):
        prober(interrupted).attempt(ONE, ONE)


def test_probes_lead_away_from_zero_and_stay_in_the_bounds():
    probe = prober(bounds=(-2 * ONE, 2 * ONE))
    assert [probe.outward(at * ONE, 0, 0.5) for at in (1, -1, 2)] == [0.5, -0.5, -0.5]
    assert probe.attempt(9 * ONE, ONE) == 2


def climb(estimates, near=math.inf):
    """Search a ladder whose rungs give these estimates from the first up. Count those measured."""
    measured = []

    def measure(step):
        measured.append(step)
        value = estimates[round(math.log(step) / 2)] * ONE
        zero = 0 * value
        return Rung(value, zero, step, zero + np.inf, zero, zero > 0, zero, False)
        yield

    far = math.exp(2 * (len(estimates) - 1))
    with pytest.raises(StopIteration) as done, np.errstate(all="ignore"):
        next(Ladder(measure, Range(1, 1, min(near, far), far), 1, abs, 1e-6).settle())
    return done.value.value, len(measured)


def test_a_ladder_ends_where_two_rungs_agree():
    found, count = climb([1.0001, 1.00001, 1.000001, 1.0000001, 1, 1, 1, 1, 1])
    assert (found.value, found.doubtful, count) == (pytest.approx(1), False, 4)


@pytest.mark.parametrize(("gap", "is_guess"), [(0.01, False), (0.1, True)])
def test_rungs_that_disagree_give_a_guess(gap, is_guess):
    assert climb([1, 1 + gap])[0].doubtful == is_guess


def test_a_ladder_outlasts_irregular_noise_but_not_a_kink():
    assert not climb([2, 1.5, 2, 1, 1.01, 1.002, 1.002])[0].doubtful
    assert not climb([9, 5, 3, 2, 1.5, 1.25, 1.12, 1.06, 1.04])[0].doubtful
    found, count = climb([1 + 0.9**k * (-1) ** k for k in range(20)])
    assert (found.doubtful, count) == (True, 5)


def test_rungs_that_agree_by_chance_are_not_believed():
    assert climb([9, 2, 2])[0].doubtful
    assert not climb([2.3, 2, 2])[0].doubtful


@pytest.mark.parametrize(("least", "is_zero"), [(1e-4, True), (1e-2, False)])
def test_estimates_that_shrink_away_with_the_step_are_zero(least, is_zero):
    found = climb([least / 9, least, 1])[0]
    assert (found.value == 0, found.doubtful) == (is_zero, not is_zero)


def test_columns_that_share_no_row_share_their_calls():
    z = np.linspace(1, 2, 50)
    probe = prober(np.exp, z)
    found = Differences(probe, np.eye(50)).columns(z, np.exp(z), 1e-4, 1e-6 * z)
    np.testing.assert_allclose(found.matrix.diagonal(), np.exp(z))
    assert probe.calls == 2


@pytest.mark.parametrize(("gap", "count"), [(0.3, 4), (3, 2)])
def test_an_entry_goes_past_its_neighbours_only_if_it_shows_a_trend(gap, count):
    assert climb([[1, 1 + gap], [1, 1], [1, 1.01], [1, 1.01]], near=2)[1] == count


def entries(function, *at):
    z = np.array(at, float)
    probe = prober(function, z)
    return Differences(probe).entries(z, function(z)), probe.calls


@pytest.mark.parametrize(("bend", "is_enough"), [(0.3, True), (30, False)])
def test_six_digits_end_the_search(bend, is_enough):
    assert (entries(lambda z: z + bend * (z - 1) ** 2, 1)[1] == 2) == is_enough


@pytest.mark.parametrize(("ulps", "is_still"), [(2, True), (20, False)])
def test_a_flicker_of_the_last_digit_is_no_change(ulps, is_still):
    found = entries(lambda z: 1 + ulps * EPS * (z != 1), 1)[0]
    assert (found.matrix == 0 and not found.doubtful) == is_still


@pytest.mark.parametrize(("tread", "slope"), [(3e-5, 1), (8e-3, 0)])
def test_a_fine_staircase_is_rounding_and_a_coarse_one_is_flat(tread, slope):
    found = entries(lambda z: 1 + np.round((z - 1) / tread) * tread, 1)[0]
    assert found.matrix == pytest.approx(slope, abs=0.01)


@pytest.mark.parametrize(("neighbour", "is_guess"), [(1e-4, False), (1e-7, True)])
def test_an_entry_that_rounding_spoils_may_be_negligible(neighbour, is_guess):
    found = entries(lambda z: np.array([1 + 1e-12 * abs(z[0] - 1), neighbour * z[0]]), 1)[0]
    assert found.doubtful[0] == is_guess


@pytest.mark.parametrize(("scale", "is_found"), [(1e-24, True), (1e-32, False)])
def test_at_zero_the_search_goes_down_to_tiny_scales(scale, is_found):
    found = entries(lambda z: np.tanh(z / scale), 0)[0]
    assert (found.matrix == pytest.approx(1 / scale, rel=1e-3)) == is_found


@pytest.mark.parametrize(("jump", "stays"), [(10, True), (1, False)])
def test_a_step_that_was_plainly_felt_ends_a_fits_search_nearby(jump, stays):
    def residual(z):
        tried.append(z[0])
        return ONE + jump * (z[0] > 1)

    tried = []
    Differences(prober(residual)).columns(ONE, ONE, 1e-4, 1e-6 * ONE)
    assert (max(tried) <= 2) == stays


def bends(function, *at):
    z = np.array(at, float)
    probe = prober(lambda z: function(*z), z)
    return Curvature(probe, z, function(*z) * ONE, is_cost=False).hessian(), probe.calls


def test_five_digits_end_the_search_for_a_curvature():
    assert bends(lambda a: np.exp(5 * a), 1)[1] == 4


@pytest.mark.parametrize(("kink", "is_guess"), [(1e-7, False), (1e-3, True)])
def test_a_curvature_that_hardly_changes_the_slope_needs_no_warning(kink, is_guess):
    assert bends(lambda a: a + kink * abs(a - 1), 1)[0].doubtful == is_guess


@pytest.mark.parametrize(("coupling", "is_guess"), [(1e-4, False), (0.01, True)])
def test_a_weak_coupling_needs_no_warning(coupling, is_guess):
    def function(a, b):
        radius = math.hypot(a - 1, b - 1)
        return radius**2 * (1 + coupling * (a - 1) * (b - 1) / (radius**2 or 1) * wobble(radius))

    def wobble(radius):
        return math.sin(math.log(radius or 1) * math.pi / 2 + 1)

    assert bends(function, 1, 1)[0].doubtful[0, 1] == is_guess


@pytest.mark.parametrize(("rise", "goes_on"), [(1e-3, True), (0.1, False)])
def test_a_faint_change_is_followed_past_the_limit(rise, goes_on):
    def function(a):
        farthest.append(a)
        return 1 + rise * (a / 1000) + 1e-3 * rise * np.sin(a * 1e4) + 1e-4 * rise * (a / 1000) ** 2

    farthest = []
    bends(function, 1)
    assert (max(farthest) > 1001) == goes_on


def test_only_probes_along_a_straight_line_go_far_past_zero():
    assert prober().limits(ONE)[0] == 0
    assert prober().limits(ONE, is_straight=True)[0] == -1000
