"""Test `report` with a browser and a Markdown parser, on synthetic runs."""

import re
import shutil
from random import Random

import pytest
from markdown_it import MarkdownIt
lazy from playwright.sync_api import sync_playwright

from bayes.comparison import compute_wilson_interval
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.reporting import report_document
from sidecar.reporting.report_data import build_report_sections
from tests.support.conversations import STUMBLE_RULE, STUMBLE_STEPS, make_claude_transcript
from tests.support.repository import make_failure_record, make_success_record

RULE = "Re-read the cell."
MARKUP_TEXT = (
    "</style></pre><script>alert(1)</script><img src=//example.invalid/i> $\\frac{$ {{ 7*7 }} "
    '@octocat #1 [a](https://example.invalid) ![b](c) www.example.invalid | \\| ``` ` "end'
)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("needs chromium on PATH")

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def open_report(repo, browser):
    """Yield a function that opens the report offline. Fail on other requests or console output."""
    context = browser.new_context(offline=True)
    requests = []
    console_messages = []

    def open_page():
        assert repo.run_sidecar("report", "--out", "out/report.html").stdout == ""
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto((repo / "out/report.html").as_uri())
        return page

    yield open_page
    context.close()
    assert (requests, console_messages) == ([(repo / "out/report.html").as_uri()], [])


def populate_project(repo, run_count):
    """Ingest `run_count` runs in batches. The first two fail, as do about 20% of the others."""
    random = Random(0)

    def make_record(index):
        if index < 2 or random.random() < 0.2:
            record = make_failure_record(f"t{index}", guardrail=RULE)
        else:
            record = make_success_record(f"t{index}")
        return record | {"context": random.choice(["eu", "us"]), "input_tokens": 1000}

    repo.write_file(".ba/skills/orders/skill.md", "Read sop.txt.\n")
    # An empty batch is ingested too, since that initializes the project.
    for start in range(0, max(run_count, 1), 2500):
        repo.ingest_records(*map(make_record, range(start, min(run_count, start + 2500))))


def populate_with_markup(repo):
    repo.write_file(".ba/skills/orders/skill.md", f"{MARKUP_TEXT}\n```\n</details>\n# @octocat\n")
    fields = {
        "context": MARKUP_TEXT,
        "guardrail": MARKUP_TEXT,
        "stumbles": [{"failure_mode": MARKUP_TEXT[:90]}],
    }
    repo.ingest_records(
        *(make_failure_record(task, MARKUP_TEXT[:100], **fields) for task in "12"),
        make_success_record(skill_id=MARKUP_TEXT),
    )
    repo.run_sidecar("add", "orders", f"{MARKUP_TEXT} mine", "--why", MARKUP_TEXT)


@pytest.mark.parametrize("run_count", [0, 5, 5000])
def test_html_shows_skill_for_any_run_count(repo, open_report, run_count):
    populate_project(repo, run_count)
    page = open_report()
    skill = repo.get_skills()["orders"]
    names = page.locator("dt").all_inner_texts()
    values = page.locator("dd").all_inner_texts()
    metrics = dict(zip(names, values, strict=True))
    assert metrics["Verified runs" if run_count else "Runs"] == f"{run_count:,}"
    activity = "learning rules" if run_count else "collecting evidence"
    assert page.locator("h2 .badge").inner_text() == activity
    assert "+Read sop.txt." not in page.content()
    assert page.locator("pre .added", has_text=RULE).count() == bool(run_count)
    assert (repo / "out/report.html").stat().st_size < 150_000
    chart = page.get_by_role("img", name="Pass rate over time")
    assert chart.count() == bool(run_count)
    if run_count:
        assert metrics["Tokens per success"] == f"{1000 * run_count / skill['successes']:,.0f}"
        assert chart.bounding_box()["height"] > 200
        assert re.search(r"v2.*tokens per.*rule put on trial", chart.text_content(), re.DOTALL)
        assert page.locator(".findings tr", has_text=RULE).count() == 1
        assert page.locator("section:not(.findings) tr", has_text=RULE).count() == 1
        row_text = page.locator(".columns tr", has_text="blank_output").inner_text()
        assert row_text.split() == ["blank_output", f"{skill['failures']:,}"]
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_html_escapes_user_text_and_has_unique_ids(repo, open_report):
    populate_with_markup(repo)
    repo.write_file("matplotlibrc", "text.usetex: True\n")
    page = open_report()
    assert page.locator("script, img, iframe, link, a:not([href^='#skill-'])").count() == 0
    assert page.locator("td", has_text=f"{MARKUP_TEXT} mine").count() == 1
    ids = page.eval_on_selector_all("[id]", "nodes => nodes.map(node => node.id)")
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:url\(|href=")#([\w-]+)', page.content())) <= set(ids)
    color_script = "getComputedStyle(document.querySelector('svg text')).fill"
    light_color = page.evaluate(color_script)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(color_script) != light_color


def test_markdown_renders_user_text_as_code(repo):
    populate_with_markup(repo)
    repo.run_sidecar("report", "--out", "summary.md")
    text = repo.read_file("summary.md")
    assert text == repo.run_sidecar("report", "--format", "markdown").stdout
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} <= {"text", "code_inline", "strong_open", "strong_close"}
    plain_text = "".join(span.content for span in spans if span.type == "text")
    assert not re.search(r"[@#<`|$]|example", plain_text)
    assert {block.content for block in blocks if block.type == "html_block"} == {
        "<details><summary>Latest changes to the text</summary>\n",
        "</details>\n",
    }
    cells = [
        blocks[index + 1].children for index, block in enumerate(blocks) if block.type == "td_open"
    ]
    assert [f"{MARKUP_TEXT} mine"] in [[span.content for span in cell] for cell in cells]


def test_markdown_omits_details_over_length_limit(repo, monkeypatch):
    repo.ingest_records(*(make_success_record(skill_id=f"skill-{number}") for number in range(20)))
    monkeypatch.setattr(report_document, "MAX_MARKDOWN_LENGTH", 3000)
    text = report_document.render_markdown(
        "project", build_report_sections(ProjectSidecar(repo.root))
    )
    assert len(text) <= 3000
    assert text.count("| `skill-") == text.count("| collecting evidence |") == 20
    assert f"details of {20 - text.count('### ')} more skills" in text


def test_trend_sorts_by_run_time_and_excludes_forgotten_runs(repo):
    def make_record(day):
        factory = make_success_record if day > 12 else make_failure_record
        return factory(f"t{day}", created_at=f"2026-03-{day:02}T12:00:00Z", input_tokens=100)

    repo.ingest_records(
        *map(make_record, range(20, 0, -1)), make_success_record("unverified", outcome="unverified")
    )
    repo.run_sidecar("forget", "--task", "t20")
    (section,) = build_report_sections(ProjectSidecar(repo.root))
    first = section.points[0]
    last = section.points[-1]
    assert (first.pass_rate, first.tokens_per_success) == (0, None)
    assert (last.run_number, last.pass_rate, (last.low, last.high)) == (
        19,
        0.7,
        compute_wilson_interval(7, 10),
    )
    assert last.tokens_per_success == pytest.approx(1000 / 7)


def populate_without_verdicts(repo):
    """Ingest three unverified runs that have the same stumble, beside a long adopted skill."""
    repo.write_file("sop.md", "".join(f"Follow step {number}.\n" for number in range(100)))
    repo.run_sidecar("adopt", "sop.md")
    for name in "abc":
        repo.write_file(f"runs/{name}.jsonl", make_claude_transcript(STUMBLE_STEPS))
    repo.watch_once()
    assert re.search(r"project +3 runs", repo.run_sidecar("status").stdout)


def test_html_without_verdicts_leads_with_findings(repo, open_report):
    populate_without_verdicts(repo)
    page = open_report()
    assert page.locator("h2, h3").all_inner_texts() == [
        "Recurring stumbles",
        "project learning rules",
        "Rules",
        "sop collecting evidence",
    ]
    cells = page.locator(".findings td").all_inner_texts()
    assert cells == ["pytest not found", "3", "3", "3", "3,000"]
    assert page.locator("#skill-project dt").all_inner_texts() == ["Runs", "Rules in use"]
    assert page.locator("#skill-project dd").all_inner_texts() == ["3", "1"]
    text = page.inner_text("body")
    assert STUMBLE_RULE in text
    assert not re.search("Follow step|Pass|Benefit|per success", text)


def test_markdown_without_verdicts_leads_with_findings(repo):
    populate_without_verdicts(repo)
    text = repo.run_sidecar("report", "--format", "markdown").stdout
    assert re.findall("### (.*)", text) == ["Recurring stumbles", "Skills", "`project`"]
    assert "| `pytest not found` | 3 | 3 | 3 | 3,000 |\n" in text
    assert "| `project` | 3 | 1 trial | learning rules |\n" in text
    assert STUMBLE_RULE in text
    assert not re.search("Follow step|Pass|Benefit|per success", text)


def test_report_of_empty_project(repo):
    assert "no .ba directory" in repo.run_sidecar("report", code=2).stderr
    repo.run_sidecar("init")
    for output_format in "html", "markdown":
        assert "No skills yet" in repo.run_sidecar("report", "--format", output_format).stdout
