import os

import pytest

from validation.examples import PAGES, ROOT, code_blocks, data_files, run_page


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, reference_data, monkeypatch, tmp_path):
    if "import onnxruntime" in page.read_text(encoding="utf-8"):
        if not os.environ.get("PROXICAUSAL_ENCODER"):
            pytest.skip("it downloads an encoder, and embeds for 20 seconds; set PROXICAUSAL_ENCODER=1 to run it")
        for package in ("onnxruntime", "tokenizers", "huggingface_hub"):
            pytest.importorskip(package)
    for name in data_files(page):
        monkeypatch.setenv("PROXICAUSAL_DATA", str(reference_data(name)).removesuffix(name))
    monkeypatch.chdir(tmp_path)
    assert "pc" in run_page(page)


def test_every_page_is_in_the_manuals_contents():
    contents = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in PAGES if page.name != "README.md"]
    assert [page for page in pages if page not in contents] == []
