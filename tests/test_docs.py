import re
import shutil

import pytest

import voxmill
from support import DEMO, ROOT
from voxmill._recipes.files import builtin_names

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("corpus", "LJSpeech-1.1"):
        shutil.copytree(DEMO, name)
    voxmill.prepare("corpus", "demo.store", "fastpitch")
    exec("\n".join(examples(page)), {})  # which have their own assertions


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w/.]+)[#)]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_setting_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    printed = "".join(voxmill.recipe(name).to_toml() for name in builtin_names())
    keys = re.findall(r"^(?:# )?(\w+) (?:=|is not set)", printed, re.M)
    assert {key for key in keys if f"{key}`" not in manual} <= {"name", "description"}
