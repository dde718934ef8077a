"""The `report` command."""

import sys
from pathlib import Path

import click

from sidecar.commands import common
lazy from sidecar.reporting import report_document
lazy from sidecar.reporting.report_data import build_report_sections
lazy from sidecar.reporting.report_findings import build_finding_tables


@click.command()
@click.option(
    "--out",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    default="-",
    help="Write to this file instead of stdout.",
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["html", "markdown"], case_sensitive=False),
    help="Default: markdown if FILE ends in .md, else html.",
)
def report(out: Path, output_format: str | None) -> None:
    """Write a report on what was found and on every skill, as HTML or Markdown.

    The HTML is one page with charts, which works offline. The Markdown suits a pull request or a
    CI summary.
    """
    if not output_format:
        output_format = "markdown" if out.suffix.lower() in (".md", ".markdown") else "html"
    is_html = output_format == "html"
    is_stdout = str(out) == "-"
    if is_html and is_stdout and sys.stdout.isatty():
        raise click.UsageError("stdout is a terminal; pass a file, such as --out report.html")

    sidecar = common.require_project()
    render_document = report_document.render_html if is_html else report_document.render_markdown
    sections = build_report_sections(sidecar)
    content = render_document(sidecar.root.name, sections, build_finding_tables(sidecar)).encode()
    if is_stdout:
        click.echo(content, nl=False)
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(content)
        common.log.info(f"wrote {out}")
