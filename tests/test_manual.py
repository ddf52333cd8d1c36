"""Every Python block of the manual runs, and every link in it leads somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def script_of(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


def slow_unless_readme(page):
    return pytest.param(page, id=page.name, marks=[] if page == PAGES[0] else [pytest.mark.slow])


@pytest.mark.parametrize("page", [slow_unless_readme(page) for page in PAGES if script_of(page)])
def test_the_blocks_of_a_page_run_as_one_script(page, tmp_path, launch):
    script = tmp_path / "page.py"
    script.write_text(script_of(page))

    done = launch(None, "-W", "error::UserWarning", script, cwd=tmp_path, seconds=300, check=False)

    assert done.returncode == 0, done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_worked_example_shows_what_it_prints(tmp_path, launch):
    page = (ROOT / "docs" / "architecture.md").read_text().partition("## One function")[2]
    blocks = re.findall(r"^```\w+\n(.*?)^```", page.partition("\n## ")[0], re.DOTALL | re.MULTILINE)
    (script := tmp_path / "model.py").write_text(blocks[0])

    printed = re.sub(r"  # model.py:\d+", "", launch(None, script).stdout)

    assert len(blocks) == 6 and [block for block in blocks[1:] if block not in printed] == []
