"""MkDocs hooks that let a page link to any file of the repository, as it can on GitHub.

A file outside docs/ that a page or the navigation names becomes a page under repository/: Markdown
as it is, and anything else as a listing. The home page stands in for the README.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
IN_NAVIGATION = ["CHANGELOG.md", "CONTRIBUTING.md", "examples/README.md"]
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"
# Code is matched too, so that what looks like a link inside it is left alone.
LINK = re.compile(
    r"```.*?```|`[^`]*`|\[(?P<text>[^][]*)\]\((?P<path>[\w./-]+)(?P<anchor>#[^)\s]*)?\)", re.DOTALL
)


def on_files(files, config):
    sources = [*DOCS.glob("*.md"), *(ROOT / name for name in IN_NAVIGATION)]
    for source in sources:  # which grows, as links are followed
        content = source.read_text("utf-8")
        if source.suffix == ".md":
            content, linked = relinked(source, content)
            sources += [each for each in dict.fromkeys(linked) if each not in sources]
        else:
            listing = f"````{source.suffix[1:]}\n{content}````\n"
            content = f"{UNSEARCHED}# {source.relative_to(ROOT)}\n\n{listing}"
        name = page_of(source).relative_to(DOCS).as_posix()
        if original := files.get_file_from_path(name):
            files.remove(original)
        files.append(File.generated(config, name, content=content))
    return files


def page_of(source):
    """Return where a file of the repository would be, if it were in docs/."""
    if source.is_relative_to(DOCS):
        return source
    if source == ROOT / "README.md":
        return DOCS / "index.md"
    page = DOCS / "repository" / source.relative_to(ROOT)
    return page if page.suffix == ".md" else page.with_name(f"{page.name}.md")


def relinked(source, markdown):
    """Return a page with its links as the site needs them, and the files that must become pages."""
    linked = []

    def replace(match):
        if not match["path"] or not (target := (source.parent / match["path"]).resolve()).exists():
            return match[0]  # MkDocs reports a broken link
        if target.is_dir():
            return match["text"]
        anchor = match["anchor"] or ""
        if target == ROOT / "README.md":
            anchor = ""
        elif not target.is_relative_to(DOCS):
            linked.append(target)
        path = Path(os.path.relpath(page_of(target), page_of(source).parent)).as_posix()
        return f"[{match['text']}]({path}{anchor})"

    return LINK.sub(replace, markdown), linked
