"""Proxies by the hundred, which a few summaries stand for."""

from dataclasses import dataclass
from typing import Any

from ..data import ProxySummaries
from ..results import Diagnostic
from ..results.wording import number, p_equals, plural
from .answer import Answer
from .rules import Finding, Refit, Safeguard, Unbounded


def summaries_in(fit: object) -> tuple[ProxySummaries, ...]:
    rows = getattr(fit, "rows", None)
    return rows.summary.summaries if rows else ()


@dataclass(frozen=True)
class ManyProxies(Safeguard[Any]):
    """Many proxies give way to a few canonical summaries, each row's fitted on other rows: tests on them all are blind.

    Nothing is bounded if the two kinds share nothing in held-out rows, or more than a confounder would explain.
    """

    name = "many-proxies"
    source = "Vinod (1976) for ridge canonical correlation; Deaner (2021); Chernozhukov et al. (2018) for the folds"

    def choose(self, fit: Any) -> Refit[Any] | None:
        found = summaries_in(fit)
        return Refit(fit, "; ".join(each.change for each in found)) if found else None

    def check(self, answer: Answer[Any]) -> Finding | None:
        if not (every := summaries_in(answer.fit)):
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
