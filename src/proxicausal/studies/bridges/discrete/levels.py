"""How many levels the hidden confounder has."""

import math
from dataclasses import dataclass

from ....data import listing
from ....errors import NotIdentifiedError
from ....inference.intervals import Inference
from ....inference.weak_tables import CERTAIN, DOUBTFUL, REFUTED
from ....results import Diagnostic
from ....results.wording import p_equals, with_interval
from .restrictions import Verdict, bridge_test, proxy_rank_test
from .strata import PROXY_ROLES, Strata


@dataclass(frozen=True)
class HiddenLevels:
    """The number of levels in use, and the evidence for one more.

    Attributes:
        evidence: The stronger of the two tests for more, or `None` if the tables cannot show any.
        p_value: Its p-value, corrected for the choice.
        room: The proxies have levels enough for one more.
    """

    count: int
    given: bool
    evidence: Verdict | None
    p_value: float
    room: bool

    @classmethod
    def of(cls, strata: Strata, given: int | None, most: int | None = None) -> "HiddenLevels":
        """The smallest number that the data do not refute. `most` is, by default, what each arm can identify."""
        most = most or int(min((strata.table.counts.sum(axis=(0, 1, other)) > 0).sum() for other in (2, 3)))
        found = cls._tested(strata, given or 2, given is not None, most)
        while given is None and found.room and found.p_value <= CERTAIN:
            found = cls._tested(strata, found.count + 1, False, most)
        if given is None and not found.room and found.p_value <= REFUTED:
            assert found.evidence is not None
            raise NotIdentifiedError(
                f"The data show more than {found.count} levels of the hidden confounder ({p_equals(found.p_value)}), "
                f"most clearly in {strata.name(found.evidence.worst)}, and the proxies "
                f"({listing(strata.layout.names(*PROXY_ROLES))}) have too few levels to tell more apart. Add a "
                "proxy, or use finer levels. An invalid proxy would look the same."
                + (" If the weights are numbers of people, give them as counts." if strata.tabulated else "")
            )
        return found

    @classmethod
    def _tested(cls, strata: Strata, count: int, given: bool, most: int) -> "HiddenLevels":
        verdicts = [proxy_rank_test(strata, count), bridge_test(strata, count, shared=False)] if count <= most else []
        verdicts = [verdict for verdict in verdicts if verdict.test.df]
        evidence = min(verdicts, key=lambda verdict: verdict.test.p_value, default=None)
        p_value = 1.0 if evidence is None else min(1.0, len(verdicts) * evidence.test.p_value)
        return cls(count, given, evidence, p_value, count < most)

    @property
    def doubtful(self) -> bool:
        """Whether intervals should allow for one more level."""
        return not self.given and self.room and self.p_value <= DOUBTFUL

    def allowing_doubt(self, strata: Strata) -> "HiddenLevels":
        """One more level if there may be one, for analyses that a spurious level only makes less sharp."""
        if not self.doubtful:
            return self
        return self._tested(strata, self.count + 1, False, self.count + 1)

    def diagnostic(self, one_more: Inference | None = None) -> Diagnostic:
        verdict = f"{self.count} hidden levels assumed" + (", as given." if self.given else ".")
        if self.evidence is None:
            return Diagnostic.untested("hidden_levels", f"{verdict} The proxies have too few levels to look for more.")
        concern = self.p_value <= DOUBTFUL
        verdict += f" The test for another gives {p_equals(self.p_value)}"
        verdict += ", so there may be more, or a proxy may be invalid." if concern else "."
        if one_more is not None and not math.isnan(one_more.estimate):
            verdict += f" With {self.count + 1}, the estimate is {with_interval(one_more)}."
        if self.doubtful:
            verdict += " The interval is widened to allow for that."
        return Diagnostic("hidden_levels", self.evidence.test.statistic, self.p_value, verdict, concern)
