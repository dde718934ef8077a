"""Render the report as HTML or Markdown.

Both templates escape every string that is not marked as safe. They call the functions that are
passed to them here, and those of `status_text`, by name. The type checker does not check that.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from bayes.comparison import compute_wilson_interval
from sidecar.core.formatting import format_count
from sidecar.core.redaction import normalize_whitespace
from sidecar.evolve.status import SkillStatus
from sidecar.project.directory import PACKAGE_TEMPLATES_DIRECTORY
from sidecar.reporting import status_text
from sidecar.reporting.report_data import ReportSection, TrendPoint
from sidecar.reporting.report_findings import FindingTable
from sidecar.reporting.terminal import escape_unprintable
lazy from sidecar.reporting.charts import ChartRenderer

MAX_MARKDOWN_LENGTH = 60_000  # a comment on GitHub holds 65,536 characters
MAX_SUMMARY_ROWS = 100
MAX_SPARKLINE_POINTS = 12


def render_html(
    project_name: str, sections: Sequence[ReportSection], findings: Sequence[FindingTable] = ()
) -> str:
    """Return the report as one self-contained HTML page."""
    template = _load_template("report.html.j2", normalize_whitespace, autoescape=True)
    return template.render(
        project_name=project_name,
        sections=sections,
        findings=findings,
        charts=ChartRenderer(),
        compute_wilson_interval=compute_wilson_interval,
        compute_axis_limit=_compute_axis_limit,
        escape_preformatted=_escape_preformatted,
    )


def render_markdown(
    project_name: str, sections: Sequence[ReportSection], findings: Sequence[FindingTable] = ()
) -> str:
    """Return the report as Markdown, with details for as many skills as fit the length limit."""
    template = _load_template("report.md.j2", _format_code_span)

    def render_with_details(detail_count: int) -> str:
        return template.render(
            project_name=project_name,
            sections=sections,
            findings=findings,
            summary_sections=sections[:MAX_SUMMARY_ROWS],
            detailed_sections=sections[:detail_count],
            format_table_cell=_format_table_cell,
            format_sparkline=_format_sparkline,
            format_diff_block=_format_diff_block,
        )

    detail_count = bisect_right(
        range(1, len(sections) + 1),
        MAX_MARKDOWN_LENGTH,
        key=lambda count: len(render_with_details(count)),
    )
    return render_with_details(detail_count)


def _load_template(name: str, sanitize: Callable[[str], str], autoescape: bool = False) -> Template:
    """Load the template `name`. `sanitize` is applied to each plain string that it outputs."""
    environment = Environment(
        loader=FileSystemLoader(PACKAGE_TEMPLATES_DIRECTORY),
        autoescape=autoescape,
        finalize=lambda value: sanitize(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    helpers = {"status_text": status_text, "format_count": format_count}
    return environment.get_template(name, globals=helpers)


def _compute_axis_limit(skill: SkillStatus) -> float:
    """Return the half-width of the axis that the benefit charts of all rules of `skill` share."""
    limit = 0.1
    for rule in status_text.rank_rules(skill):
        if benefit := status_text.get_measured_benefit(rule):
            limit = max(limit, abs(benefit.low), abs(benefit.high))
    return limit


def _escape_preformatted(line: str) -> Markup:
    """Escape `line` for a `<pre>` element, preserving its whitespace."""
    return escape(escape_unprintable(line))


def _format_code_span(text: str) -> str:
    """Return `text` as a Markdown code span.

    GitHub detects mentions, references and links in backslash-escaped text, but not in code.
    """
    text = normalize_whitespace(text)
    if not text:
        return ""
    delimiter = _make_backtick_delimiter(text, min_length=1)
    padding = " " if "`" in text else ""
    return f"{delimiter}{padding}{text}{padding}{delimiter}"


def _format_table_cell(text: str) -> Markup:
    return Markup(_format_code_span(text).replace("|", r"\|"))


def _format_diff_block(lines: Sequence[str]) -> Markup:
    text = "\n".join(map(escape_unprintable, lines))
    fence = _make_backtick_delimiter(text, min_length=3)
    return Markup(f"{fence}diff\n{text}\n{fence}")


def _make_backtick_delimiter(text: str, min_length: int) -> str:
    """Return at least `min_length` backticks, and more than any sequence of them in `text`."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(min_length, longest + 1)


def _format_sparkline(points: Sequence[TrendPoint]) -> Markup:
    """Return evenly spaced pass rates as block characters, ending with the last of `points`."""
    step = 1 + len(points) // MAX_SPARKLINE_POINTS
    samples = reversed(points[::-step])
    return Markup("".join("▁▂▃▄▅▆▇█"[round(7 * point.pass_rate)] for point in samples))
