"""Simulated designs, each with its true answer, and two real tables."""

from .attrition import cohort_visits, missing_outcomes
from .dependent import proxy_series, proxy_survey
from .discrete import categorical_proxies, continuous_proxies, misclassified_confounder
from .epidemiology import control_estimates, control_outcomes, mediated_effect, vaccine_study
from .graphs import graph_example, random_graph
from .incomplete import incomplete_proxies
from .instruments import instrumented_demand, instrumented_dose
from .kernel import curved_arms, curved_dose, demand_proxies, mastouri_proxies, wu_proxies
from .learned import curved_covariates, varying_effect
from .linear import linear_proxies
from .many_proxies import faint_proxies, image_proxies, many_codes, two_notes
from .panels import lagged_proxies, panel_proxies, worker_panel
from .parallel import categorical_outcomes, many_outcomes, skewed_outcomes
from .parametric import binary_proxies, count_proxies, longitudinal_proxies, survival_proxies, two_bridges
from .pool import candidate_pool
from .real import lalonde, wage2
from .selection import linked_treatments, many_treatments, six_treatments
from .simulation import Simulation
from .survival import cohort_proxies

__all__ = [
    "Simulation",
    "binary_proxies",
    "candidate_pool",
    "categorical_outcomes",
    "categorical_proxies",
    "cohort_proxies",
    "cohort_visits",
    "continuous_proxies",
    "control_estimates",
    "control_outcomes",
    "count_proxies",
    "curved_arms",
    "curved_covariates",
    "curved_dose",
    "demand_proxies",
    "faint_proxies",
    "graph_example",
    "image_proxies",
    "incomplete_proxies",
    "instrumented_demand",
    "instrumented_dose",
    "lagged_proxies",
    "lalonde",
    "linear_proxies",
    "linked_treatments",
    "longitudinal_proxies",
    "many_codes",
    "many_outcomes",
    "many_treatments",
    "mastouri_proxies",
    "mediated_effect",
    "misclassified_confounder",
    "missing_outcomes",
    "panel_proxies",
    "proxy_series",
    "proxy_survey",
    "random_graph",
    "six_treatments",
    "skewed_outcomes",
    "survival_proxies",
    "two_bridges",
    "two_notes",
    "vaccine_study",
    "varying_effect",
    "wage2",
    "worker_panel",
    "wu_proxies",
]
