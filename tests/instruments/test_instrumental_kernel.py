import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import check_grad

import proxicausal as pc
from benchmarks.baselines import instruments as dense
from proxicausal.cli import main
from proxicausal.data import Role, prepare
from proxicausal.datasets import instrumented_demand, instrumented_dose
from proxicausal.studies.instruments.kiv import crude_bends
from validation.families.instruments import (
    bent,
    curve_points,
    invalid_instrument,
    judges,
    long_tail,
    rare_instrument,
    ripple,
    two_humps,
    undone,
)

READINGS = {"outcome": "y", "treatment": "m", "second_reading": "n", "instruments": "z"}
CENTRAL = np.linspace(0.05, 0.95, 19)


def fit(simulation, data=None, **keywords):
    return pc.instrumental(simulation.data if data is None else data, **simulation.roles | keywords)


def squared_error(simulation, curve):
    grid = simulation.truth["grid"]
    return np.mean((curve.estimates(grid).values - simulation.truth["curve"](grid)) ** 2)


def shifted_noise(n, noise, seed=0):
    """X = Z + noise. The first reading's error grows with X; the second is skewed, with an offset."""
    rng = np.random.default_rng(seed)
    z, u = rng.uniform(-2, 2, n), noise(rng, n)
    x = z + u
    readings = {"m": x + rng.normal(size=n) * (0.5 + 0.2 * np.tanh(x)), "n": x + 3 + rng.exponential(0.5, n)}
    return pd.DataFrame({"y": np.sin(x) + u + rng.normal(0, 0.3, n), "z": z, "x": x, **readings})


@pytest.fixture(scope="module")
def sine():
    return instrumented_dose(shape="sine")


@pytest.fixture(scope="module")
def result(sine):
    return fit(sine)


@pytest.mark.parametrize(
    ("noise", "law"),
    [
        (lambda rng, n: rng.exponential(0.7, n) - 0.7, lambda t: np.exp(-0.7j * t) / (1 - 0.7j * t)),
        (lambda rng, n: rng.uniform(-1.5, 1.5, n), lambda t: np.sin(1.5 * t) / (1.5 * t)),
    ],
    ids=["exponential", "uniform"],
)
def test_the_recovered_law_is_the_true_one_and_not_just_normal(noise, law):
    data, t, z = shifted_noise(30_000, noise), np.array([0.5, 1.0, 1.5, 2.0]), np.array([-1.0, 0.0, 1.0])
    found = pc.instrumental(data, **READINGS).characteristic_function({"z": z}, t) / np.exp(1j * np.outer(z, t))
    normal = np.exp(-np.var(data.x - data.z) * t**2 / 2)
    assert np.abs(found - law(t)).max() < 0.3 * np.abs(normal - law(t)).max()


def test_the_recovered_law_meets_the_published_identity():
    """ψ'/(iψ) beside the dense ratio of embeddings, which has no offset to remove."""
    data = shifted_noise(500, lambda rng, n: rng.normal(0, 0.6, n)).eval("n = n - 3.5")
    t, step, held_out = np.array([0.2, 0.5]), 1e-4, data.iloc[250:]
    labels = dense.identity_labels(dense.FirstStage.of(data.z), data.m, data.n, t)
    result = pc.instrumental(data, **READINGS)
    before, after = (result.characteristic_function(held_out, t + side * step) for side in (-1, 1))
    ours = (np.log(after / before) / (2j * step)).T
    assert np.mean(np.abs(ours - labels) ** 2) < 0.03 * np.var(labels)


def test_the_published_algorithms_find_the_same_curve():
    data = shifted_noise(500, lambda rng, n: rng.normal(0, 0.4, n)).eval("n = n - 3.5")
    doses = np.linspace(-1.5, 1.5, 13)
    hidden = pc.instrumental(data, **READINGS), dense.published_mekiv(data.y, data.m, data.n, data.z)
    seen = pc.instrumental(data, outcome="y", treatment="x", instruments="z"), dense.dense_kiv(data.y, data.x, data.z)
    for ours, theirs in (hidden, seen):
        curve = ours.curve(doses).estimate
        assert np.mean((curve - theirs(doses)) ** 2) < 0.15 * np.var(np.sin(doses))
        assert np.mean((curve - np.sin(doses)) ** 2) < np.mean((theirs(doses) - np.sin(doses)) ** 2)


@pytest.mark.parametrize("covariates", [0, 1])
def test_without_safeguards_it_is_the_dense_formula(covariates):
    """The dense formula splits the rows in order, so they are sorted into the fit's own halves."""
    for seed in range(100):
        simulation = instrumented_dose(200, seed=seed, shape="sine", errors=None, covariates=covariates)
        data, names = simulation.data, simulation.roles["covariates"]
        data = (data - data.mean()) / data.std(ddof=0)
        rows = prepare(data, {"covariates": Role(list(data))})
        folds = rows.folds(2)(rows.collect(["covariates"]))
        if np.bincount(folds).tolist() == [100, 100]:
            break
    data = data.iloc[np.argsort(folds)]
    ours = fit(simulation, data, method=pc.instruments.Kernel(landmarks=100), safeguards="none")
    theirs = dense.dense_kiv(data.y, data[["dose", *names]], data[["z", *names]])
    np.testing.assert_allclose(ours.bridge(data), theirs(data[["dose", *names]].to_numpy()), atol=2e-3)
    row = ours.curve(0.5).iloc[0]
    assert row.estimate == pytest.approx(ours.bridge(data.assign(dose=0.5)).mean())
    assert row.conf_high - row.estimate == pytest.approx(1.959964 * row.std_error)
    assert ours.adjustments.empty


def test_the_published_form_takes_a_hidden_dose():
    data, doses = shifted_noise(2000, lambda rng, n: rng.normal(0, 0.4, n)), np.linspace(-1.5, 1.5, 13)
    curve = pc.instrumental(data, **READINGS, safeguards="none").curve(doses).estimate
    assert np.mean((curve - np.sin(doses)) ** 2) < 0.1 * np.var(np.sin(doses))


@pytest.mark.parametrize("n", [500, 20_000])
@pytest.mark.parametrize("simulate", [bent, partial(instrumented_dose, shape="linear", errors=None)])
def test_a_line_is_nearly_as_sharp_as_two_stage_least_squares(simulate, n):
    ratios = []
    for seed in range(5):
        simulation = simulate(seed=seed, n=n)
        curve = fit(simulation)
        line = fit(simulation, method="2sls", contrast=curve.doses.quartiles)
        ratios.append(np.ptp(curve.confidence_set) / np.ptp(line.confidence_set))
    assert np.median(ratios) < 1.6


def test_schooling_within_twins_is_nearly_as_sharp_as_the_line(reference_data):
    """Ashenfelter and Rouse (1998) publish 0.108."""
    pairs = pd.read_csv(reference_data("trials/twins.csv")).query("first == 1")
    roles = {"outcome": "dlwage", "treatment": "deduc", "instruments": "deduct", "contrast": (0, 1)}
    curve, line = (pc.instrumental(pairs, **roles, method=method) for method in ("kernel", "2sls"))
    assert 0.108 in curve.confidence_set
    assert np.ptp(curve.confidence_set) < 1.6 * np.ptp(line.confidence_set)


def test_the_band_holds_a_bend_that_only_the_instrument_shows():
    """Confounding cancels it in the regression on the dose."""
    simulations = [undone(seed) for seed in range(20)]
    held = [true in pieces for each in simulations for _, pieces, true in curve_points(fit(each), each)]
    assert np.mean(held) > 0.9


def test_a_dose_far_beyond_the_data_is_not_bounded_by_the_line():
    simulation = bent(0)
    far = fit(simulation, contrast=(0, 30))
    assert not far.confidence_set.bounded
    assert "overlap" in set(far.adjustments["name"])
    assert fit(simulation, contrast=(0, simulation.data["m"].max() + 0.5)).confidence_set.bounded


def test_slight_reading_errors_cost_the_band_little():
    widths = [[np.ptp(fit(bent(seed, error=error)).confidence_set) for seed in range(7)] for error in (0, 0.1)]
    assert np.median(widths[1]) < 1.2 * np.median(widths[0])


def test_a_ripple_that_the_instrument_cannot_show_stays_in_the_band():
    simulation = bent(0, 20_000, ripple, reach=0.5)
    result = fit(simulation)
    assert all(true in pieces for _, pieces, true in curve_points(result, simulation))
    assert "visible-bends" in set(result.adjustments.name)
    assert abs(result.curve(-0.4).estimate[0] - ripple(-0.4)) > 0.1


def test_the_band_holds_the_answer_without_a_doubtful_instrument():
    simulation = invalid_instrument(0)
    assert 1 in fit(simulation, contrast=(0, 1)).confidence_set
    assert 1 not in fit(simulation, contrast=(0, 1), safeguards=["no-overidentification"]).confidence_set


@pytest.mark.parametrize("method", ["kernel", "2sls"])
def test_an_instrument_that_few_rows_have_is_flagged(method):
    assert fit(rare_instrument(0), method=method).diagnostics["few_units"].statistic == pytest.approx(4, abs=0.5)


def test_the_published_loss_has_the_right_gradient():
    data, t = shifted_noise(40, lambda rng, n: rng.normal(size=n)), np.array([-0.3, 0.1, 0.4])
    stage = dense.FirstStage.of(data.z)
    loss = dense.identity_loss(stage, t, dense.identity_labels(stage, data.m, data.n, t))
    assert check_grad(lambda p: loss(p)[0], lambda p: loss(p)[1], np.append(data.m[:20], -3)) < 1e-5


@pytest.mark.parametrize("roles", [READINGS, READINGS | {"second_reading": None}], ids=["hidden", "seen"])
def test_a_line_with_almost_no_noise_is_found_almost_exactly(roles):
    rng = np.random.default_rng(0)
    z, u, first, second = rng.normal(size=(4, 1000))
    data = {"z": z, "m": z + u + 0.02 * first, "n": z + u + 0.02 * second, "y": 3 - 2 * (z + u)}
    np.testing.assert_allclose(pc.instrumental(data, **roles).curve([-1, 0, 1]).estimate, [5, 3, 1], atol=0.01)


def test_the_error_falls_while_that_of_the_averaged_readings_does_not():
    small = [instrumented_dose(seed=seed, shape="sine") for seed in range(9)]
    large = [instrumented_dose(100_000, seed=seed, shape="sine") for seed in range(3)]
    found = [(each, fit(each)) for each in large]
    error = np.median([squared_error(each, result.dose_response) for each, result in found])
    assert error < 0.5 * np.mean([squared_error(each, fit(each).dose_response) for each in small])
    assert error < 0.1 * min(squared_error(each, result.crude_curve) for each, result in found)


@pytest.mark.parametrize(("shape", "errors"), [("sine", "skewed"), ("sigmoid", "normal"), ("sine", None)])
def test_bands_cover_without_being_idle(shape, errors):
    """They allow for bends that the data cannot see, so the bound from above is on their width."""
    misses, margins = [], []
    for seed in range(30):
        simulation = instrumented_dose(seed=seed, shape=shape, errors=errors)
        found = fit(simulation).dose_response.estimates(CENTRAL)
        misses.append(found.values - simulation.truth["curve"](CENTRAL))
        margins.append(1.96 * found.std_errors)
    covered = np.mean(np.abs(misses) < margins, axis=1)
    assert covered.mean() > 0.9 - 2 * covered.std() / np.sqrt(len(covered))
    assert np.median(margins) < 3 * 1.96 * np.sqrt(np.mean(np.square(misses)))


@pytest.mark.parametrize(
    ("simulate", "n", "seen"),
    [(long_tail, 30_000, False), (two_humps, 2000, False), (two_humps, 2000, True), (two_humps, 20_000, False)],
    ids=["long tail", "two humps", "two humps, seen", "two humps, many rows"],
)
def test_bands_cover_when_the_dose_is_far_from_normal(simulate, n, seen):
    covered = []
    for seed in range(max(16_000 // n, 2)):
        simulation = simulate(seed, n)
        observed = {"data": simulation.data.assign(m=simulation.truth["treatment"]), "second_reading": None}
        result = fit(simulation, **observed if seen else {})
        covered += [true in pieces for _, pieces, true in curve_points(result, simulation)]
    assert np.mean(covered) > 0.9


def test_the_quiet_end_of_a_long_tailed_dose_keeps_its_small_variance():
    law = fit(long_tail(0, 10_000)).characteristic_function({"z": [-1.5]}, [1.0])
    true = np.exp(1j * np.exp(-1.5 + 0.7 * np.random.default_rng(0).normal(size=10_000))).mean()
    assert abs(law.item()) == pytest.approx(abs(true), abs=0.04)


def test_many_valid_instruments_do_not_seem_to_contradict_each_other():
    assert all(fit(judges(seed)).confidence_set.bounded for seed in range(4))


def test_covariates_may_change_the_slope():
    simulation = instrumented_demand()
    result, surface = fit(simulation), simulation.truth["surface"]
    assert np.mean((result.bridge(surface) - surface.sales) ** 2) < 0.02 * surface.sales.var()
    averaged = result.bridge(simulation.data.assign(price=18.0)).mean()
    assert result.curve(18).estimate[0] == pytest.approx(averaged)


def test_units_and_order_of_covariates_do_not_matter():
    simulation = instrumented_dose(shape="sine", covariates=2)
    changed = fit(simulation, simulation.data.eval("x1 = 1e5 + 1e3 * x1"), covariates=["x2", "x1"])
    pd.testing.assert_frame_equal(changed.curve(), fit(simulation).curve(), rtol=1e-4, atol=1e-4)


def test_a_bend_in_a_covariate_is_not_an_instrument():
    rng = np.random.default_rng(0)
    z, w, u = rng.normal(size=(3, 1500))
    data = {"z": z, "w": w, "x": 2 * np.sin(3 * w) + u, "y": np.sin(3 * w) + u + rng.normal(size=1500)}
    with pytest.raises(pc.NotIdentifiedError, match="too little"):
        pc.instrumental(data, outcome="y", treatment="x", instruments="z", covariates="w")


def test_contradictory_instruments_leave_the_curve_unbounded():
    rng = np.random.default_rng(0)
    first, second, u = rng.normal(size=(3, 2000))
    data = pd.DataFrame({"z1": first, "z2": second, "x": first + second + u}).assign(y=lambda d: np.tanh(d.x) + u)
    roles = {"outcome": "y", "treatment": "x", "instruments": ["z1", "z2"]}
    assert pc.instrumental(data, **roles).confidence_set.bounded
    assert np.isinf(pc.instrumental(data.eval("y = y + 0.5 * z1"), **roles).curve().conf_high).all()


def test_a_binary_instrument_says_that_bends_are_not_identified(sine, result):
    coarse = fit(sine, sine.data.assign(z=sine.data.z > 0.5))
    assert coarse.diagnostics["instrument_values"].concern
    assert "instrument_values" not in result.diagnostics


def test_a_binary_instrument_does_not_drift_towards_the_confounded_curve():
    rng = np.random.default_rng(0)
    z, u = rng.random(2000) < 0.5, rng.normal(size=2000)
    data = {"z": z, "x": 2 * z + u, "y": 2 * u + 0.3 * rng.normal(size=2000)}
    curve = pc.instrumental(data, outcome="y", treatment="x", instruments="z").curve()
    assert curve.estimate.abs().max() < 0.5


def test_units_and_offsets_of_the_readings_do_not_matter(sine, result):
    changed = fit(sine, sine.data.eval("dose = 1e4 + 70 * dose").eval("dose_again = 70 * dose_again - 5"))
    expected = result.curve().assign(treatment=lambda table: 1e4 + 70 * table.treatment)
    pd.testing.assert_frame_equal(changed.curve(), expected, rtol=1e-3, atol=1e-3)


def test_the_result_says_what_it_found(sine, result):
    assert "Correlated reading errors cannot be detected" in " ".join(result.summary().split())
    assert result.details["reliability"] == pytest.approx([0.5, 0.5], abs=0.05)
    assert result.doses.quartiles == pytest.approx((0.25, 0.75), abs=0.05)
    assert sine.effect in result.confidence_set
    assert "Averaged readings" in [line.get_label() for line in result.plot().lines]
    assert result.curve([0.5, 5]).supported.tolist() == [True, False]
    assert "extrapolation" in fit(sine, contrast=(0.5, 5)).tidy().reason[0]


def test_a_weak_instrument_widens_the_band():
    strong, weak = (fit(instrumented_dose(strength=strength)) for strength in (1, 0.17))
    widths = [np.median(table.conf_high - table.conf_low) for table in (strong.curve(), weak.curve())]
    assert widths[1] > 2 * widths[0]


@pytest.mark.parametrize("method", ["kernel", "2sls"])
@pytest.mark.parametrize(
    ("second", "error", "words"),
    [
        (lambda data: data.dose + 2, pc.DataError, "copies"),
        (lambda data: data.dose.round(2), pc.DataError, "copies"),
        (lambda data: data.dose_again.to_numpy()[::-1], pc.NotIdentifiedError, "rise together"),
        (lambda data: -data.dose_again, pc.NotIdentifiedError, "rise together"),
        (lambda data: 2.2 * data.dose_again, pc.NotIdentifiedError, "same units"),
        (lambda data: data.dose_again > 0.5, pc.DataError, "continuous"),
    ],
    ids=["copy", "rounded copy", "unrelated", "reversed", "other units", "binary"],
)
def test_bad_readings_are_refused(sine, method, second, error, words):
    with pytest.raises(error, match=words):
        fit(sine, sine.data.assign(dose_again=second), method=method)


def test_what_cannot_be_answered_is_refused(sine):
    with pytest.raises(pc.NotIdentifiedError, match="2sls"):
        fit(instrumented_dose(strength=0))
    with pytest.raises(pc.DataError, match="too few"):
        fit(instrumented_dose(40, errors=None))
    with pytest.raises(pc.DataError, match="limit is 250"):
        fit(instrumented_dose(1000, covariates=300))
    with pytest.raises(pc.DataError, match="second_reading"):
        fit(sine, second_reading=None).characteristic_function(sine.data, [1])
    with pytest.raises(pc.DataError, match="hidden treatment"):
        fit(sine, second_reading=None, method=pc.instruments.Kernel(order=3))


@pytest.mark.parametrize("setting", [{"landmarks": 0}, {"order": 1}, {"order": 2.5}, {"length": 0}, {"length": "1"}])
def test_bad_settings_are_refused(setting):
    with pytest.raises(pc.DataError, match=next(iter(setting))):
        pc.instruments.Kernel(**setting)


def test_the_subcommand_takes_settings(sine, tmp_path, capsys):
    sine.data.to_csv(tmp_path / "doses.csv", index=False)
    roles = ["--outcome=y", "--treatment=dose", "--second-reading=dose_again", "--instruments=z"]
    settings = ["--set=order=2", "--set=length=1", "--set=landmarks=5"]
    assert main(["instrumental", str(tmp_path / "doses.csv"), *roles, *settings, "--json"]) == 0
    expected = fit(sine, method=pc.instruments.Kernel(order=2, length=1, landmarks=5))
    assert json.loads(capsys.readouterr().out)["effects"][0]["estimate"] == pytest.approx(expected.tidy().estimate[0])
    assert expected.details["length"] == pytest.approx(12**-0.5, rel=0.1)


@pytest.mark.parametrize(
    ("settings", "most"),
    [({"curve": ripple}, 0.8), ({"confounding": lambda u: u + u**2 - 1}, 1.2)],
    ids=["true", "false"],
)
def test_the_estimate_takes_the_crude_bends_as_far_as_the_instruments_bear_them_out(monkeypatch, settings, most):
    simulations = [bent(seed, 5000, **settings) for seed in range(5)]

    def squared_error():
        points = (curve_points(pc.instrumental(each.data, **each.roles), each) for each in simulations)
        return np.mean([[(estimate - true) ** 2 for estimate, _, true in each] for each in points])

    with_them = squared_error()
    monkeypatch.setattr(crude_bends, "MOST_ODDS", 0.0)
    assert with_them < most * squared_error()


def test_among_many_covariates_one_that_bends_the_instrument_and_the_outcome_keeps_its_spline():
    rng = np.random.default_rng(0)
    covariates, (z, u, e) = rng.normal(size=(60, 3000)), rng.normal(size=(3, 3000))
    hump = np.tanh(np.abs(covariates[55]))
    z = z + 4 * hump
    table = {"y": z + 2 * u + 8 * hump + e, "x": z + u, "z": z} | {f"c{j}": c for j, c in enumerate(covariates)}
    result = pc.instrumental(table, outcome="y", treatment="x", instruments="z", covariates="c*", contrast=(1, 3))
    assert result.effects[0].inference.estimate == pytest.approx(2, abs=0.4)
