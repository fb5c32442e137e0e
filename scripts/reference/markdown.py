"""The Markdown that the references share."""

import re
from collections.abc import Iterable, Sequence


def document(title: str, source: str, blocks: Iterable[str]) -> str:
    head = [f"# {title}", f"<!-- `make docs` writes this page from {source}. -->"]
    return "\n\n".join(filter(None, [*head, *blocks])) + "\n"


def prose(text: str) -> str:
    """A docstring or comment, in which only backticks and indented blocks are markup."""
    text = re.sub(r"^  (?=\S)", "    ", text.strip(), flags=re.M)
    text = re.sub(r":\n(?=    )", ":\n\n", text)
    return re.sub(r"(^    .*|`[^`]*`)|([*<])", lambda found: found[1] or "\\" + found[2], text, flags=re.M)


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Leaves out a column that is empty throughout, and is itself empty with no rows."""
    if not (rows := list(rows)):
        return ""
    columns = [column for column in zip(head, ["---"] * len(head), *rows, strict=True) if any(column[2:])]
    lines = zip(*columns, strict=True)
    texts = (" | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) for row in lines)
    return "\n".join(f"| {text} |" for text in texts)


def link(text: str, heading: str) -> str:
    """A link within the page, by GitHub's rule for anchors."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{text}](#{anchor})"
