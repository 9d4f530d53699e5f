"""Proxies by the hundred, which a few summaries stand for."""

from dataclasses import dataclass
from typing import Protocol

from ..data import Rows
from ..results import Diagnostic
from ..results.wording import number, p_equals, plural
from .answer import Answer, Fit
from .rules import Finding, Refit, Safeguard, Unbounded


class HasRows(Fit, Protocol):
    @property
    def rows(self) -> Rows: ...


@dataclass(frozen=True)
class ManyProxies(Safeguard[HasRows]):
    """Many proxies give way to a few canonical summaries, each row's fitted on other rows: tests on them all are blind.

    Nothing is bounded if the two kinds share nothing in held-out rows, or more than a confounder would explain.
    """

    name = "many-proxies"
    source = "Vinod (1976) for ridge canonical correlation; Deaner (2021); Chernozhukov et al. (2018) for the folds"

    def is_unavoidable(self, fit: HasRows) -> bool:
        return bool(fit.rows.summary.summaries)

    def choose(self, fit: HasRows) -> Refit[HasRows] | None:
        found = fit.rows.summary.summaries
        return Refit(fit, "; ".join(each.change for each in found)) if found else None

    def check(self, answer: Answer[HasRows]) -> Finding | None:
        if not (every := answer.fit.rows.summary.summaries):
            return None
        found = max(every, key=lambda each: (each.crowded, not each.shared, each.p_value))
        evidence = f"held-out correlation {number(round(found.correlation, 2))}, {p_equals(found.p_value)}"
        verdict = f"The two kinds of proxy share {plural(found.shared, 'direction')} ({evidence})."
        trigger = ""
        if found.crowded:
            trigger = f"more than {found.shared} strong directions"
            verdict = (
                f"The two kinds of proxy share {trigger} ({evidence}), as two parts of one text or record would. "
                "Take them from separate sources, or give n_confounders if the confounder has so many parts."
            )
        elif not found.shared:
            trigger, verdict = evidence, f"The two kinds of proxy share nothing beyond chance ({evidence})."
        diagnostic = Diagnostic("proxy_summaries", found.correlation, found.p_value, verdict, bool(trigger))
        return Finding(diagnostic, Unbounded() if trigger else None, trigger, "The effect cannot be bounded.")
