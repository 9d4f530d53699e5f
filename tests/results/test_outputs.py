import os
import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import proxicausal as pc
from proxicausal.cli import main
from proxicausal.datasets import graph_example, linear_proxies

SIMULATION = linear_proxies(200)
OPTIONS = ["--outcome", "y", "--treatment", "a", "--treatment-proxies", "z1", "--outcome-proxies", "w1"]
FIT = ["proximal", "study.csv", *OPTIONS]
posix = pytest.mark.skipif(os.name != "posix", reason="needs modes and symbolic links")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    SIMULATION.data.to_csv("study.csv", index=False)
    Path("folder").mkdir()


@pytest.fixture(scope="module")
def fit():
    return pc.proximal(SIMULATION.data, **SIMULATION.roles)


@pytest.fixture
def refused(capsys, tmp_path):
    """Checks that a command gives one line of error, and changes no file."""

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def check(words, message):
        before = files()
        assert main(words) == 2
        output = capsys.readouterr()
        assert (output.out, output.err.count("\n")) == ("", 1)
        assert message in output.err
        assert files() == before

    return check


@posix
@pytest.mark.parametrize("data", ["study.csv", "~/study.csv", "soft.csv"])
@pytest.mark.parametrize("target", ["study.csv", "~/study.csv", "folder/../study.csv", "soft.html", "hard.html"])
def test_no_name_of_the_data_takes_a_report(data, target):
    for name in ("soft.csv", "soft.html"):
        os.symlink("study.csv", name)
    os.link("study.csv", "hard.html")
    with pytest.raises(pc.DataError, match="overwrite the data"):
        pc.proximal(data, **SIMULATION.roles).report(target)


def test_results_made_from_fits_guard_their_files_from_another_working_folder(fit):
    from_file = pc.proximal("study.csv", **SIMULATION.roles)
    compared = pc.compare([fit, from_file])
    results = [compared, pc.compare([fit, compared]), pc.sensitivity(from_file), pc.sensitivity(fit, "study.csv")]
    os.chdir("folder")
    for result in results:
        with pytest.raises(pc.DataError, match="overwrite the data"):
            result.report("../study.csv")
        result.report("study.csv")


@pytest.mark.parametrize("command", [["proximal"], ["sensitivity"], ["compare", "--methods", "2sls,g-formula"]])
@pytest.mark.parametrize("option", ["--report", "--plot"])
def test_no_command_writes_over_its_data(refused, command, option):
    os.link("study.csv", "same.svg")
    refused([*command, "study.csv", *OPTIONS, option, "same.svg"], "overwrite the data")


def test_a_graphs_file_is_an_input(refused):
    example = graph_example()
    Path("graph.svg").write_text(pc.identify(**example.roles).to_dagitty())
    example.data.to_csv("cells.csv", index=False)
    refused(["identify", "graph.svg", "--plot", "graph.svg"], "overwrite the data")
    plan = pc.identify("graph.svg", data="cells.csv")
    for result in (plan, plan.result, plan.estimate("cells.csv"), pc.identify("graph.svg").estimate("cells.csv")):
        for target in ("graph.svg", "cells.csv"):
            with pytest.raises(pc.DataError, match="overwrite the data"):
                result.report(target)


@posix
@pytest.mark.parametrize("target", ["folder/0.parquet", "folder/new.html", "far/1.parquet", "far/new.html", "0.html"])
def test_a_data_folder_is_left_alone(refused, target):
    Path("far").mkdir()
    SIMULATION.data[:100].to_parquet("folder/0.parquet")
    SIMULATION.data[100:].to_parquet("far/1.parquet")
    os.symlink("../far", "folder/linked")
    os.link("folder/0.parquet", "0.html")
    refused(["proximal", "folder", *OPTIONS, "--report", target], "among the data")
    assert main(["proximal", "folder", *OPTIONS, "--report", "folder.html"]) == 0


def test_the_file_behind_a_table_in_memory_is_safe():
    fit = pc.proximal(pd.read_csv("study.csv"), **SIMULATION.roles)
    with pytest.raises(pc.DataError, match="not a web page"):
        fit.report("study.csv")
    Path("report.txt").touch()
    for _ in range(2):
        fit.report("report.txt")
    assert "Proximal g-formula" in Path("report.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--report", "out.svg", "--plot", "~/out.svg"], "would both go"),
        (["--report", "out.png", "--plot", "out"], "would both go"),
        (["--report", "folder"], "name a file"),
        (["--report", "new/"], "name a file"),
        (["--report", ""], "name a file"),
        (["--plot", "folder/"], "name a file"),
        (["--report", "out.html", "--plot", "nowhere/out.png"], "no folder"),
        (["--report", "out.html", "--plot", "out.docx"], "End its name in"),
    ],
)
def test_a_bad_path_is_refused_before_the_fit(refused, words, message):
    refused([*FIT, "--covariates", "absent", *words], message)


def test_a_report_does_not_replace_the_printed_result():
    with Path("out.html").open("w") as out:
        command = [sys.executable, "-m", "proxicausal", *FIT, "--report", "out.html"]
        ended = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True, check=False)
    assert "would both go" in ended.stderr


def test_a_plot_that_needs_latex_is_one_message_without_it(refused, monkeypatch):
    monkeypatch.setenv("PATH", "folder")
    Path("old.pgf").write_text("old")
    refused([*FIT, "--report", "out.html", "--plot", "old.pgf"], "latex")


@pytest.mark.parametrize(("option", "name"), [("--report", "old.html"), ("--plot", "old.png")])
def test_a_full_disk_leaves_the_old_file_whole(refused, monkeypatch, option, name):
    def full(_):
        raise OSError(28, "No space left on device")

    Path(name).write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    refused([*FIT, option, name], "No space left")


def test_an_interruption_leaves_the_old_file_whole(fit, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    Path("folder/old.html").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.report("folder/old.html")
    assert [(path.name, path.read_text()) for path in Path("folder").iterdir()] == [("old.html", "old")]


@posix
@pytest.mark.parametrize(("option", "name", "start"), [("--report", "a.html", b"<!DOC"), ("--plot", "a.PDF", b"%PDF")])
def test_writing_goes_through_a_link_and_keeps_the_mode(option, name, start):
    real = Path("folder", name)
    os.symlink(real, name)
    assert main([*FIT, option, name]) == 0
    assert real.stat().st_mode == Path("study.csv").stat().st_mode
    real.write_text("old")
    real.chmod(0o640)
    assert main([*FIT, option, name]) == 0
    assert Path(name).is_symlink()
    assert real.read_bytes().startswith(start)
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


@posix
def test_a_pipe_or_a_loop_of_links_is_not_replaced(refused):
    os.mkfifo("pipe.html")
    os.symlink("loop.html", "loop.html")
    for name in ("pipe.html", "loop.html"):
        refused([*FIT, "--report", name], "name a file")
