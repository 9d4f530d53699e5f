import numpy as np
import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.data import Role, prepare
from proxicausal.equations.tables import CellRows, CountTable
from proxicausal.numerics.tables import Correspondence

ROLES = {"labels": Role(["a", "b"], "category"), "value": Role("v", "number")}
DESIGNS = [{}, {"counts": "k"}, {"weights": "s"}, {"weights": "s", "counts": "k"}, {"weights": "s", "cluster": "g"}]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(levels, size=400) for name, levels in {"a": 2, "b": 3, "g": 25, "k": 4}.items()}
    return pd.DataFrame(columns | {"v": rng.normal(size=400), "s": rng.uniform(1, 5, 400)})


def values(block):
    return np.column_stack([block.column("v"), block.column("v") ** 2])


@pytest.mark.parametrize("design", DESIGNS)
def test_table_agrees_with_a_pass_over_the_rows(frame, design):
    rows = prepare(frame, ROLES, **design)
    table = CountTable.of(rows, ["a", "b"], values)
    weight = np.prod([frame[design[key]] for key in ("weights", "counts") if key in design] or [np.ones(400)], axis=0)
    shares = frame.assign(share=weight / weight.sum()).eval("total = share * v").groupby(["a", "b"]).sum()
    np.testing.assert_allclose(table.shares.ravel(), shares["share"])
    np.testing.assert_allclose(table.sums[..., 0].ravel(), shares["total"])
    assert table.counts.sum() == rows.n

    rng = np.random.default_rng(1)
    influence, slopes = rng.normal(size=(2, 3, 4)), rng.normal(size=(2, 3, 2, 4))

    def scores(block):
        cell = block.column("a"), block.column("b")
        return influence[cell] + np.einsum("nm,nmp->np", values(block), slopes[cell])

    np.testing.assert_allclose(table.covariance(influence, slopes), rows.score_covariance(scores))


def test_shares_have_the_multinomial_covariance(frame):
    table = CountTable.of(prepare(frame, ROLES), ["a", "b"])
    shares = table.shares.ravel()
    np.testing.assert_allclose(table.covariance(np.eye(6) - shares), (np.diag(shares) - np.outer(shares, shares)) / 400)


def test_too_many_cells_are_refused():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(12, size=(500, 6)), columns=list("abcdef"))
    with pytest.raises(pc.DataError, match="2,985,984 cells"):
        CountTable.of(prepare(frame, {"labels": Role(list("abcdef"), "category")}), list("abcdef"))


def test_rank_k_inverse():
    rng = np.random.default_rng(0)
    square = rng.random((5, 3, 3))
    np.testing.assert_allclose(Correspondence.of(square).inverse(3), np.linalg.inv(square))

    thin = rng.random((5, 4, 2)) @ rng.random((5, 2, 6))
    thin[0, 1] = 0
    analysis = Correspondence.of(thin)
    assert (analysis.ranks == 2).all()
    np.testing.assert_allclose(thin @ analysis.inverse(2) @ thin, thin, atol=1e-12)

    noisy = thin + 0.01 * rng.random(thin.shape)
    np.testing.assert_allclose((Correspondence.of(noisy).inverse(2) @ noisy).sum(axis=-1), 1)


@pytest.mark.parametrize("design", DESIGNS)
def test_cells_stand_in_for_rows(frame, design):
    rows = prepare(frame.query("a == 0 or b > 0"), ROLES, **design)
    cells = CellRows.of(CountTable.of(rows, ["a", "b"]))

    def scores(block):
        return np.column_stack([block.column("a") - 0.4, block.column("b") ** 2])

    np.testing.assert_allclose(cells.reduce(lambda block: block.sum(scores(block))), rows.n * rows.mean(scores))
    ours, theirs = cells.sandwich(scores), rows.sandwich(scores)
    np.testing.assert_allclose(ours.covariance, theirs.covariance)
    if "weights" not in design:
        np.testing.assert_allclose(ours.df, theirs.df)
