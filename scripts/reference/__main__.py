import sys
from pathlib import Path

from scripts.reference import command_line, limits, python, wire

DOCS = Path(__file__).parents[2] / "docs"

pages = {
    DOCS / "reference/python.md": python.page(),
    DOCS / "reference/command-line.md": command_line.page(),
    DOCS / "reference/wire.md": wire.page(),
    DOCS / "limits.md": limits.page((DOCS / "limits.md").read_text("utf-8")),
}
stale = [path for path, text in pages.items() if not path.exists() or path.read_text("utf-8") != text]
if stale and "--check" in sys.argv:
    sys.exit(f"{', '.join(str(path.relative_to(DOCS.parent)) for path in stale)}: stale, so run make docs")
for path in stale:
    path.write_text(pages[path], "utf-8")
