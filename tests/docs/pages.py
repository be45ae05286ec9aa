"""The manual's pages, and the blocks of code in them."""

import re

from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(language, name=None):
    """Those of the page with this name, or of all."""
    pages = [ROOT / f"docs/{name}.md"] if name else PAGES
    found = (re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text()) for page in pages)
    return [text for fenced in found for kind, text in fenced if kind == language]
