"""The manual agrees with the product."""

import re
import shlex

import pytest

from dynapower.policy import schema
from dynapower.policy.asks import KEYS
from tests.support.manual import blocks, page
from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_policy_explain_prints_what_the_reference_shows(site):
    site.config.write_text(next(t for t in blocks("policies.md", "yaml") if "permissions" in t))
    command, *shown = blocks("policies.md", "console")[0].splitlines()
    done = site.run(*shlex.split(command)[1:], "--config", site.config)
    assert (done.stdout.splitlines(), done.stderr) == (shown, "")


def test_every_key_and_option_is_in_the_reference():
    reference = page("policies.md") + page("security.md")
    sections = (each for each in vars(schema).values() if hasattr(each, "model_fields"))
    keys = {field.alias or key for s in sections for key, field in s.model_fields.items()}
    assert [key for key in keys if not re.search(rf"[`\n. ]{key}[`:\n]", reference)] == []
    assert [key for key in KEYS if f"`--{key.replace('_', '-')}`" not in page("scripts.md")] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    broken = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        if not linked.exists():
            broken.append(target)
        elif anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            if anchor not in (re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings):
                broken.append(f"{target}#{anchor}")
    assert broken == []
