"""Links lead somewhere, generated pages are current, and quoted messages are the product's."""

import ast
import re
from urllib.parse import unquote, urlsplit

import pytest

from devtools import manual, module_reference
from devtools.machine import CHECKOUT

# Each of these has a test that takes every block in it. A block that is only to be read is `text`.
CHECKED = {"console", "haproxy", "sh", "sql", "yaml"}
CHECKED_ON_ONE_PAGE = {("own-playbooks.md", "ini")}


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_relative_links_and_anchors_resolve(page):
    for link in map(urlsplit, manual.links(page)):
        if not link.scheme:
            target = (page.parent / unquote(link.path)).resolve() if link.path else page
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in manual.anchors(target), link.geturl()


def test_no_example_goes_unchecked():
    unchecked = [
        f"{each} ({each.language})"
        for each in manual.examples()
        if each.language not in {*CHECKED, "text"}
        and (each.page.name, each.language) not in CHECKED_ON_ONE_PAGE
    ]
    assert not unchecked


def test_the_module_reference_is_current():
    assert module_reference.PAGE.read_text() == module_reference.render(), (
        "Run: python -m devtools.module_reference"
    )


def test_every_role_has_the_readme_that_galaxy_requires():
    assert [role.name for role in CHECKOUT.glob("roles/*") if not (role / "README.md").exists()] == []


def test_troubleshooting_quotes_real_messages():
    sources = [
        *CHECKOUT.glob("plugins/modules/*.py"),
        *CHECKOUT.glob("plugins/[!m]*/*.py"),
        *CHECKOUT.glob("plugins/module_utils/*.py"),
    ]
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_text())))
    texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    texts += [
        path.read_text() for place in ("roles/*/tasks/*", "playbooks/*.yml") for path in CHECKOUT.glob(place)
    ]
    quoted = re.findall(r'^\| "(.+?)" \|', (CHECKOUT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert quoted
    parts = {part.strip() for message in quoted for part in message.split("…")}
    assert [part for part in parts if not any(part in text for text in texts)] == []
