"""Randomised trials, confounded by a baseline column that is then hidden.

Only rows are dropped: no treatment, outcome or proxy is simulated. The outcome proxy is the outcome's own baseline
where the trial has one, and the treatment proxy is another sign of what the hidden column measures.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special, stats

from ..placebos import ASSIGNMENT, from_r
from .analysis import Analysis, Case, unhidden

DRAWS = 20


def confounded(treated, hidden, rng):
    """Which rows to keep, so that the log odds of treatment are `ASSIGNMENT` times the hidden column's normal score.

    A row stays with probability proportional to P*(A | hidden) / P(A). That leaves the distribution of the baseline,
    and so the average effect, as in the trial.
    """
    wanted = special.expit(ASSIGNMENT * special.ndtri(stats.rankdata(hidden) / (len(hidden) + 1)))
    share = treated.mean()
    ratio = np.where(treated, wanted / share, (1 - wanted) / (1 - share))
    return rng.random(len(hidden)) < ratio * min(share, 1 - share)


def draws(load, seed):
    """The truth is the whole trial's answer, adjusted for all its baseline columns."""
    table, hidden, outcome, treatment_proxy, outcome_proxy, covariates = load()
    table = table[["treated", hidden, outcome, treatment_proxy, outcome_proxy, *covariates]].dropna()
    trial = Analysis(table, np.nan, outcome, "treated", covariates, [treatment_proxy], [outcome_proxy], hidden=hidden)
    truth = unhidden(trial).estimate
    rng = np.random.default_rng(seed)
    for _ in range(DRAWS):
        kept = table[confounded(table.treated.to_numpy(bool), table[hidden], rng)]
        yield replace(trial, table=kept, truth=truth)


def gums():
    women = from_r("medicaldata", "opt").rename(columns=lambda name: name.replace(".", "_"))
    table = women.assign(treated=1 * (women.Group == "T"))
    return table, "BL__BOP", "V5_PD_avg", "BL_GE", "BL_PD_avg", ["Age", "Clinic"]


def job_seekers():
    people = from_r("mediation", "jobs")
    brackets = ["lt15k", "15t24k", "25t39k", "40t49k", "50k+"]
    table = people.assign(treated=people.treat, income=people.income.map(brackets.index))
    return table, "econ_hard", "depress2", "income", "depress1", ["age", "sex"]


def detoxification():
    visits = from_r("mosaicData", "HELPfull").set_index("ID")
    first, later = (visits[month == visits.TIME] for month in (0, 6))
    table = first[["MH", "VT", "CES_D", "AGE"]].assign(
        treated=1 * (first.GROUP.max() == first.GROUP), later=later.CES_D
    )
    return table, "MH", "later", "VT", "CES_D", ["AGE"]


def liver():
    visits = from_r("survival", "pbcseq").assign(bilirubin=lambda each: np.log(each.bili))
    first = visits[visits.day == 0].set_index("id")
    later = visits[visits.day.between(270, 550)].groupby("id").bilirubin.first()
    return first.assign(treated=first.trt, later=later), "ast", "later", "stage", "bilirubin", ["age"]


def insurance():
    adults = from_r("sampleSelection", "RandHIE").query("year == 1 and child == 0")
    table = adults.assign(treated=1 * ((adults.coins == 0) & (adults.idp == 0)), site=adults.site.astype(str))
    return table, "ghindx", "mdvis", "mhi", "disea", ["xage", "female", "site"]


def aides():
    """Pupils of regular classes were randomised again after kindergarten, to a class with or without an aide."""
    pupils = from_r("AER", "STAR").dropna(subset=["stark", "star1", "lunchk"])
    pupils = pupils.query("stark != 'small' and star1 != 'small'")
    table = pupils.assign(treated=1 * (pupils.star1 == "regular+aide"), free_lunch=1 * (pupils.lunchk == "free"))
    return table, "readk", "math1", "free_lunch", "mathk", ["gender", "schoolk"]


CASES = [
    Case("Gum treatment (OPT)", partial(draws, gums), digits=3),
    Case("Job-search workshop (JOBS II)", partial(draws, job_seekers), digits=3),
    Case("Care after detoxification (HELP)", partial(draws, detoxification), digits=2),
    Case("Penicillamine (Mayo PBC)", partial(draws, liver), digits=3),
    # Both proxies come from one questionnaire, and mental health brings visits of its own.
    Case("Free care (RAND)", partial(draws, insurance), defensible=False, digits=2),
    # Poverty lowers later scores whatever the earlier ones were.
    Case("Teachers' aides (STAR)", partial(draws, aides), defensible=False, digits=2),
]
