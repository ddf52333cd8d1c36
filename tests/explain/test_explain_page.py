"""The HTML page."""

import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

import dy2st
import dy2st.distributed as dist
from dy2st_core.runtime import mpi

MARKUP = "</script><img src=x onerror=document.title=1>"


def step(x, weights):
    y = x @ weights[MARKUP]  # </script><img src=x onerror=document.title=1>
    if y.sum() > 0:
        y = dy2st.tanh(y)
    y.mean().backward()


BRANCH_LINE = step.__code__.co_firstlineno + 2


@pytest.fixture(scope="module")
def report():
    with mpi.planning(0, 2):
        mesh = dist.ProcessMesh([0, 1], dim_names=['"><img>'])
        x = dist.shard_tensor(dy2st.ones([4, 8]), mesh, [dist.Shard(0)])
        w = dist.shard_tensor(dy2st.ones([8, 8]), mesh, [dist.Replicate()], stop_gradient=False)
        return dy2st.to_static(step).explain(x, {MARKUP: w})


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_page_loads_nothing_and_users_text_stays_text(report):
    page = Parsed(report.to_html())

    assert page.tags.count("script") == 1 and "img" not in page.tags
    assert not page.attributes & {"src", "href", "onerror"}
    assert f"# {MARKUP}" in page.text and f"weights['{MARKUP}']" in page.text


def test_a_notebook_gets_the_page_in_a_frame(report):
    assert Parsed(report._repr_html_()).tags == ["iframe"]
    assert html.escape(report.to_html()) in report._repr_html_()


# The page's own policy admits no second script, so this one drives it from a frame around it.
DRIVER = """<iframe src="page.html" width="1200" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document;
  const texts = (selector) => [...page.querySelectorAll(selector)].map((e) => e.textContent);
  const lines = [...page.querySelectorAll("#source .line")];
  lines.find((line) => line.firstChild.textContent === "LINE").click();
  const seen = {
    title: page.title, converted: texts("#converted .chosen"), ops: texts("#program .chosen b"),
    blocks: texts("#program h4"), ranks: texts("#layouts .rank"), rows: texts("tr.chosen"),
    bars: [...page.querySelectorAll(".chart rect")].map((bar) => bar.getBBox().height),
  };
  page.querySelector("[data-stage=partitioned]").click();
  seen.partitioned = texts("#program .chosen b");
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_click_on_a_line_lights_up_what_came_from_it(report, tmp_path):
    (tmp_path / "page.html").write_text(report.to_html(), "utf-8")
    (tmp_path / "driver.html").write_text(DRIVER.replace("LINE", str(BRANCH_LINE)))
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    ).split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    profile, url = f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "driver.html").as_uri()
    dom = subprocess.run(
        ["chromium", *flags, profile, url], capture_output=True, text=True, timeout=120, check=True
    ).stdout

    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom)[1]))
    assert seen["title"] == "step: dy2st explain"
    assert any("if_(" in line for line in seen["converted"])
    assert {"conditional_block", "conditional_block_grad"} <= set(seen["ops"])
    assert "tanh" not in seen["ops"]
    names = [title.partition("(")[0] for title in seen["blocks"]]
    assert names[:4] == ["then", "else", "grad of then", "grad of else"]
    assert seen["ranks"][:2] == ["0", "1"] and max(seen["bars"]) > 0
    assert any("all_reduce" in row for row in seen["rows"])
    assert "all_reduce" in seen["partitioned"] and "all_reduce" not in seen["ops"]
