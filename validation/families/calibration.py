import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import proxicausal as pc
from proxicausal.datasets import Simulation, control_estimates, control_outcomes

from ..design import Ablation, Design
from ..pages import Figure

TITLE = "Empirical calibration"
COLUMNS = {"estimate": "logRr", "std_error": "seLogRr", "truth": "trueLogRr"}


def precise_outcome(seed, n):
    """As in a large database: the outcome is common, and the controls are rare."""
    simulation, rng = control_estimates(n, seed=seed), np.random.default_rng([seed, 1])
    simulation.data.loc[0, ["estimate", "std_error"]] = 0.5 + rng.normal(0.2, np.hypot(0.2, 0.02)), 0.02
    return simulation


def growing_error(seed, n=30, effect=1.0):
    """Independent positive controls, with estimates that are shrunk and a spread that grows with the effect."""
    rng = np.random.default_rng(seed)
    truth = np.r_[effect, np.repeat(np.log([1, 1.5, 2, 4]), n)]
    std_error = rng.uniform(0.05, 0.3, len(truth))
    estimate = rng.normal(0.1 + 0.8 * truth, np.hypot(0.1 + 0.15 * truth, std_error))
    data = pd.DataFrame({"estimate": estimate, "std_error": std_error, "truth": np.r_[np.nan, truth[1:]]})
    return Simulation(data, {name: name for name in data}, effect)


def vignette_gaps(folder):
    """From the figures that the vignettes of OHDSI's EmpiricalCalibration print."""
    series = pd.read_csv(folder / "ohdsi_sccs.csv").assign(trueLogRr=lambda d: d.groundTruth.mask(d.groundTruth > 0))
    null = pc.calibrate(series, **COLUMNS, safeguards="none")
    effect = pc.calibrate(folder / "ohdsi_southworthReplication.csv", **COLUMNS, safeguards="none").tidy().iloc[0]
    found = (
        null.details["mean"],
        null.details["spread"],
        null.tidy().p_value[0],
        *effect[["estimate", "conf_low", "conf_high"]],
    )
    return np.abs(np.subtract(found, [0.7922, 0.2834, 0.8389142, -0.3117702, -0.733957, 0.1067054]))


def figures(first_seed):
    folder = Path(os.environ.get("PROXICAUSAL_DATA", "")) / "calibration"
    if folder.is_dir():
        gap = vignette_gaps(folder).max()
        yield Figure("The plug-in beside six figures of OHDSI's vignettes", f"{gap:.1g} at most", "0.0002", gap < 2e-4)


design = partial(Design, "calibrate", function="calibrate", runs=400)
DESIGNS = [
    *design("negative controls", control_estimates).at_sizes(dict.fromkeys((5, 10, 20, 50), 1000)),
    design("a precise outcome", partial(precise_outcome, n=10)),
    design("no systematic error", partial(control_estimates, 10, bias=0, spread=0)),
    design("positive controls made from the negative ones", partial(control_estimates, 10, positive=True), runs=200),
    design("an error that grows with the effect", growing_error, runs=200),
    design("from rows, 20 controls, risk ratios", control_outcomes, runs=200),
    design("from rows, 20 controls, differences", partial(control_outcomes, 2000, binary=False), runs=200),
]
ABLATIONS = [Ablation("few-controls", design("5 negative controls", partial(control_estimates, 5), runs=300))]
