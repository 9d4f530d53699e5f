import html
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import proxicausal as pc
from proxicausal.datasets import linear_proxies
from proxicausal.results import Call

MARKUP = "<img src=x onerror=\"document.title='ran'\"> $\\frac{ [b]50%_&\x1b[31m"


@pytest.fixture(scope="module")
def fit():
    simulation = linear_proxies(500)
    data = simulation.data.rename(columns={"y": MARKUP}).assign(group=np.resize(["</td>$a", "b$"], 500))
    data.loc[0, "w1"] = np.nan
    return pc.proximal(data, **simulation.roles | {"outcome": MARKUP}, by="group")


@pytest.fixture(scope="module")
def page(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    fit.report(path)
    return path


def test_the_report_holds_the_whole_analysis_and_nothing_from_outside(fit, page):
    source = page.read_text(encoding="utf-8")
    text = html.unescape(source)
    for sentence in (fit.headline(), *fit.assumptions, *(each.verdict for each in fit.diagnostics), fit.call.code()):
        assert sentence in text
    assert "1 dropped for missing cells (w1 1)" in text
    assert f"numpy {np.__version__}" in text
    assert {address[:5] for address in re.findall(r'(?:src|href)="([^"]*)', source)} == {"data:"}


def test_users_text_stays_text(fit, page):
    assert "<img src=x" not in page.read_text(encoding="utf-8") + fit._repr_html_()
    assert "\x1b" not in fit.summary() + repr(fit)
    fit.plot().figure.canvas.draw()


def test_the_call_in_the_report_repeats_the_fit():
    simulation = linear_proxies(500)
    first = pc.proximal(
        simulation.data, **simulation.roles, method=pc.bridges.TwoStageLeastSquares(), alpha=np.float64(0.1)
    )
    names = {"pc": pc, "data": simulation.data}
    exec(first.call.code(), names)
    assert names["fit"].to_json() == first.to_json()


@pytest.mark.parametrize("study", ["bridges", "parallel", "instruments", "selection"])
def test_every_methods_settings_are_written_as_users_find_them(study):
    methods = getattr(pc, study).METHODS
    for settings in map(methods.choose, methods.addresses):
        names = {"pc": pc, "data": None}
        code = Call("proximal", {"method": settings}).code().replace("pc.proximal(", "(lambda data, method: method)(")
        exec(code, names)
        assert names["fit"] == settings


def test_the_code_in_a_comparisons_report_repeats_it(tmp_path):
    simulation = linear_proxies(300)
    compared = pc.compare([pc.proximal(simulation.data, **simulation.roles, method=m) for m in ("g-formula", "2sls")])
    compared.report(tmp_path / "both.html")
    code = re.search("<pre>(.*)</pre>", (tmp_path / "both.html").read_text(encoding="utf-8"), re.DOTALL)[1]
    names = {"data": simulation.data}
    exec(html.unescape(code), names)
    assert pc.compare(names["fits"]).to_json() == compared.to_json()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_draws_the_report_without_sideways_scrolling(page, tmp_path):
    probe = tmp_path / "probe.html"
    frames = "".join(f'<iframe src="{page.as_uri()}" width="{width}"></iframe>' for width in (360, 1200))
    probe.write_text(
        frames + "<script>onload = () => { document.title = [0, 1].map(i => { const page = frames[i].document;"
        " return [page.documentElement.scrollWidth <= frames[i].innerWidth, page.images.length,"
        " page.images[0].naturalWidth > 0, page.title.includes('onerror')] }) }</script>"
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", probe.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>true,2,true,true,true,2,true,true</title>" in shown
