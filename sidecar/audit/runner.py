"""The entry point of the audit."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, structs

from sidecar.audit import loading, usage
from sidecar.audit.claims import extract_file_claims
from sidecar.audit.duplicates import detect_duplicates
from sidecar.audit.finding import Finding, sort_findings
from sidecar.audit.history import HistoryCollector
from sidecar.audit.instruction_files import InstructionLoader
from sidecar.audit.missing_paths import detect_missing_paths
from sidecar.audit.missing_scripts import detect_missing_scripts
from sidecar.audit.missing_symbols import detect_missing_symbols
from sidecar.audit.project_tree import ProjectTree
from sidecar.audit.rule_overlaps import find_rule_overlaps
lazy from sidecar.audit.model_review import ModelReview
lazy from sidecar.llm.session import ModelSession


class AuditReport(Struct):
    """The result of `audit_instructions`."""

    findings: list[Finding]  # most valuable first
    overlaps: dict[str, Finding]  # the suggested edit that replaces a learned rule, by its text
    problems: list[str]  # unreadable files, and failed or incomplete requests


def audit_instructions(
    root: Path,
    history: HistoryCollector,
    rules: Sequence[str] = (),
    session: ModelSession | None = None,
) -> AuditReport:
    """Audit the instruction files of the project at `root`, without changing any.

    `rules` are the texts of learned rules. With a `session`, redacted instructions and excerpts of
    runs are sent to its model.
    """
    tree = ProjectTree(root)
    loader = InstructionLoader(root)
    files = loader.load_all_files(tree.current.files)
    claims = extract_file_claims(files)
    failing_commands = usage.detect_failing_commands(claims, history)
    findings = [
        *failing_commands,
        *loading.detect_unread_text(root, files, history),
        *detect_missing_scripts(claims, tree),
        *detect_missing_paths(files, tree),
        *detect_missing_symbols(files, tree),
        *detect_duplicates(files),
        *usage.detect_unused_skills(files, history, tree),
        *loading.measure_token_costs(files),
    ]
    overlaps = find_rule_overlaps(root, rules)
    problems = loader.problems
    if session:
        review = ModelReview(session, files, history, rules)
        review.run_requests()
        findings += review.findings
        overlaps = review.overlaps | overlaps
        problems += review.problems
    # A failing command and the rule that avoids it are one finding.
    rules_by_location = {edit.location: rule for rule, edit in reversed(overlaps.items())}
    for index, finding in enumerate(failing_commands):
        if rule := rules_by_location.get(finding.location):
            findings[index] = structs.replace(finding, message=f"{finding.message}: {rule}")
    failing_locations = {finding.location for finding in failing_commands}
    findings += [edit for edit in overlaps.values() if edit.location not in failing_locations]
    return AuditReport(sort_findings(findings), overlaps, list(dict.fromkeys(problems)))


def estimate_model_calls(
    root: Path, history: HistoryCollector, rules: Sequence[str], session: ModelSession
) -> int:
    """Return the number of calls that `audit_instructions` makes if no reply is rejected."""
    files = InstructionLoader(root).load_all_files(ProjectTree(root).current.files)
    return ModelReview(session, files, history, rules).count_uncached_requests()
