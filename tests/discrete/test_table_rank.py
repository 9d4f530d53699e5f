import numpy as np
import pytest
from scipy.stats import chi2_contingency

from proxicausal.inference.table_rank import table_rank_test


def test_rank_one_is_pearsons_test_of_independence():
    counts = np.random.default_rng(0).integers(20, 60, size=(3, 4, 3))
    n, expected = counts.sum(), [chi2_contingency(table) for table in counts]
    found = table_rank_test(counts / n, counts / n**2, 1)
    np.testing.assert_allclose(found.parts, [each.statistic for each in expected])
    assert found.dfs.tolist() == [each.dof for each in expected]
    assert table_rank_test(counts / n, counts / n**2, 3) is None


@pytest.mark.parametrize("copies", [1, 5])
def test_size_with_rows_that_come_in_identical_copies(assert_rate, copies):
    rng, n = np.random.default_rng(1), 3000 * copies
    laws = np.array([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]])
    law = (laws.T @ laws / 2).ravel()

    def p_value(shares):
        def covariance_of(slopes):
            return slopes[0].T @ (shares[:, None] * slopes[0]) * copies / n

        tables = shares.reshape(1, 3, 3)
        return table_rank_test(tables, tables / n, 2, covariance_of if copies > 1 else None).p_value

    assert_rate([p_value(rng.multinomial(3000, law) / 3000) < 0.05 for _ in range(1000)], 0.05)
