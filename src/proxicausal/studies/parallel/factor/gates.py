"""How many factors there are, and what the checks of the factor model found."""

import math
from dataclasses import dataclass

import numpy as np

from ....errors import DataError, NotIdentifiedError
from ....inference.intervals import chi2_tail
from ....results import Diagnostic
from ....results.wording import p_equals, plural
from .factor_analysis import FactorModel, Spectrum, noise_edge
from .residuals import Residuals

# From this many outcomes their bulk shows its own spread to about a tenth, so it is calibrated; and a
# constant or repeated column, common in such tables, costs only its own row.
MANY_OUTCOMES = 100
# A spurious factor can ruin the estimates of the few outcomes that it picks out, so one is added only
# beyond this point of the Tracy–Widom law (p ≈ 1e-4). On weaker evidence, such as a test of fit below
# the second number, the intervals widen to hold the answer with it.
CLEAR_FACTOR, DOUBT_LEVEL = 4.5, 0.01
# Misfit that is spread over all pairs, up to this many times its expected size, is taken for rows that
# are not quite independent and not for a factor. Fewer pairs than the second cannot show the difference.
MOST_DISPERSION, LEAST_PAIRS = 4.0, 50
# The level at which a failed check refuses the answer or widens it, so that valid data almost never pay.
REFUSAL_LEVEL = 0.001
# Each factor costs a degree of freedom, and the residuals must keep this many.
SPARE_DF = 5
# Data that need more factors than this, or than the second beyond those that their eigenvalues show, are
# not a few factors and noise.
MAX_FACTORS, MOST_ADDED = 100, 10


@dataclass(frozen=True)
class Factors:
    """The factor model, with its check. `doubtful` says that there may be one factor more."""

    model: FactorModel
    check: Diagnostic
    doubtful: bool

    @classmethod
    def of(cls, residuals: Residuals, spectrum: Spectrum, given: int | None) -> "Factors":
        """As many factors as stand above the noise, and then more while the fit clearly asks for them."""
        outcomes, rows = len(residuals.used), residuals.rows
        visible = int(np.sum(spectrum.values > noise_edge(outcomes, residuals.effective_df)))
        # Clusters may be all the independent rows that the tests have.
        df = residuals.effective_df * rows.units / rows.n
        # In wide tables there is always one more weak factor, which calibration allows for.
        searched = outcomes < MANY_OUTCOMES or df >= 2 * outcomes
        for factors in _candidates(residuals, visible, given):
            model = FactorModel.fit(spectrum, factors)
            (statistic, spare), following = model.misfit(spectrum, df), model.next_eigenvalue(df)
            allowed = MOST_DISPERSION if spare >= LEAST_PAIRS else 1.0
            dispersion = min(np.fmax(statistic / spare, 1), allowed)
            gross = chi2_tail(statistic / allowed, spare) < REFUSAL_LEVEL
            # A strong factor can hide a weak one, which shows once the first is taken out.
            missing = gross or (searched and following > noise_edge(outcomes, df / dispersion, CLEAR_FACTOR))
            if not missing:
                break
        p_value = chi2_tail(statistic, spare)
        _refuse_model(model, missing and outcomes < MANY_OUTCOMES, bool(given))
        doubtful = not given and searched and (p_value < DOUBT_LEVEL or following > noise_edge(outcomes, df))
        doubtful = doubtful and 2 * factors + 3 <= outcomes
        verdict = f"{plural(factors, 'hidden factor')}{', as given' * bool(given)}; the eigenvalues show {visible}."
        verdict += "" if math.isnan(p_value) else f" The test of their fit gives {p_equals(p_value)}."
        verdict += " There may be one more, so the intervals also hold the answer with it." * bool(doubtful)
        concern = visible > factors or p_value < REFUSAL_LEVEL
        return cls(model, Diagnostic("hidden_factors", statistic, p_value, verdict, concern), bool(doubtful))


def _refuse_model(model: FactorModel, misfit: bool, given: bool) -> None:
    factors = plural(model.factors, "factor")
    if misfit:
        cure = "Raise n_confounders or leave it out" if given else "Add outcomes"
        raise NotIdentifiedError(
            f"The effects are not identified: {factors} cannot explain the links among the {len(model.noise):,} "
            f"outcomes. {cure}, or drop one of any two that are linked directly."
        )
    if not model.settled:
        raise NotIdentifiedError(
            f"The effects are not identified: the fit of {factors} did not converge, as some are too weak to be "
            "found. Set a smaller n_confounders."
        )


def _candidates(residuals: Residuals, visible: int, given: int | None) -> range:
    outcomes, rows = len(residuals.used), residuals.rows
    spare_rows = max(int(min(residuals.df, rows.stored_rows - 1)) - SPARE_DF, 1)
    most = min((outcomes - 1) // 2, spare_rows, MAX_FACTORS)
    if given is not None:
        if given > most:
            raise DataError(
                f"n_confounders is {given}, but {outcomes:,} outcomes and {rows.n:,.0f} rows allow at most {most}: "
                f"r factors need 2r + 1 outcomes and more rows than factors, and the limit is {MAX_FACTORS}."
            )
        return range(given, given + 1)
    if not visible:
        raise NotIdentifiedError(
            "The effects are not identified: no shared factor stands above the noise, so the outcomes are too weakly "
            "related to show a confounder. Add outcomes or rows."
        )
    if 2 * visible + 1 > outcomes:
        raise NotIdentifiedError(
            f"The effects are not identified: the outcomes share {visible} factors, which need {2 * visible + 1} "
            f"outcomes, and there are {outcomes}. Add outcomes."
        )
    return range(min(visible, most), min(visible + MOST_ADDED, most) + 1)


def calibration(spread: float, calibrated: bool) -> Diagnostic:
    done = "Standard errors are widened to match." if spread > 1 else "Standard errors are left as they are."
    verdict = f"The bulk of the statistics is {spread:.2f} times as wide as theory says. "
    return Diagnostic("calibration", spread, math.nan, verdict + (done if calibrated else "No calibration is applied."))
