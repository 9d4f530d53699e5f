"""The result of a search for proxies."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...inference.intervals import Inference, wald
from ...results import Axes, Diagnostics, Effect, Figures, Result, wording
from ...results.lazy_table import LazyTable
from ...safeguards import Answer
from .moments import SecondMoments
from .search import ProxySearch, ProxySet, TargetEffect

CRUDE_LABELS = {"total": "Simple regression", "direct": "Multiple regression"}
SET_COLUMNS = [
    *("term", "rule", "treatment_proxies", "outcome_proxies", "auxiliary"),
    *("rule_p_value", "strength", "estimate", "std_error", "weight"),
]
# So many proxies of a kind are named in a summary.
NAMES_SHOWN = 3


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Selection(Result):
    """One row a target. `tidy()` names each one's heaviest set of proxies, and `accepted_sets()` the others.

    Attributes:
        treatments: Every column that could serve as a proxy.
        sets: The rows of `accepted_sets()`.
    """

    treatments: tuple[str, ...]
    sets: tuple[tuple[Any, ...], ...]

    @classmethod
    def of(cls, method: str, answer: Answer[ProxySearch], assumptions: tuple[str, ...], seed: int) -> "Selection":
        search, moments, query = answer.fit, answer.fit.moments, answer.fit.query
        targets, layout, units = list(query.targets), moments.rows.layout, moments.units[list(query.targets)]
        findings, own = [search.effects[target] for target in targets], search.inferences(answer)
        slopes, variances = (values[targets] for values in moments.plain_slopes(query.effect))
        crude = wald(slopes * units, np.sqrt(variances) * units, query.alpha, moments.df[targets])
        sets = [[_set_row(moments, k, each) for each in search.effects[k].sets] for k in targets]
        effects = tuple(
            Effect(
                moments.names[target],
                own.get(target, Inference()),
                crude[i],
                layout.variable("outcome").name,
                moments.names[target],
                "per unit",
                query.effect,
                reason=findings[i].reason,
                extra=_columns(findings[i], sets[i]),
                label=moments.names[target],
            )
            for i, target in enumerate(targets)
        )
        return cls(
            title="Plain regression" if search.n_confounders is None else f"Proxy selection ({method})",
            method=method,
            effects=effects,
            diagnostics=Diagnostics([*search.diagnostics, *answer.diagnostics]),
            assumptions=assumptions,
            record=answer.record,
            sample=moments.rows.summary,
            alpha=query.alpha,
            seed=seed,
            crude_label=CRUDE_LABELS[query.effect],
            tables=LazyTable("Proxies", partial(_proxy_table, effects)) if any(sets) else {},
            details={"n_confounders": search.n_confounders, **search.details},
            treatments=tuple(layout.names("treatments")),
            sets=tuple(row for rows in sets for row in rows),
        )

    @property
    def n_confounders(self) -> int | None:
        """The number of hidden confounders, as given or estimated."""
        return self.details["n_confounders"]

    def accepted_sets(self) -> pd.DataFrame:
        """Each target's heaviest sets of proxies. A set's own `std_error` ignores the search: do not report it."""
        return pd.DataFrame(list(self.sets), columns=SET_COLUMNS)

    def proxy_map(self) -> pd.DataFrame:
        """For each target and column, the weight of the listed sets in which the column is each kind of proxy."""
        shares = np.zeros((len(self.effects), len(self.treatments), 2))
        terms = [effect.term for effect in self.effects]
        for term, _, before, after, *_, weight in self.sets:
            for kind, names in enumerate((before, after)):
                shares[terms.index(term), [self.treatments.index(name) for name in names], kind] += weight
        index = pd.MultiIndex.from_product([terms, self.treatments], names=["term", "column"])
        return pd.DataFrame(shares.reshape(-1, 2), index, ["treatment_proxy", "outcome_proxy"]).reset_index()

    def question(self) -> str:
        main = self.effects[0]
        return f"The {main.estimand} effects of {wording.plural(len(self.effects), 'treatment')} on {main.outcome}"

    def headline(self) -> str:
        if len(self.effects) == 1:
            return super().headline()
        answered = [effect for effect in self.effects if effect.reason is None]
        if not answered:
            return f"{self.question()}: none is identified."
        clear = [effect.term for effect in answered if 0 not in effect.inference.confidence_set]
        done = "estimated without proxies" if self.n_confounders is None else "identified"
        return (
            f"{self.question()}, per unit: {len(answered)} {'is' if len(answered) == 1 else 'are'} {done}. "
            f"The {wording.level(self.alpha)} interval excludes zero for {wording.in_words(clear) or 'none'}."
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each effect beside plain regression."""
        from ...presentation.plots import plain

        ax, main = super().plot(ax), self.effects[0]
        words = f"{main.estimand.capitalize()} effect on {main.outcome}, per unit"
        ax.set_xlabel(plain(f"{words}, with {wording.level(self.alpha)} interval"))
        return ax

    def plot_proxies(self, ax: Axes | None = None) -> Axes:
        """Which column serves as which kind of proxy, for each target."""
        from ...presentation.selection_plots import proxy_map

        return proxy_map(self, ax)

    def figures(self) -> Figures:
        return {**super().figures(), **({"Proxies": self.plot_proxies} if self.sets else {})}

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "accepted_sets": self.accepted_sets()}


def _set_row(moments: SecondMoments, target: int, found: ProxySet) -> tuple[Any, ...]:
    def named(positions: Iterable[int]) -> tuple[str, ...]:
        return tuple(moments.names[j] for j in positions)

    unit = float(moments.units[target])
    names = named(found.treatment_proxies), named(found.outcome_proxies), named(found.auxiliary)
    numbers = found.p_value, found.strength, found.estimate * unit, math.sqrt(found.variance) * unit, found.weight
    return moments.names[target], found.rule, *names, *numbers


def _columns(finding: TargetEffect, sets: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
    """The further columns of `tidy()`."""
    blank = {
        "rule": None,
        "treatment_proxies": (),
        "outcome_proxies": (),
        "rule_p_value": math.nan,
        "strength": math.nan,
    }
    best = dict(zip(SET_COLUMNS, sets[0], strict=True)) if sets else blank
    return {**{name: best[name] for name in blank}, "n_sets": finding.accepted}


def _proxy_table(effects: Sequence[Effect]) -> pd.DataFrame:
    def shown(names: Sequence[str]) -> str:
        return ", ".join(names[:NAMES_SHOWN]) + (f" +{len(names) - NAMES_SHOWN}" if len(names) > NAMES_SHOWN else "")

    found: list[Any] = [(effect.term, *effect.extra.values()) for effect in effects if effect.reason is None]
    return pd.DataFrame(
        [
            (term, shown(before), shown(after), rule, wording.p_value(p_value), strength, count)
            for term, rule, before, after, p_value, strength, count in found
        ],
        columns=["Target", "Treatment proxies", "Outcome proxies", "Rule", "Its p-value", "Strength", "Sets"],
    )
