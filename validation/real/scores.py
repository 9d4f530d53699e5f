"""How each method did, as the tables and the chart of the manual's page."""

from dataclasses import dataclass

import numpy as np

from proxicausal.presentation import plots

from .. import pages
from ..pages import Figure
from .analysis import CRITICAL, Answer, Case, boosted, defaults, ordinary, unhidden

ORDINARY, BOOSTED, OURS = "Ordinary adjustment", "Boosted DoubleML", "proxicausal"
METHODS = {ORDINARY: ordinary, BOOSTED: boosted, OURS: defaults}
UNHIDDEN = "With the hidden column"
# The aim for the defaults' error, as a share of ordinary adjustment's.
MOST_ERROR = 0.5


@dataclass(frozen=True)
class Score:
    """A case's truth, and for each method its answer to each analysis."""

    case: Case
    truth: float
    answers: dict[str, list[Answer]]

    @classmethod
    def of(cls, case, seed):
        analyses = list(case.analyses(seed))
        methods = METHODS | ({UNHIDDEN: unhidden} if analyses[0].hidden else {})
        return cls(case, analyses[0].truth, {name: list(map(method, analyses)) for name, method in methods.items()})

    @property
    def size(self):
        return len(self.answers[OURS])

    @property
    def name(self):
        return self.case.name + " †" * (not self.case.defensible) + " ‡" * (not self.case.known)

    def usable(self, method):
        return np.array([answer.usable for answer in self.answers[method]])

    def count_usable(self):
        return f"{self.usable(OURS).sum()} of {self.size}"

    def errors(self, method):
        return np.array([answer.estimate - self.truth for answer in self.answers[method]])

    def widths(self, method):
        return np.array([answer.width for answer in self.answers[method]])

    def wrong(self, method):
        return sum(not answer.holds(self.truth) for answer in self.answers[method])

    def over_ordinary(self, method, measure=errors):
        """The median size of a measure over ordinary adjustment's, on the analyses that the defaults answer."""
        answered = self.usable(OURS)
        own, theirs = (np.median(np.abs(measure(self, name)[answered])) for name in (method, ORDINARY))
        return own / theirs

    def number(self, value):
        return f"{value:,.{self.case.digits}f}".replace("-", "−")


def totals(scores):
    """Over the cases with defensible proxies and a known answer. Each case counts once in a median."""
    counted = [each for each in scores if each.case.defensible and each.case.known]
    answered = [each for each in counted if each.usable(OURS).any()]
    size, usable = sum(each.size for each in counted), sum(each.usable(OURS).sum() for each in counted)
    wrong = {method: sum(each.wrong(method) for each in counted) for method in METHODS}

    yield Figure("Usable answers", f"{usable} of {size} analyses, in {len(answered)} of {len(counted)} cases")
    yield Figure("Wrong intervals", f"{wrong[OURS]} of {size}", "0", wrong[OURS] == 0)
    yield Figure("The same for ordinary adjustment; for DoubleML", f"{wrong[ORDINARY]}; {wrong[BOOSTED]}")

    def median(method, among=answered, measure=Score.errors):
        return np.median([each.over_ordinary(method, measure) for each in among])

    error = median(OURS)
    met = bool(error <= MOST_ERROR)
    yield Figure("Median error over ordinary adjustment's", f"{error:.2f}", f"at most {MOST_ERROR}", met)
    yield Figure("The same for DoubleML", f"{median(BOOSTED):.2f}")
    if trials := [each for each in answered if UNHIDDEN in each.answers]:
        both = f"{median(OURS, trials):.2f}; {median(UNHIDDEN, trials):.2f}"
        yield Figure("The same in the confounded trials alone; for regression that is given their hidden column", both)
    yield Figure("Width of the interval over ordinary adjustment's", f"{median(OURS, measure=Score.widths):.1f}")


def single_answers(scores):
    def cell(score, method):
        (answer,) = score.answers[method]
        if not answer.usable:
            return "No usable answer"
        ends = " or ".join(f"{score.number(low)} to {score.number(high)}" for low, high in answer.pieces)
        text = f"{score.number(answer.estimate)} ({ends})"
        return text if answer.holds(score.truth) else f"**{text}**"

    rows = ([each.name, each.number(each.truth), *(cell(each, name) for name in METHODS)] for each in scores)
    return pages.table(["Estimate (95% interval)", "Truth", *METHODS], rows)


def repeated_answers(scores):
    def cell(score, method):
        errors, wrong = score.errors(method)[score.usable(method)], score.wrong(method)
        error = score.number(np.median(np.abs(errors))) if len(errors) else "No usable answer"
        return f"{error}; **{wrong} wrong**" if wrong else error

    def row(score):
        return [score.name, score.number(score.truth), *(cell(score, name) for name in METHODS), score.count_usable()]

    return pages.table(["Median error; wrong intervals", "Truth", *METHODS, "Usable"], map(row, scores))


def chart(scores):
    """Every usable answer's error, in standard errors of ordinary adjustment."""
    ax = plots.axes(None, height=1.2 + 0.4 * len(scores))
    ax.axvline(0, color=plots.GUIDE, linewidth=0.8)
    # The colours and markers that a result's own plot gives to ordinary adjustment and to the estimate.
    looks = {ORDINARY: (plots.PALETTE[2], "^"), BOOSTED: (plots.PALETTE[3], "D"), OURS: (plots.PALETTE[0], "o")}
    for shift, (method, (colour, marker)) in zip((-0.25, 0, 0.25), looks.items(), strict=True):
        for row, score in enumerate(scores):
            unit = np.median(score.widths(ORDINARY)) / (2 * CRITICAL)
            errors = score.errors(method)[score.usable(method)] / unit
            label = method if row == 0 else None
            ax.plot(errors, np.full(len(errors), row + shift), marker, color=colour, ms=4, alpha=0.75, label=label)
    for row in range(0, len(scores), 2):
        ax.axhspan(row - 0.5, row + 0.5, color=plots.GUIDE, alpha=0.08, linewidth=0)
    ax.set_yticks(range(len(scores)), [each.name for each in scores])
    ax.set(ylim=(len(scores) - 0.5, -0.5), xlabel="Error, in standard errors of ordinary adjustment")
    counts = ax.secondary_yaxis("right")
    counts.set_ticks(range(len(scores)), [each.count_usable() for each in scores])
    counts.set_ylabel(f"Usable answers from {OURS}")
    ax.figure.legend(loc="outside upper right", ncols=len(looks), frameon=False)
    return ax.figure
