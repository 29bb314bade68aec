import dataclasses
import doctest
import html
import inspect
import itertools
import json
import pkgutil
import re
import shutil
from unittest.mock import patch

import msgspec
import pytest

import voxmill
from support import DEMO, ROOT, python
from voxmill._cli.commands import COMMANDS
from voxmill._corpus.layouts import LAYOUTS
from voxmill._features import KINDS
from voxmill._recipes.recipe import settings_of
from voxmill._recipes.schema import _TABLES
from voxmill._text import FRONT_ENDS

PAGES = [
    page for folder in ("", "docs", "examples") for page in sorted((ROOT / folder).glob("*.md"))
]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("corpus", "LJSpeech-1.1"):
        shutil.copytree(DEMO, name)
    voxmill.prepare("corpus", "demo.store", "fastpitch")
    front_ends = FRONT_ENDS[:]
    try:
        with patch.dict(LAYOUTS), patch.dict(KINDS):  # one page adds to all three tables
            exec("\n".join(examples(page)), {})  # they have their own assertions
    finally:
        FRONT_ENDS[:] = front_ends


def test_the_architecture_pages_batch_option_works_once_it_is_listed(corpus, tmp_path, monkeypatch):
    exec(examples(ROOT / "docs/architecture.md")[-1], defined := {})
    store = voxmill.prepare(corpus, tmp_path / "s", "asr")

    def loader(probability):
        option = defined["DropFrames"](probability, settings_of(store.recipe))
        monkeypatch.setattr("voxmill._loading.loader.MaxSentLen", lambda *_: option)
        return voxmill.Loader(store, 1, shuffle=False)

    def dropped(batches):
        return [not batch["mel"].any() for batch in batches]

    whole, stopped, resumed = dropped(loader(0.5)), loader(0.5), loader(0.5)
    assert 0 < sum(whole) < len(whole)
    first = dropped(itertools.islice(stopped, 2))
    resumed.load_state_dict(state := json.loads(json.dumps(stopped.state_dict())))
    assert first + dropped(resumed) == whole
    with pytest.raises(voxmill.UsageError, match=r"drop_frames was 0\.5 and is now None"):
        loader(0).load_state_dict(state)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
                known = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in known, f"{page.name} links to {target}#{anchor}"


def public_objects():
    """Return the public functions and classes, and the classes of the functions' results."""
    named = [*(getattr(voxmill, name) for name in voxmill.__all__), voxmill.dsp.pyin]
    functions = [each for each in named if inspect.isfunction(each)]
    results = [inspect.signature(each).return_annotation for each in functions]
    classes = [each for each in named + results if inspect.isclass(each)]
    own = [each for each in dict.fromkeys(classes) if each.__module__.startswith("voxmill")]
    return functions + own


def with_members(objects):
    for each in objects:
        yield each
        if inspect.isclass(each):
            members = [member for name, member in vars(each).items() if name[0] != "_"]
            yield from (getattr(m, "fget", getattr(m, "func", m)) for m in members)


def test_every_public_name_argument_and_attribute_is_described():
    for each in with_members(public_objects()):
        assert each.__doc__, each.__qualname__
        described = re.findall(r"^    \**(\w+): ", inspect.getdoc(each), re.M)
        if inspect.isfunction(each) or each is voxmill.Loader or dataclasses.is_dataclass(each):
            taken = [name for name in inspect.signature(each).parameters if name != "self"]
            assert [name for name in described if not name.endswith("Error")] == taken, each


def test_the_docstrings_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("corpus", "LJSpeech-1.1"):
        shutil.copytree(DEMO, name)
    voxmill.prepare("corpus", "demo.store", "fastpitch")
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for each in public_objects():
        runner.run(parser.get_doctest(each.__doc__, {"voxmill": voxmill}, each.__name__, None, 0))
    failed, attempted = runner.summarize()
    assert (failed, attempted > 10) == (0, True)


def test_the_reference_has_an_entry_for_every_public_name_and_result():
    entries = re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert set(public_objects()) - set(map(pkgutil.resolve_name, entries)) == set()


def test_every_command_is_listed():
    page = (ROOT / "docs/commands.md").read_text("utf-8")
    assert [name for name in COMMANDS if f"\n| `{name} " not in page] == []


@pytest.mark.heavy
def test_the_site_builds_with_its_reference_and_its_search_index(tmp_path):
    python("-m", "mkdocs", "build", "--site-dir", tmp_path, cwd=ROOT)  # a broken link fails it
    index = json.loads((tmp_path / "search/search_index.json").read_text("utf-8"))["docs"]
    found = {entry["location"]: html.unescape(entry["text"]) for entry in index}
    for name, each in [("prepare", voxmill.prepare), ("Store.select", voxmill.Store.select)]:
        assert each.__doc__.splitlines()[0] in found[f"api.html#voxmill.{name}"]
    assert "repository/CHANGELOG.html" in found
    assert "Loader" in (tmp_path / "repository/examples/train_ctc.py.html").read_text("utf-8")
    for page in tmp_path.rglob("*.html"):
        loaded = r'<(?:link|script|img|iframe)\b[^>]*(?:href|src)="(?:https?:)?//'
        assert not re.search(loaded, page.read_text("utf-8")), f"{page.name} needs another host"


def table_rows(pages):
    """Yield the heading above each row of each table, and the row's cells."""
    for page in pages:
        heading = ""
        for line in page.splitlines():
            if line.startswith("#"):
                heading = line
            elif line.startswith("|"):
                yield heading, line.strip("|").split(" | ")


def in_code(text):
    return set(re.findall(r"`([\w.]+)[`=]", text))


def keys_of(table):
    return {field.name for field in msgspec.structs.fields(table)}


def undocumented_settings(pages):
    """A setting needs a row of a table: one that starts with its key, or is about its kind."""
    rows = list(table_rows(pages))
    defined = set().union(*(in_code(cells[0]) for _, cells in rows))
    tables = [*_TABLES.items(), *(("text", each) for each in FRONT_ENDS)]
    missing = {f"{name}.{key}" for name, table in tables for key in keys_of(table)} - defined
    shared = {key for heading, cells in rows if "Shared by" in heading for key in in_code(cells[0])}
    for kind, feature in KINDS.items():
        own = [cells for heading, cells in rows if kind in in_code(heading) | in_code(cells[0])]
        described = in_code(" ".join(itertools.chain(*own))) | shared
        missing |= {f"{kind}: {key}" for key in keys_of(feature) - described}
    return missing


def test_every_setting_is_documented():
    assert undocumented_settings(page.read_text("utf-8") for page in PAGES) == set()


@pytest.mark.parametrize(
    ("row", "lost"),
    [("| `audio.gain` |", "audio.gain"), ("| `gain`, `remove_dc` |", "spectrogram: gain")],
)
def test_a_setting_that_is_only_mentioned_is_not_documented(row, lost):
    """Both are called `gain`, as is a setting of the feature `audio`."""
    manual = [page.read_text("utf-8").replace(row, f"See {row}") for page in PAGES]
    assert lost in undocumented_settings(manual)


def test_the_architecture_page_names_only_what_exists():
    files = list((ROOT / "src/voxmill").rglob("*.py"))
    known = set(re.findall(r"\w+", "".join(file.read_text("utf-8") for file in files)))
    known |= {part for file in files for part in (*file.parts, file.stem)} | {"builtin"}
    prose = re.sub(r"```.*?```", "", (ROOT / "docs/architecture.md").read_text("utf-8"), flags=re.S)
    named = {part for name in re.findall(r"`([\w/.]+)`", prose) for part in name.split("/")}
    names = {n for part in named for n in ([part] if part.endswith(".py") else part.split("."))}
    assert names - {""} <= known
