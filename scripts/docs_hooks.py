"""MkDocs hooks: the menu from the README's table, and pages for the code that lessons link to."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
SOURCE_LINK = re.compile(r"\]\(((?:\.\./)*)\.\./(src/\S+?\.py)\)")


def on_config(config: MkDocsConfig) -> None:
    table = (ROOT / "README.md").read_text("utf-8").partition("\n## Manual\n")[2]
    config.nav = [{"Start": "index.md"}]
    for section, cell in re.findall(r"^\| (.+?) \| (.*\]\(docs/.*)", table, re.MULTILINE):
        pages = re.findall(r"\]\(docs/(.+?)\)", cell)
        config.nav.append({section: [path for page in pages for path in with_chapters(page)]})


def with_chapters(page: str) -> list[str]:
    """NAME.md or NAME/index.md, and then the other pages in the folder NAME."""
    folder = DOCS / page.removesuffix("/index.md").removesuffix(".md")
    chapters = [path.relative_to(DOCS).as_posix() for path in sorted(folder.glob("*.md"))]
    return [*dict.fromkeys([page, *chapters])]


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = files.documentation_pages()
    linked = {path for page in pages for _, path in SOURCE_LINK.findall(page.content_string)}
    for path in sorted(linked):
        if (ROOT / path).is_file():  # MkDocs reports a link to any other
            code = (ROOT / path).read_text("utf-8")
            text = f"---\nsearch:\n  exclude: true\n---\n# `{path}`\n\n````python\n{code}````\n"
            files.append(File.generated(config, f"{path}.md", content=text))


def on_page_markdown(markdown: str, **_: object) -> str:
    return SOURCE_LINK.sub(r"](\1\2.md)", markdown)
