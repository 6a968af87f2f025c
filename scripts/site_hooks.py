"""MkDocs hooks that bring the top folder's pages and the examples into the site.

The Markdown links to them as they lie in the repository, so that it reads well there too.
"""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}


def on_files(files: Any, config: Any) -> None:
    for source, name in PAGES.items():
        files.append(File.generated(config, name, content=(ROOT / source).read_text("utf-8")))
    for script in (ROOT / "examples").glob("*.py"):
        text = f"# {script.name}\n\n```python\n{script.read_text('utf-8')}```\n"
        files.append(File.generated(config, f"examples/{script.stem}.md", content=text))


def on_page_markdown(markdown: str, **_: Any) -> str:
    def inside(link: re.Match[str]) -> str:
        target = re.sub(r"^(\.\./|docs/)", "", link[1])
        return "](" + PAGES.get(target, re.sub(r"\.py$", ".md", target))

    return re.sub(r"\]\(([^)#]+)", inside, markdown)
