"""What holds for every method. A method is covered as soon as it has a benchmark case."""

import json
import pickle
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from matplotlib.figure import Figure

import proxicausal as pc
from benchmarks.case import Case
from benchmarks.measure import command_line
from proxicausal.cli import main
from proxicausal.presentation.report import labelled
from validation.pages import families

CASES = [case for family in families("benchmarks").values() for case in family.CASES]
ROWS = 2000
# In standard errors: rounding and solvers' tolerances.
EXACT = 1e-4
BOOKKEEPING = ("event", "person_time", "weights", "counts", "cluster", "absorb")


@dataclass
class Study:
    case: Case

    @cached_property
    def simulation(self):
        return self.case.simulate(ROWS, 1)

    @property
    def data(self):
        return self.simulation.data

    @cached_property
    def result(self):
        return self.fit(self.data)

    def error_ratio(self, result):
        """To the usual errors. Where effects are absorbed, those of the means depend on what else is clustered."""
        ratios = numbers(result)[1] / numbers(self.result)[1]
        return np.nanmedian(ratios[:1] if self.columns("absorb") else ratios)

    def fit(self, data, **keywords):
        return self.case.fit(replace(self.simulation, data=data, roles={**self.simulation.roles, **keywords}))

    def columns(self, *wanted):
        """The columns of the roles in `wanted`, or of all that are variables of the model."""
        pairs = list(self.simulation.roles.items())
        pairs += [pair for period in self.simulation.roles.get("periods", ()) for pair in vars(period).items()]
        names = [
            name
            for role, value in pairs
            if (role in wanted if wanted else role not in BOOKKEEPING)
            for name in (value if isinstance(value, list | tuple) else [value])
            if isinstance(name, str) and name in self.data
        ]
        return list(dict.fromkeys(names))

    def continuous(self, *wanted):
        return [name for name in self.columns(*wanted) if (self.data[name] % 1 > 0).any()]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case.function}-{case.name}")
def study(request):
    return Study(request.param)


def numbers(result):
    table = result.tidy()
    keys = ["term", "contrast", "estimand", "group"]
    return table.sort_values(keys, kind="stable")[["estimate", "std_error"]].to_numpy().T


def distance(first, second, unit=1):
    """The largest gap between two results' estimates and standard errors, in standard errors."""
    ours, theirs = numbers(first) / unit, numbers(second)
    if ours.shape != theirs.shape or (np.isnan(ours) != np.isnan(theirs)).any():
        return np.inf
    return np.nanmax(np.abs(ours - theirs) / np.maximum(theirs[1], 1e-9))


def test_the_same_call_gives_the_same_answer_and_leaves_the_table_alone(study):
    data = study.data.copy()
    assert study.fit(data).to_json() == study.result.to_json()
    pd.testing.assert_frame_equal(data, study.data)


def test_units_of_proxies_and_covariates_do_not_matter(study):
    names = study.continuous("treatment_proxies", "outcome_proxies", "covariates", "instruments")
    changed = study.data.assign(**{name: study.data[name] * 10.0 ** (i % 7 - 3) + 1e4 for i, name in enumerate(names)})
    assert distance(study.fit(changed), study.result) < EXACT


def test_effects_follow_the_units_of_the_outcome(study):
    names = study.continuous("outcome", "outcomes")
    horizon = {key: value * 1e6 for key, value in study.simulation.roles.items() if key == "horizon"}
    changed = study.fit(study.data.assign(**{name: study.data[name] * 1e6 for name in names}), **horizon)
    unit = 1 if not names else {"survival": 1, "additive-hazards": 1e-6}.get(study.case.name, 1e6)
    before, after = (fit.effects[0].inference for fit in (study.result, changed))
    expected = [before.estimate, before.confidence_set.low]
    assert [after.estimate / unit, after.confidence_set.low / unit] == pytest.approx(expected, rel=1e-4, nan_ok=True)


def test_row_order_does_not_matter(study):
    ordered = study.data.sort_values(study.columns()[:2])
    assert distance(study.fit(ordered), study.result) < EXACT


def test_column_order_does_not_matter(study):
    lists = {role: names for role, names in study.simulation.roles.items() if isinstance(names, list)}
    turned = {role: names[::-1] for role, names in lists.items() if not any(map(is_dataclass, names))}
    assert distance(study.fit(study.data.iloc[:, ::-1], **turned), study.result) < EXACT


def test_counts_are_repeated_rows(study):
    times = np.resize([1, 2, 0, 1, 3], len(study.data))
    counted = study.fit(study.data.assign(times=times), counts="times")
    repeated = study.fit(study.data.loc[study.data.index.repeat(times)])
    assert distance(counted, repeated) < EXACT
    assert distance(counted, study.fit(study.data[times > 0])) > 100 * EXACT
    assert counted.n_rows == repeated.n_rows


def test_the_scale_of_weights_does_not_matter(study):
    weight = np.resize([1.0, 1.2, 0.9], len(study.data))
    small, large = (study.fit(study.data.assign(weight=weight * scale), weights="weight") for scale in (1e-4, 1e4))
    assert distance(small, large) < EXACT
    assert distance(small, study.result) > EXACT


def test_copies_of_a_row_in_one_cluster_add_no_precision(study):
    copies = study.data.assign(person=np.arange(len(study.data))).loc[study.data.index.repeat(3)]
    ratio = study.error_ratio(study.fit(copies, cluster="person"))
    assert 0.75 < ratio < 1.33


@pytest.mark.parametrize("design", ["two-way", "series", "survey", "replicates"])
def test_every_design_is_honoured(study, design):
    """Each row appears twice, and each design knows that the copies belong together."""
    if "time" in study.simulation.roles or "cluster" in study.simulation.roles:
        pytest.skip("the case has a design of its own")
    rng, person = np.random.default_rng(0), np.arange(len(study.data))
    data = study.data.assign(person=person, row=person % 200, column=person // 10, stratum=person % 7, weight=1.0)
    keywords = {
        "two-way": {"cluster": ["row", "column"]},
        "series": {"time": "person"},
        "survey": {"cluster": "person", "strata": "stratum"},
        "replicates": {"weights": "weight", "replicate_weights": "replicate*"},
    }[design]
    if design == "replicates":
        data = data.join(pd.DataFrame(rng.choice([0.5, 1.5], (len(data), 80)), data.index).add_prefix("replicate"))
    ratio = study.error_ratio(study.fit(data.loc[data.index.repeat(2)], **keywords))
    assert 0.72 < ratio < 1.6


@pytest.mark.parametrize("convert", [polars.from_pandas, pyarrow.table], ids=["polars", "arrow"])
def test_every_kind_of_table_gives_the_same_answer(study, convert):
    assert distance(study.fit(convert(study.data)), study.result) < EXACT


def test_the_command_line_gives_the_same_answer_from_a_file(study, tmp_path, capsys):
    study.data.to_csv(tmp_path / "study.csv", index=False, sep=";", decimal=",")
    words = command_line(study.case.function, tmp_path / "study.csv", study.case.arguments(study.simulation))
    assert main([*words, "--json"]) == 0
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    estimates = [np.nan if row["estimate"] is None else row["estimate"] for row in found["effects"]]
    np.testing.assert_allclose(estimates, study.result.tidy().estimate, rtol=1e-6, atol=1e-9)


def test_results_share_one_vocabulary(study):
    result = study.result
    table = result.tidy()
    assert list(table.columns[:7]) == ["term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
    assert table.reason[table.estimate.isna()].notna().all()
    assert (result.n_rows, result.n_dropped) == (len(study.data), 0)
    assert result.assumptions
    assert all(each.verdict.endswith(".") for each in result.diagnostics)
    assert result.assumptions[0].split()[0] in result.summary()
    assert "<table>" in result._repr_html_()
    with pytest.raises(AttributeError):
        result.alpha = 0.5


def test_results_pickle_and_hold_no_rows(study):
    stored = pickle.dumps(study.result)
    assert pickle.loads(stored).to_json() == study.result.to_json()
    for name in study.continuous()[:3]:
        kept = sum(value.tobytes() in stored for value in study.data[name].to_numpy()[:200])
        assert kept < 100


def test_table_one_describes_the_arms(study):
    result, data = study.result, study.data
    table, treatment = result.table_one(), result.sample.arms.treatment.name
    groups = table.columns[4:-1]
    assert table.loc[0, groups].sum() == result.n_rows
    assert json.loads(result.to_json())["table_one"][0]["statistic"] == "rows"
    assert list(result.table_one(formatted=True).columns[-1:]) == ["Std. difference"]
    if len(groups) == data[treatment].nunique() and result.n_rows == len(data):
        for _, row in table[(table.statistic == "mean") & table.variable.isin(data.columns)].iterrows():
            assert sorted(row[groups]) == pytest.approx(sorted(data.groupby(treatment)[row.variable].mean()))


def test_every_plot_draws(study):
    sample = replace(study.result.sample, labels={name: f"The {name}" for name in study.data})
    for draw in labelled(replace(study.result, sample=sample)).figures().values():
        ax = Figure().subplots()
        draw(ax)
        assert ax.has_data()


def test_missing_cells_cost_their_rows(study):
    follows_leavers = study.case.function == "proximal_longitudinal" or "dropout" in study.simulation.roles
    name = study.columns(*["treatment"] * (follows_leavers or study.case.name == "factor"))[0]
    marked = study.fit(study.data.assign(**{name: study.data[name].astype(object).where(study.data.index > 2, ".")}))
    assert distance(marked, study.fit(study.data.iloc[3:])) < EXACT
    assert marked.n_dropped == 3


def test_accidents_are_refused_by_name(study):
    data = study.data
    first, second, *_ = (name for name in study.columns() if name not in study.columns("covariates"))
    accidents = [
        data.assign(**{second: 1}),
        data.assign(**{second: data[first]}),
        data.assign(**{second: data[second].astype(float).where(data.index != 7, np.inf)}),
        data.rename(columns={second: "other"}),
    ]
    for table in accidents:
        with pytest.raises(pc.DataError, match=second):
            study.fit(table)
    with pytest.raises(pc.DataError, match="rows"):
        study.fit(data.head(4))


def test_covariates_that_say_nothing_are_dropped_and_identifiers_refused(study):
    covariates = study.simulation.roles.get("covariates") or []
    covariates = [covariates] if isinstance(covariates, str) else covariates
    data = study.data.assign(same=5, name=[f"P{i}" for i in study.data.index])
    assert distance(study.fit(data, covariates=[*covariates, "same"]), study.result) < EXACT
    with pytest.raises(pc.DataError, match="identifier"):
        study.fit(data, covariates=[*covariates, "name"])


def test_safeguards_are_on_record_and_can_be_switched_off(study):
    record, plain = study.result.record, study.fit(study.data, safeguards="none")
    assert {each.name for each in record.adjustments} <= set(record.safeguards)
    assert all(each.trigger and each.source for each in record.adjustments)
    assert plain.adjustments.empty
    main = plain.effects[0].inference
    # A quantile's interval inverts the Wald intervals of the distribution function.
    if (
        plain.effects[0].scale == "difference"
        and study.case.function != "proximal_distribution"
        and main.confidence_set
    ):
        reach = 1.959964 * main.std_error
        assert main.confidence_set[0] == pytest.approx((main.estimate - reach, main.estimate + reach))
    with pytest.raises(pc.DataError, match="no safeguard"):
        study.fit(study.data, safeguards=["luck"])
