"""Compare the instructions with past runs: commands that fail, and skills that are not loaded."""

import posixpath
import re
import time
from collections.abc import Iterator, Sequence

from sidecar.audit.claims import LocatedClaim
from sidecar.audit.finding import Finding, format_quote
from sidecar.audit.history import HistoryCollector
from sidecar.audit.instruction_files import InstructionFile
from sidecar.audit.missing_scripts import is_task_command
from sidecar.audit.project_tree import ProjectTree
from sidecar.core.formatting import format_count
from sidecar.project.skill_source import SkillSource, extract_front_matter

MIN_FAILED_RUNS = 2
MIN_RUNS_WITHOUT_LOAD = 30


def detect_failing_commands(
    claims: Sequence[LocatedClaim], history: HistoryCollector
) -> list[Finding]:
    """Return a finding for each recommended command that has failed repeatedly since it passed."""
    findings = []
    for command, failures in history.failures.items():
        # These depend on the working directory, and are checked against the current files.
        if is_task_command(command) or "/" in command[-1]:
            continue
        if len(failures.times_by_run_id) < MIN_FAILED_RUNS:
            continue
        pass_time = history.get_last_pass_time(command)
        times = [value for value in failures.times_by_run_id.values() if value > pass_time]
        recommendations = [
            (file, claim)
            for file, claim in claims
            if not claim.is_negative
            and (claim.names_command(command) or claim.requires_prefix_of(command))
        ]
        if len(times) < MIN_FAILED_RUNS or not recommendations:
            continue
        file, claim = recommendations[0]
        date = f", last on {time.strftime('%F', time.gmtime(max(times)))}" if max(times) else ""
        remedy = "correct the command, or say how to install it"
        if not claim.names_command(command):
            remedy = "add this exception to the line"
        message = (
            f"`{' '.join(command)}`, which this line asks for, failed in "
            f"{format_count(len(times), 'run')}{date} "
            f"({format_quote(failures.error_line)}); {remedy}"
        )
        findings.append((len(times), Finding(file.path, claim.line, "failing_command", message)))
    return [finding for _, finding in sorted(findings, key=lambda pair: -pair[0])]


def detect_unused_skills(
    files: Sequence[InstructionFile], history: HistoryCollector, tree: ProjectTree
) -> Iterator[Finding]:
    """Yield a finding for each skill that many runs could have loaded, and that none did."""
    if len(history.runs) < MIN_RUNS_WITHOUT_LOAD:
        return
    for file in files:
        if file.kind != "skill" or not file.passages or not file.harnesses:
            continue
        front_matter = extract_front_matter(file.text)
        names = {posixpath.basename(posixpath.dirname(path)) for path in (file.path, *file.aliases)}
        names.update(re.findall(r"""(?m)^name: *["']?([\w-]+)""", front_matter))
        if names & history.used_skills or SkillSource("", other_keys=front_matter).is_manual:
            continue
        # Without a list of skills in the transcript, the file's age shows whether the run had it.
        created_at = float("inf") if file.scope else tree.query_creation_time(file.path)
        run_count = sum(
            bool(names & run.listed_skills) if run.listed_skills else run.started_at > created_at
            for run in history.runs.values()
            if run.harness in file.harnesses and run.listed_skills is not None
        )
        if run_count >= MIN_RUNS_WITHOUT_LOAD:
            message = (
                f"none of the {run_count:,} runs that had this skill loaded it; "
                "say in its description when to use it, or delete it"
            )
            yield Finding(file.path, 1, "unused_skill", message)
