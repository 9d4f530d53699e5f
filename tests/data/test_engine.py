from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxicausal.data import Role, prepare
from proxicausal.io.chunks import Chunk
from proxicausal.numerics.merging import KeyedSums, Moments, merge_all

ROWS = 120
CUTS = st.lists(st.integers(1, ROWS - 1), unique=True, max_size=12).map(lambda cuts: [0, *sorted(cuts), ROWS])
ROLES = {"first": Role(["x", "kind"]), "second": Role("y")}


@dataclass(frozen=True)
class Uneven:
    whole: Chunk
    cuts: list

    def reduce(self, summarise, chunk_rows):
        return merge_all(summarise(self.whole[start:end]) for start, end in pairwise(self.cuts))


def table():
    rng = np.random.default_rng(0)
    numbers = {"x": rng.normal(size=ROWS), "y": rng.normal(size=ROWS), "weight": rng.uniform(1, 9, ROWS)}
    labels = {
        "kind": rng.choice(list("abc"), ROWS),
        "site": rng.integers(20, size=ROWS),
        "times": rng.integers(4, size=ROWS),
    }
    return pd.DataFrame(numbers | labels).assign(y=lambda d: d.y.where(d.index % 7 > 0))


def features(block):
    return block.matrix("first", "second")


@given(CUTS, st.sampled_from([None, "weight"]), st.sampled_from([None, "times"]), st.sampled_from([None, "site"]))
def test_uneven_blocks_give_the_sums_of_the_table_written_out(cuts, weights, counts, cluster):
    data = table()
    rows = prepare(data, ROLES, weights=weights, counts=counts, cluster=cluster)
    split = replace(rows, source=Uneven(rows.source.whole, cuts))

    data = data.dropna()
    data = data.loc[data.index.repeat(data.times)] if counts else data
    weight = (data.weight / data.weight.mean()).to_numpy() if weights else np.ones(len(data))
    numbers = data[["x", "y"]] - np.average(data[["x", "y"]], axis=0, weights=weight)
    numbers /= np.sqrt(np.average(numbers**2, axis=0, weights=weight))
    plain = np.column_stack([np.ones(len(data)), numbers.x, data.kind == "b", data.kind == "c", numbers.y])
    scores = (
        pd.DataFrame(plain * weight[:, None]).groupby(data.site.to_numpy() if cluster else np.arange(len(data))).sum()
    )
    correction = len(scores) / (len(scores) - 1) if cluster else 1

    assert split.n == len(data)
    np.testing.assert_allclose(split.gram(features), (plain.T * weight) @ plain / len(data), atol=1e-12)
    np.testing.assert_allclose(
        split.score_covariance(features), scores.T @ scores * correction / len(data) ** 2, atol=1e-12
    )
    np.testing.assert_allclose(split.sandwich(features).df[1:], rows.sandwich(features).df[1:])
    np.testing.assert_array_equal(split.sample(10).row_numbers, rows.sample(10).row_numbers)
    np.testing.assert_array_equal(split.collect(["second"])["second"], rows.collect(["second"])["second"])


@given(CUTS, st.sampled_from([0, 1e9]), st.sampled_from([1e-3, 1, 1e9]))
def test_moments_merge_at_any_offset_and_scale(cuts, offset, scale):
    values = np.random.default_rng(0).normal(size=(2, ROWS)) * scale + offset
    merged = merge_all(Moments.of(values[:, start:end].copy(), None) for start, end in pairwise(cuts))
    np.testing.assert_allclose(merged.spread, (values - offset).std(axis=1), rtol=1e-4)
    np.testing.assert_array_equal(merged.high, values.max(axis=1))


@given(CUTS, st.integers(1, 200))
def test_keyed_sums_match_a_group_by(cuts, distinct):
    rng = np.random.default_rng(distinct)
    keys, values = rng.integers(distinct, size=ROWS), rng.normal(size=(ROWS, 2))
    _, sums = merge_all(KeyedSums.of(keys[start:end], values[start:end]) for start, end in pairwise(cuts)).totals()
    np.testing.assert_allclose(sums, pd.DataFrame(values).groupby(keys).sum(), atol=1e-12)


def test_a_sample_of_a_sorted_table_is_spread_and_folds_keep_clusters_whole():
    data = pd.DataFrame({"x": np.arange(100_000.0), "site": np.arange(100_000) // 100})
    rows = prepare(data, {"first": Role("x")}, cluster="site")
    assert np.quantile(rows.sample(2000).column("x"), [0.25, 0.75]) == pytest.approx([25_000, 75_000], abs=3000)
    folds = pd.Series(rows.folds(5)(rows.collect(["first"])))
    assert folds.groupby(data.site).nunique().max() == 1
    assert folds.value_counts(normalize=True).between(0.15, 0.25).all()


def test_a_small_sample_has_rows_of_every_fold():
    rows = prepare(pd.DataFrame({"x": np.random.default_rng(0).standard_normal(50_000)}), {"first": Role("x")})
    assert np.bincount(rows.folds(5)(rows.sample(2000)), minlength=5)[:5] == pytest.approx([400] * 5, abs=80)


@pytest.mark.parametrize("keywords", [{}, {"weights": "weight"}, {"counts": "times"}])
def test_a_sampled_sandwich_reads_few_rows_and_misses_no_outlier_or_rare_level(keywords):
    rng, n, read = np.random.default_rng(0), 200_000, []
    data = pd.DataFrame({"x": rng.normal(size=n), "y": rng.normal(size=n), "rare": np.arange(n) % 50_000 == 7})
    data.loc[5, "y"] = 1000
    data = data.assign(weight=rng.lognormal(size=n), times=rng.integers(1, 4, n))
    rows = prepare(data, {"v": Role(["x", "y", "rare"])}, **keywords)

    def scores(block):
        read.append(len(block))
        return block["v"] * block["v"][:, :1]

    sampled = rows.sampled_sandwich(scores, 3)
    assert sum(read) < n / 2
    np.testing.assert_allclose(np.diag(sampled.covariance), np.diag(rows.sandwich(scores).covariance), rtol=0.03)


def repetitive_table():
    """Half of the rows are one of two, and the rest occur up to three times."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=20_002), "g": rng.choice(list("abc"), 20_002)})
    return data.assign(times=[30_000, 10_000, *rng.integers(1, 4, 20_000)])


@pytest.mark.parametrize("size", [3000, 100_000])
def test_samples_and_folds_depend_only_on_which_rows_there_are(size):
    counted = repetitive_table()
    written = counted.loc[counted.index.repeat(counted.times)].sample(frac=1, random_state=0)
    written = pd.DataFrame({"kind": written.g.str.upper(), "length": 32 - 1.8 * written.x})
    tables = (
        prepare(counted, {"v": Role(["x", "g"])}, counts="times"),
        prepare(written, {"v": Role(["kind", "length"])}),
    )
    first, second = (rows.sample(size) for rows in tables)
    np.testing.assert_allclose(32 - 1.8 * first.column("x"), second.column("length"))
    np.testing.assert_allclose(first.count, second.count)
    np.testing.assert_array_equal(tables[0].folds(5)(first), tables[1].folds(5)(second))


def test_common_rows_keep_their_share_of_a_sample_and_are_never_held_out():
    data = repetitive_table()
    rows = prepare(data, {"v": Role(["x", "g"])}, counts="times")
    sample = rows.sample(4000)
    common = np.argsort(-sample.count)[:2]
    assert sample.count.sum() == pytest.approx(4000, rel=0.05)
    np.testing.assert_allclose(sample.count[common], 4000 * data.times[:2] / data.times.sum())
    assert rows.folds(5)(sample)[common].tolist() == [5, 5]


def test_a_role_that_may_be_missing_keeps_its_rows_and_is_described_by_its_observed_cells():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(300_000) < 0.3, np.nan, rng.normal(5, 2, 300_000))
    y[:280_000] = np.nan  # whole chunks have none
    data = pd.DataFrame({"y": y, "b": y > 5, "none": np.nan, "x": rng.normal(size=len(y))})
    data["b"] = data["b"].astype(float).where(data.y.notna())
    roles = {"outcomes": Role(["y", "b", "none"], checked=False, may_be_missing=True), "covariates": Role("x")}
    rows = prepare(data, roles)
    found = rows.layout.variables
    assert (rows.n, rows.summary.holes["y"], rows.summary.holes["none"]) == (len(y), np.isnan(y).sum(), len(y))
    assert (found["y"].centre, found["y"].scale, found["y"].low) == pytest.approx(
        (np.nanmean(y), np.nanstd(y), np.nanmin(y))
    )
    assert found["b"].values == (0, 1)
    assert len(rows.sample(100)) > 50
