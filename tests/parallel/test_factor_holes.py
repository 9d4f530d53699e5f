from functools import partial

import numpy as np
import pytest
from scipy import optimize, stats

import proxicausal as pc
from proxicausal.data import Role, prepare
from proxicausal.datasets import many_outcomes
from proxicausal.studies.parallel.factor import count
from proxicausal.studies.parallel.factor.moderation import moderated
from validation.families.holes import PANEL, experiment, with_holes


def fit(simulation, data=None, **keywords):
    return pc.parallel_outcomes(simulation.data if data is None else data, **simulation.roles | keywords)


def test_the_filled_table_gives_the_maximum_of_the_observed_cells_likelihood(monkeypatch):
    monkeypatch.setattr(count, "SETTLED_FILLING", 1e-4)
    simulation = with_holes(partial(many_outcomes, 1500, outcomes=4, factors=1, affected=1), 0.2, "by arm", seed=0)
    names = simulation.roles["outcomes"]
    roles = {"treatment": Role("x"), "outcomes": Role(names, checked=False, may_be_missing=True)}
    rows = prepare(simulation.data, roles | {"covariates": Role.covariates(None)})
    models, block = count.NestedFactorModels.of_observed(rows, 1), rows.collect(list(roles))
    y, design = block["outcomes"], block.matrix("treatment")
    patterns = [
        (seen, (np.isfinite(y) == seen).all(axis=1)) for seen in np.unique(np.isfinite(y), axis=0) if seen.any()
    ]

    def deviance(values):
        *slopes, loadings, noise = values.reshape(4, 4)
        errors, covariance = y - design @ slopes, np.outer(loadings, loadings) + np.diag(noise**2)
        parts = ((errors[at][:, seen], covariance[seen][:, seen]) for seen, at in patterns)
        return sum(len(e) * np.linalg.slogdet(c)[1] + np.vdot(e @ np.linalg.inv(c), e) for e, c in parts) / len(y)

    best, spread = optimize.minimize(deviance, np.full(16, 0.5)).x.reshape(4, 4), models.residuals.spread
    np.testing.assert_allclose(models.residuals.coefficients * spread, best[:2], atol=5e-4)
    np.testing.assert_allclose(np.abs(models[1].loadings[:, 0] * spread), np.abs(best[2]), atol=2e-3)


def test_a_holed_outcome_is_estimated_from_its_own_rows_with_their_error():
    simulation = many_outcomes(200, outcomes=400, factors=2, affected=10, binary=True)
    lost = (simulation.data.x == 1) & (simulation.data.index % 4 > 0)
    own = fit(simulation, simulation.data.assign(y1=simulation.data.y1.mask(lost))).tidy().iloc[0]
    kept, whole = (fit(simulation, data).tidy().iloc[0] for data in (simulation.data[~lost], simulation.data))
    assert own.estimate == pytest.approx(kept.estimate, abs=0.3 * kept.std_error)
    assert own.std_error == pytest.approx(kept.std_error, rel=0.15)
    assert own.std_error > 1.3 * whole.std_error


def test_a_panel_with_holes_keeps_its_rows_and_names_the_outcomes_that_it_cannot_answer(tmp_path):
    simulation = with_holes(PANEL, 0.05, seed=0)
    data = simulation.data.assign(y2=np.nan, y3=lambda d: d.y3.mask(d.x == 1), y4=lambda d: d.y4.mask(d.index > 4))
    result = fit(simulation, data)
    table, truth = result.tidy(), list(simulation.truth["effects"].values())
    assert (result.n_rows, result.n_dropped) == (60, 0)
    assert list(table.term[table.estimate.isna()]) == ["y2", "y3", "y4"]
    assert "too few observed cells" in table.reason[2]
    assert 0.93 < ((table.conf_low < truth) & (table.conf_high > truth)).mean() < 0.985
    assert "Cells missing" in result.summary()
    data[::-1].to_csv(tmp_path / "panel.csv", index=False, na_rep="NA")
    np.testing.assert_allclose(fit(simulation, tmp_path / "panel.csv").tidy().estimate, table.estimate, atol=1e-4)


@pytest.mark.parametrize("outcomes", [12, 150])
def test_counts_weights_clusters_and_curves_with_holes(outcomes):
    simulate = partial(many_outcomes, 120, outcomes=outcomes, affected=2, covariates=1, factors=1)
    simulation = with_holes(simulate, 0.1, seed=1)
    data = simulation.data.assign(
        x=lambda d: d.x + d.v1**2, times=np.resize([1, 1, 1, 2], 120), site=np.arange(120) // 2
    )
    counted, repeated = fit(simulation, data, counts="times"), fit(simulation, data.loc[data.index.repeat(data.times)])
    assert "curved-covariates" in set(counted.adjustments.name)
    np.testing.assert_allclose(counted.tidy().estimate, repeated.tidy().estimate, atol=0.02)
    ratio = (
        fit(simulation, data, weights="times", cluster="site").tidy().std_error / fit(simulation, data).tidy().std_error
    )
    assert 0.9 < ratio.median() < 1.3


def test_moderation_recovers_the_prior():
    rng = np.random.default_rng(0)
    variances = 2 * stats.f(3, 8).rvs(100_000, rng)
    posterior, prior_df = moderated(variances, np.full(len(variances), 3.0))
    assert prior_df == pytest.approx(8, rel=0.1)
    np.testing.assert_allclose(posterior, (8 * 2 + 3 * variances) / 11, rtol=0.1)


def test_three_against_three_is_answered_only_among_many_outcomes():
    simulation = experiment(1, outcomes=1000)
    truth = np.array(list(simulation.truth["effects"].values()))
    table, alone = (fit(simulation, safeguards=each).tidy() for each in ("default", "no-moderated-variances"))
    assert 0.93 < ((table.conf_low < truth) & (table.conf_high > truth)).mean() < 0.985
    assert table.discovery[truth != 0].sum() > 50 + alone.discovery.sum()
    assert table.discovery[truth == 0].sum() < 20
    with pytest.raises(pc.DataError, match="too few"):
        fit(experiment(1, outcomes=30))


def test_intervals_allow_for_a_limit_of_detection():
    study = pc.datasets.many_outcomes(400, outcomes=120, factors=2, affected=20, binary=True, effect_size=2)
    values, truth = study.data[study.roles["outcomes"]], np.array(list(study.truth["effects"].values()))
    data = study.data.assign(**values.mask(values < values.quantile(0.25)))
    found, ignoring = (
        pc.parallel_outcomes(data, **study.roles, safeguards=each) for each in ("default", "no-detection-limits")
    )

    def coverage(result):
        table = result.tidy()
        return ((table.conf_low <= truth) & (truth <= table.conf_high))[truth != 0].mean()

    assert coverage(found) >= 0.85 > 0.6 > coverage(ignoring)
    np.testing.assert_allclose(found.tidy().p_value, ignoring.tidy().p_value)
    shuffled = study.data.assign(**values.mask(np.random.default_rng(0).random(values.shape) < 0.25))
    assert not pc.parallel_outcomes(shuffled, **study.roles).diagnostics["detection_limits"].concern
