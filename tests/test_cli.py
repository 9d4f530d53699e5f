import json
import subprocess
import sys

import numpy as np
import pytest

import proxicausal as pc
from proxicausal.cli import main
from proxicausal.cli.commands import COMMANDS
from proxicausal.cli.options import items
from proxicausal.datasets import linear_proxies

ROLES = ["--outcome", "y", "--treatment", "a", "--treatment-proxies", "z1", "--outcome-proxies", "w1"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "study.csv"
    linear_proxies(500).data.assign(a=lambda d: np.where(d.a, "drug", "placebo")).to_csv(path, index=False)
    return str(path)


def test_the_demo_holds_the_answer_of_the_trial(capsys):
    assert main(["demo", "--json"]) == 0
    effect = json.loads(capsys.readouterr().out)["effects"][0]
    assert effect["crude_high"] < effect["conf_low"] < 1794 < effect["conf_high"]
    assert main(["demo"]) == 0
    assert "$1,794" in capsys.readouterr().out


def test_options_are_the_functions_keywords(study, capsys, tmp_path):
    options = ["--covariates", "bs(x1, df=4),x2", "--contrast", "drug,placebo", "--alpha", "0.1", "--estimand", "att"]
    files = ["--plot", str(tmp_path / "plot.png"), "--report", str(tmp_path / "report.html")]
    assert main(["proximal", study, *ROLES, *options, *files, "--json"]) == 0
    roles = linear_proxies(10).roles | {"covariates": ["bs(x1, df=4)", "x2"]}
    expected = pc.proximal(study, **roles, contrast=("drug", "placebo"), alpha=0.1, estimand="att")
    assert capsys.readouterr().out == expected.to_json() + "\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plot.png", "report.html"]


def test_compare_and_sensitivity_fit_first(study, capsys):
    assert main(["compare", study, *ROLES, "--methods", "g-formula,2sls", "--json"]) == 0
    assert [row["model"] for row in json.loads(capsys.readouterr().out)["effects"]] == ["g-formula", "2sls"]
    assert main(["sensitivity", study, *ROLES]) == 0
    assert "z1 affected y" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--covariates", "x11"], "Did you mean 'x1'"),
        (["--alpha", "high"], "invalid float"),
        (["--alpha", "95"], "alpha is 95"),
        (["--method", "ols"], "invalid choice"),
        (["--set", "landmarks=5"], "no setting 'landmarks'"),
        (["--contrast", "drug"], "two treatment values"),
        (["--contrast", "drug,pill"], "no value 'pill'"),
        (["--plot", "plot.docx"], "Cannot save the plot"),
    ],
)
def test_an_error_is_one_line_and_status_two(study, capsys, words, message):
    assert main(["proximal", study, *ROLES, *words]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert message in output.err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "--json" in capsys.readouterr().out


def test_the_list_of_commands_imports_nothing_heavy():
    code = "import sys; from proxicausal.cli import main; main([]); sys.exit('numpy' in sys.modules)"
    assert "proximal" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def test_commas_inside_brackets_or_escaped_do_not_split():
    assert items(r"age, bs(np.log(x), df=4),weight\, kg,(odd") == ["age", "bs(np.log(x), df=4)", "weight, kg", "(odd"]
