import re

import pytest

from tests.docs.pages import FENCE, PAGES, ROOT, title


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return {((page.parent / target).resolve() if target else page, anchor) for target, anchor in found}


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_each_link_leads_to_a_file_and_a_heading(page):
    assert [target for target, _ in links(page) if not target.exists()] == []
    known = {target: anchors(target) for target in {target for target, anchor in links(page) if anchor}}
    assert [(target.name, anchor) for target, anchor in links(page) if anchor and anchor not in known[target]] == []


def test_the_readme_leads_to_every_page():
    assert {page for page in PAGES if page.parent != ROOT} <= {target for target, _ in links(ROOT / "README.md")}
