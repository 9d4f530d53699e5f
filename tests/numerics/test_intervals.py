import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from proxicausal.inference.estimates import Estimates, FirstStage
from proxicausal.inference.intervals import ConfidenceSet, fieller_level, uniform_critical_value
from proxicausal.numerics.arrays import independent_columns


@given(st.floats(-3, 3), st.floats(-0.95, 0.95), st.floats(0.5, 500), st.integers(0, 6), st.sampled_from([12, 1e6]))
def test_the_p_value_is_alpha_at_every_edge_of_the_set(estimate, correlation, strength, excess, df):
    first_stage = FirstStage(1 / strength, np.array([correlation / np.sqrt(strength)]), excess)
    estimates = Estimates(np.array([estimate]), np.eye(1), df, first_stage)
    pieces = estimates.infer(0.05)[0].confidence_set
    assert estimate in pieces
    for edge in filter(np.isfinite, np.ravel(pieces)):
        assert estimates.linear(np.eye(1), -edge).infer(0.05)[0].p_value == pytest.approx(0.05, rel=1e-6)


@pytest.mark.parametrize(("strength", "excess"), [(3, 4), (30, 4), (1000, 2)])
def test_the_level_for_surplus_instruments_matches_simulation(strength, excess):
    critical = stats.chi2.isf(fieller_level(0.05, 1 / strength, excess), 1)
    rng = np.random.default_rng(0)
    draws = rng.chisquare(1, 400_000) + min(1, critical / strength) * rng.chisquare(excess, 400_000)
    assert np.mean(draws > critical) == pytest.approx(0.05, abs=0.0012)


def test_uniform_critical_values_at_the_two_extremes():
    assert uniform_critical_value(np.ones((5, 5)), 0.05, 0) == pytest.approx(1.96, abs=0.04)
    independent = stats.norm.isf((1 - 0.95 ** (1 / 5)) / 2)
    assert uniform_critical_value(np.diag([1.0, 2, 3, 4, 5]), 0.05, 0) == pytest.approx(independent, abs=0.04)


def test_overlapping_pieces_join():
    assert ConfidenceSet.union([(3, 4), (0, 2), (1, 1.5), (4, np.inf)]) == ((0, 2), (3, np.inf))


def test_the_later_of_collinear_columns_goes():
    a, b, c = np.random.default_rng(0).normal(size=(3, 50))
    columns = np.column_stack([a, 0 * a, b, a - 2 * b, c])
    assert independent_columns(columns.T @ columns).tolist() == [True, False, True, False, True]
