"""Several fits side by side."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..errors import DataError
from . import wording
from .call import Call
from .effects import Diagnostics, Effect
from .result import Axes, Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ComparedFits(Result):
    """`tidy()` has each fit's main effect, with its `model`, `method` and `n_rows`."""

    def headline(self) -> str:
        main = self.effects[0]
        if len({wording.question(effect) for effect in self.effects}) > 1:
            return "The fits answer different questions; each row says which."
        return f"{wording.question(main)}, from {wording.plural(len(self.effects), 'fit')}."

    def plot(self, ax: Axes | None = None) -> Axes:
        """One row a fit."""
        from ..presentation.plots import GUIDE, forest

        ax = forest(self, ax, self.effects)
        if len({effect.no_effect for effect in self.effects}) > 1:
            # Differences and ratios have no effect at different values, so each row is marked by itself.
            ax.lines[0].remove()
            rows = np.arange(len(self.effects))
            guides = [effect.no_effect for effect in self.effects]
            ax.vlines(guides, rows - 0.5, rows + 0.5, color=GUIDE, linewidth=0.8, linestyle="--")
            ax.set_xlim(min(ax.get_xlim()[0], -0.1), max(ax.get_xlim()[1], 1.1))
        return ax


class _ComparisonCall(Call):
    """The arguments are the code of each fit, by its name."""

    def code(self) -> str:
        fits = [f"{code}\nfits[{name!r}] = fit" for name, code in self.arguments.items()]
        return "\n\n".join(["fits = {}", *fits, "pc.compare(fits)"]) if fits else ""


def compare(fits: Iterable[Result] | Mapping[str, Result]) -> ComparedFits:
    """The main effects of several fits, as one table and one forest plot.

    Args:
        fits: Results, or a dict from a name to a result. Unnamed fits go by their methods.
    """
    named = _named(fits)
    first = next(iter(named.values()))
    if len({fit.alpha for fit in named.values()}) > 1:
        raise DataError("The fits have intervals of different levels. Fit them with one alpha.")
    alike = len({wording.question(fit.effects[0]) for fit in named.values()}) == 1
    effects = [
        replace(
            fit.effects[0],
            label=name if alike else f"[{name}] {_described(fit.effects[0])}",
            extra={"model": name, "method": fit.method, "n_rows": fit.n_rows},
        )
        for name, fit in named.items()
    ]
    concerns = [
        replace(each, verdict=f"[{name}] {each.verdict}")
        for name, fit in named.items()
        for each in fit.diagnostics
        if each.concern
    ]
    same_rows = all(fit.n_rows == first.n_rows for fit in named.values())
    counts = "; ".join(f"{name} {fit.n_rows:,}" for name, fit in named.items())
    notes = () if same_rows else (f"That is for the first fit; they use different rows: {counts}.",)
    calls = {name: fit.call for name, fit in named.items() if fit.call}
    codes = {name: call.code() for name, call in calls.items() if call.function != "compare"}
    inputs = tuple(dict.fromkeys(path for call in calls.values() for path in call.inputs))
    return ComparedFits(
        title="Comparison",
        method="compare",
        effects=tuple(effects),
        diagnostics=Diagnostics(concerns),
        assumptions=_assumptions(named),
        sample=replace(first.sample, notes=notes),
        alpha=first.alpha,
        crude_label=first.crude_label if len({fit.crude_label for fit in named.values()}) == 1 else "Unadjusted",
        details={"calls": codes},
        call=_ComparisonCall("compare", codes, inputs=inputs),
    )


def _described(effect: Effect) -> str:
    scale = "" if effect.scale == "difference" else f" ({effect.scale.replace('-', ' ')})"
    named = replace(effect, term=effect.treatment) if effect.treatment and effect.term == effect.outcome else effect
    return f"{wording.label(named)}, on {effect.outcome}{scale}"


def _assumptions(named: Mapping[str, Result]) -> tuple[str, ...]:
    """Each assumption once: those of all the fits, and then the others with the fits that make them."""
    makers: dict[str, list[str]] = {}
    for name, fit in named.items():
        for text in dict.fromkeys(fit.assumptions):
            makers.setdefault(text, []).append(name)
    shared = [text for text, names in makers.items() if len(names) == len(named)]
    return (*shared, *(f"[{', '.join(names)}] {text}" for text, names in makers.items() if text not in shared))


def _named(fits: Iterable[Result] | Mapping[str, Result]) -> dict[str, Result]:
    found = list(fits.values() if isinstance(fits, Mapping) else fits) if isinstance(fits, Iterable) else []
    if not found or not all(isinstance(fit, Result) for fit in found):
        raise DataError("compare takes a list of results, or a dict from names to results.")
    if isinstance(fits, Mapping):
        return {str(name): fit for name, fit in fits.items()}
    repeats = Counter(fit.method for fit in found)
    return {fit.method + (f" ({i})" if repeats[fit.method] > 1 else ""): fit for i, fit in enumerate(found, 1)}
