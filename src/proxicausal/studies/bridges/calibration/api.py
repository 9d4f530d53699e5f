"""`calibrate`, and its result in words."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd
from scipy import special

from ....data import Columns, Data, Role, Rows, SampleSummary, TableKeywords, as_names, listing, prepare
from ....errors import DataError, NotIdentifiedError
from ....inference.intervals import Inference, chi2_tail, wald
from ....results import Diagnostic, Diagnostics, Effect
from ....results.estimand import Contrast, Estimand, check_scale, check_treatment
from ....results.wording import in_words, number, p_equals, plural
from ....safeguards import SafeguardNames, Safeguards
from ...calls import study
from .error_model import CalibrationFit, Controls, ErrorModel, FewControls
from .estimates import RESPONSES, fit_estimates, read_estimates
from .result import CalibrationResult

# With two, the spread has one degree of freedom, and nothing can be bounded usefully.
FEWEST_CONTROLS = 3
NO_ESTIMATE = "It has no finite estimate and standard error."


@study
def calibrate(
    table: Data,
    *,
    estimate: str | None = None,
    std_error: str | None = None,
    truth: str | None = None,
    term: str | None = None,
    outcome: str | None = None,
    treatment: str | None = None,
    outcome_proxies: Columns | None = None,
    positive_controls: Mapping[str, float] | None = None,
    covariates: Columns | None = None,
    contrast: Contrast | None = None,
    scale: str = "difference",
    treatment_type: str | None = None,
    categorical: Columns | None = None,
    safeguards: SafeguardNames = "default",
    alpha: float = 0.05,
    seed: int = 0,
    **reading: Unpack[TableKeywords],
) -> CalibrationResult:
    """Shift and widen an estimate by the errors that the same analysis makes where the truth is known.

    The controls' estimates are N(μ, σ² + se²) about their true effects, and the estimate of interest is taken
    as one more draw (Schuemie et al. 2014). Positive controls let μ and σ change with the effect (2018).
    Give a table of estimates, with estimate, std_error and truth; or rows, with outcome, treatment and
    outcome_proxies.

    Args:
        table: A pandas, polars, Arrow or Dask table, or a file's path.
        estimate: In a table of estimates, the differences or the logs of the ratios.
        std_error: Their standard errors.
        truth: Their true values: 0 for a negative control, and empty in the rows to be calibrated.
        term: Their names.
        outcome: In rows, the outcome whose effect is to be calibrated.
        treatment: The treatment: two values, categories or a dose.
        outcome_proxies: The negative controls: outcomes that the treatment does not affect.
        positive_controls: Outcomes with known effects, as differences or as ratios.
        covariates: Measured confounders: columns, or formulaic terms such as "bs(age, df=4)".
        contrast: The two treatment values compared, the reference first.
        scale: "difference", "ratio" or "odds-ratio". Rows get a linear, log-linear or logistic regression.
        treatment_type: "binary", "categorical" or "continuous", to override how it is read.
        categorical: Numeric columns to read as categories.
        safeguards: "default"; or "none" for the published plug-in, which takes μ and σ as known.
        alpha: Intervals miss with this probability.
        seed: Fixes every random choice.
        **table: How the rows were drawn, and how the table is read.

    Raises:
        DataError: The input is wrong.
        NotIdentifiedError: The controls cannot show the error.
    """
    guards = Safeguards.of([FewControls()], safeguards)
    listed = {"estimate": estimate, "std_error": std_error, "truth": truth, "term": term}
    names = {keyword: Role(name, single=True).names(keyword)[0] for keyword, name in listed.items() if name is not None}
    of_rows = outcome, treatment, outcome_proxies, positive_controls, covariates, contrast, treatment_type, categorical
    if names.keys() >= {"estimate", "std_error", "truth"} and all(each is None for each in of_rows):
        found, sample = read_estimates(table, names, **reading)
        return _result(found, sample, Effect("", Inference(), scale=scale), guards, alpha)
    if names or treatment is None:
        raise DataError(
            "Give either estimate, std_error and truth, for a table of estimates; or outcome, treatment and "
            "outcome_proxies, for rows."
        )
    known = dict(positive_controls or {})
    roles = {
        "outcome": Role(outcome, "number", single=True),
        "treatment": Role.treatment(treatment, treatment_type),
        "outcome_proxies": Role([*as_names(outcome_proxies, "outcome_proxies"), *known], "number", may_be_idle=True),
        "covariates": Role.covariates(covariates),
    }
    rows = prepare(table, roles, categorical=categorical, seed=seed, **reading)
    check_treatment(rows.layout.variable("treatment"), treatment_type)
    estimand = Estimand.of(rows.layout, "ate", (), contrast, "difference", alpha)
    template = replace(estimand.unanswered(estimand.pairs[0], None), scale=scale)
    return replace(_result(_from_rows(rows, estimand, scale, known), rows.summary, template, guards, alpha), seed=seed)


def _from_rows(rows: Rows, estimand: Estimand, scale: str, known: Mapping[str, float]) -> pd.DataFrame:
    """Differences are put in the outcome's units, through each response's residual standard deviation."""
    layout, treatment = rows.layout, rows.layout.variable("treatment")
    if len(estimand.pairs) > 1:
        raise DataError(f"{treatment.name!r} has several treated arms; choose one with contrast.")
    if treatment.levels:
        contrast = np.diff(np.eye(len(treatment.levels))[list(estimand.pairs[0]), 1:], axis=0)[0]
    else:
        contrast = np.diff(np.array(estimand.values or (0, 1), dtype=float)) / treatment.scale
    names = layout.names(*RESPONSES)
    for name in names:
        check_scale(layout.variables[name], scale)
    for name, value in known.items():
        if not isinstance(value, int | float) or not (0 if scale != "difference" else -math.inf) < value < math.inf:
            raise DataError(f"positive_controls has {value!r} for {name!r}; give its true {scale.replace('-', ' ')}.")
    on_link = {name: value if scale == "difference" else math.log(value) for name, value in known.items()}
    truths = [math.nan, *(on_link.get(name, 0.0) for name in names[1:])]
    estimates, std_errors, units = fit_estimates(rows, contrast, scale)
    found = pd.DataFrame({"estimate": estimates, "std_error": std_errors, "truth": truths})
    return found.div(np.where(np.isnan(estimates), 1, units / units[0]), axis=0).assign(term=names)


def _result(
    found: pd.DataFrame, sample: SampleSummary, template: Effect, guards: Safeguards, alpha: float
) -> CalibrationResult:
    """`template` says what the effects are of."""
    usable, wanted = np.isfinite(found["estimate"] + found["std_error"]), found["truth"].isna()
    if not wanted.any():
        raise DataError("Every row has a truth. Leave it empty in the rows to be calibrated.")
    if (negatives := np.count_nonzero(usable & (found["truth"] == 0))) < FEWEST_CONTROLS:
        raise DataError(
            f"Calibration needs at least {FEWEST_CONTROLS} negative controls with finite estimates, and there are "
            f"{negatives}. In a table, their rows have a truth of 0, and ratios are given as logs."
        )
    if not (usable & wanted).any():
        raise NotIdentifiedError(
            f"There is no finite estimate to calibrate for {listing(list(found['term'][wanted]))}."
        )
    used = found.loc[usable, ["term", "estimate", "std_error", "truth"]].reset_index(drop=True)
    controls = Controls(*used.dropna(subset="truth").iloc[:, 1:].to_numpy(dtype=float).T)
    published, first = ErrorModel.plug_in(controls), used[used["truth"].isna()].iloc[0]
    answer = guards.apply(CalibrationFit(published, (first["estimate"], first["std_error"]), template.scale, alpha))
    fit, effects = answer.fit, []
    for row in found[wanted].to_dict("records"):
        effect, numbers = replace(template, term=row["term"], outcome=row["term"]), (row["estimate"], row["std_error"])
        if math.isfinite(sum(numbers)):
            crude = fit.on_scale(wald(np.array([row["estimate"]]), np.array([row["std_error"]]), alpha)[0])
            effects.append(replace(effect, inference=fit.calibrated(*numbers), crude=crude))
        else:
            effects.append(replace(effect, reason=NO_ESTIMATE))
    lost, positives = list(found["term"][~usable & ~wanted]), len(controls.truths) - negatives
    notes = [f"The controls are {negatives:,} negative and {positives:,} positive."]
    notes += [f"Controls left out for want of a finite estimate: {in_words(lost)}."] * bool(lost)
    intercept, *slope = published.biases[0].tolist()
    details = {"mean": intercept, "spread": float(published.spreads[0]), "slope": 1.0 + sum(slope)}
    return CalibrationResult(
        title="Empirical calibration",
        method="empirical-null",
        effects=tuple(effects),
        diagnostics=Diagnostics([_systematic_error(published, fit.model, alpha)]),
        assumptions=(
            "The controls' true effects are as stated, and they were analysed just as the outcome was.",
            "The outcome's bias is one more draw from the same normal law as the controls' biases, which are "
            "independent. A bias that the controls do not share is not removed.",
            *["The bias does not depend on the size of the effect; positive controls would show that."]
            * (not positives),
        ),
        sample=sample.noting(*notes),
        alpha=alpha,
        crude_label="Uncalibrated",
        record=answer.record,
        details=details | {"spread_slope": published.growth, "unused_controls": lost},
        estimates=used,
        model=fit.model,
    )


def _systematic_error(published: ErrorModel, model: ErrorModel, alpha: float) -> Diagnostic:
    controls, critical = model.controls, -special.ndtri(alpha / 2)
    estimates, errors = (each[controls.truths == 0] for each in (controls.estimates, controls.std_errors))
    statistic = float(np.sum((estimates / errors) ** 2))
    before, after = (
        np.sum(np.abs(each) > critical) for each in (estimates / errors, model.null_score(estimates, errors))
    )
    p_value = chi2_tail(statistic, len(errors))
    verdict = (
        f"Of {plural(len(errors), 'negative control')}, {before} show an effect before calibration, and {after} after. "
        f"Their biases have mean {number(published.biases[0, 0])} and standard deviation "
        f"{number(published.spreads[0])} ({p_equals(p_value)} for none at all)."
    )
    return Diagnostic("systematic_error", statistic, p_value, verdict)
