import inspect
import re
import shutil
from unittest.mock import patch

import pytest

import voxmill
from support import DEMO, ROOT
from voxmill._corpus.layouts import LAYOUTS
from voxmill._features import KINDS
from voxmill._recipes.toml import builtin_names

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("corpus", "LJSpeech-1.1"):
        shutil.copytree(DEMO, name)
    voxmill.prepare("corpus", "demo.store", "fastpitch")
    with patch.dict(LAYOUTS), patch.dict(KINDS):  # to which one page adds
        exec("\n".join(examples(page)), {})  # they have their own assertions


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
                known = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in known, f"{page.name} links to {target}#{anchor}"


def test_the_reference_has_every_public_name_and_argument():
    def written(name, member):
        if not inspect.isfunction(member):
            return f"`{name}`"
        parameters = inspect.signature(member).parameters.values()
        bare = [p.replace(annotation=p.empty, default=p.empty) for p in parameters]
        return f"`{name}{inspect.Signature([p for p in bare if p.name != 'self'])}`"

    wanted = [written("Loader", voxmill.Loader.__init__)]
    for name in set(voxmill.__all__) - {"__version__", "dsp"}:
        member = getattr(voxmill, name)
        own = vars(member).items() if inspect.isclass(member) else ()
        wanted += [written(name, member), *(written(n, m) for n, m in own if n[0] != "_")]
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [each for each in wanted if each not in page] == []


def test_every_setting_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    printed = "".join(voxmill.recipe(name).to_toml() for name in builtin_names())
    keys = re.findall(r"^(?:# )?(\w+) (?:=|is not set)", printed, re.M)
    assert {key for key in keys if f"{key}`" not in manual} <= {"name", "description"}
