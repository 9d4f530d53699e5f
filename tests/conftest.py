import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("agg")
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference_data():
    """Finds a file of real data. These are not ours to ship; the manual says where they come from."""
    folder = os.environ.get("PROXICAUSAL_DATA")

    def find(name):
        if not folder or not Path(folder, name).exists():
            pytest.skip(f"{name} is not here; set PROXICAUSAL_DATA to the folder that holds it")
        return Path(folder, name)

    return find


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
