"""The discrete proximal g-formula, as a method of `proximal`."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from ....data import Role, Rows
from ....errors import DataError
from ....inference.rank import ChiSquare
from ....results import Result
from ....results.estimand import check_treatment
from ....safeguards.hidden_factors import with_one_more
from ....safeguards.overlap import Overlap
from ....safeguards.small_samples import INTERVALS
from ....safeguards.weak_proxies import Strength
from ..question import BridgeMethod, Question, proxy_assumptions
from .bridge import TableBridge, levels_assumption
from .categories import as_categories
from .means import TableFit
from .restrictions import LevelTests, TableLevels
from .strata import TABLE_ROLES, Strata


@dataclass(frozen=True, eq=False)
class DiscreteFit(TableFit):
    """The bridges for a confounder with `rank` levels."""

    safeguards = (*INTERVALS, TableLevels(), Overlap())

    tests: LevelTests
    rank: int
    rank_is_given: bool
    _other_ranks: dict[int, "DiscreteFit"] = field(default_factory=dict, init=False)

    @cached_property
    def model(self) -> TableBridge:
        return TableBridge.of(self.strata, self.rank, self.needed)

    @property
    def ranks(self) -> range:
        return self.tests.ranks

    def test_beyond(self, rank: int) -> ChiSquare | None:
        return self.tests.beyond(rank)

    def with_rank(self, rank: int) -> "DiscreteFit":
        return self._other_ranks.setdefault(rank, replace(self, rank=rank))

    @property
    def strength(self) -> Strength:
        return replace(super().strength, advice=self.model.weakest(self.needed))


@dataclass(frozen=True)
class Discrete(BridgeMethod):
    """The proximal g-formula for categorical proxies and covariates, with no model.

    In each stratum and arm, the bridge solves Σ_w h(w) P(w | z) = E[Y | z] through the rank-k
    inverse of the table of Z by W, where k is the number of hidden levels. E[Y(a)] is the mean of
    h over all rows (Miao, Geng and Tchetgen Tchetgen 2018).
    """

    name = "discrete"
    most_proxies = None
    honours = ("estimand", "by", "contrast", "scale", "hidden_levels")
    safeguards = DiscreteFit.safeguards

    def roles(self, roles: dict[str, Role]) -> dict[str, Role]:
        if roles["treatment"].reading == "number":
            raise DataError("The method 'discrete' cannot honour treatment_type='continuous'. Change one of them.")
        return roles

    def fit(self, rows: Rows, question: Question) -> Result:
        rows, given = as_categories(rows, TABLE_ROLES), question.hidden_levels
        check_treatment(rows.layout.variable("treatment"), None)
        estimand, tests = question.estimand_in(rows.layout), LevelTests(Strata.of(rows))
        stated = DiscreteFit(tests.strata, estimand, tests, given or tests.ranks[-1], given is not None)
        answer = self.guards(question.safeguards).apply(stated)
        fit = answer.fit
        effects, diagnostics = fit.report(answer)
        return Result(
            title="Discrete proximal g-formula",
            method=self.name,
            effects=effects,
            diagnostics=diagnostics,
            assumptions=(*proxy_assumptions(rows.layout), levels_assumption(fit.rank)),
            sample=fit.strata.sample(),
            alpha=question.alpha,
            seed=question.seed,
            record=answer.record,
            details={
                "hidden_levels": fit.rank,
                "strata": fit.strata.shape[0],
                "strength": fit.estimates(0, estimand.pairs[0]).strength,
                "with_one_more_level": with_one_more(answer),
            },
            outcome_bridge=fit.model.fitted(),
        )
