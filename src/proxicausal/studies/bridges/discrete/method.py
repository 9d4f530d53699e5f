"""The discrete proximal g-formula, as a method of `proximal`."""

from dataclasses import dataclass, replace

from ....data import Role, Rows
from ....errors import DataError
from ....results import Diagnostics, Result
from ....results.estimand import check_treatment
from ....safeguards.confounding import confounding
from ..question import BridgeMethod, Question, proxy_assumptions
from .bridge import TableBridge
from .categories import as_categories
from .effects import Means, among, comparison_of, effect_rows, needed_tables, targets_of
from .levels import HiddenLevels
from .strata import TABLE_ROLES, Strata
from .verdicts import levels_assumption, proxy_strength, weakest_table


@dataclass(frozen=True)
class Discrete(BridgeMethod):
    """The proximal g-formula for categorical proxies and covariates, with no model.

    In each stratum and arm, the bridge solves Σ_w h(w) P(w | z) = E[Y | z] through the rank-k
    inverse of the table of Z by W, where k is the number of hidden levels. E[Y(a)] is the mean of
    h over all rows (Miao, Geng and Tchetgen Tchetgen 2018). Intervals are Fieller's sets.
    """

    name = "discrete"
    honours = ("estimand", "by", "contrast", "scale", "hidden_levels")

    def roles(self, roles: dict[str, Role]) -> dict[str, Role]:
        if roles["treatment"].reading == "number":
            raise DataError("The method 'discrete' cannot honour treatment_type='continuous'. Change one of them.")
        return roles

    def fit(self, rows: Rows, question: Question) -> Result:
        rows = as_categories(rows, TABLE_ROLES)
        layout = rows.layout
        check_treatment(layout.variable("treatment"), None)
        strata, targets = Strata.of(rows), targets_of(layout, question)
        needed = needed_tables(strata, targets)
        strata.require_rows(needed)
        hidden = HiddenLevels.of(strata, question.hidden_levels)
        bridge = TableBridge.of(strata, hidden.count)
        bridge.require(needed)
        larger = replace(bridge, rank=hidden.count + 1)
        models = [bridge, replace(bridge, rank=1), *([larger] if larger.identifies(needed) else [])]
        found = [Means.of(strata, target, models, hidden.doubtful) for target in targets]
        comparison = comparison_of(layout, question)
        effects, main, pair = effect_rows(targets, found, comparison), found[0], targets[0].pairs[0]
        assert main is not None
        one_more = (
            among(comparison, pair).effect(main.under(pair, 2), None, (0, 1)).inference if main.has_rival else None
        )
        own = main.under(pair, 0)
        diagnostics = [
            proxy_strength(own, question.alpha, weakest_table(bridge, needed)),
            hidden.diagnostic(one_more),
            confounding(main.change(pair).infer(question.alpha)[0], effects[0], question.alpha),
        ]
        return Result(
            title="Discrete proximal g-formula",
            method=self.name,
            effects=tuple(effects),
            diagnostics=Diagnostics(diagnostics),
            assumptions=(*proxy_assumptions(layout), levels_assumption(hidden.count)),
            sample=strata.sample(),
            alpha=question.alpha,
            seed=question.seed,
            details={
                "hidden_levels": hidden.count,
                "strata": strata.shape[0],
                "strength": own.strength,
                "with_one_more_level": one_more,
            },
            outcome_bridge=bridge.fitted(),
        )
