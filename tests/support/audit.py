"""Run the audit of instruction files on a temporary repository."""

from sidecar.audit.history import HistoryCollector
from sidecar.audit.runner import audit_instructions
from sidecar.ingest.batch import read_batch


def collect_history(repo, transcripts):
    """Write `transcripts` beside `repo`, and return the collector that has observed them."""
    history = HistoryCollector()
    directory = repo.root.parent / "history"
    directory.mkdir(exist_ok=True)
    for index, transcript in enumerate(transcripts):
        (directory / f"{index}.jsonl").write_text(transcript)
    read_batch([str(directory)], 1, observers=[history.observe_run])
    return history


def list_findings(repo, kind, transcripts=(), rules=(), session=None):
    """Return the location and the message of each finding of `kind`, on one line."""
    report = audit_instructions(repo.root, collect_history(repo, transcripts), rules, session)
    return [
        f"{finding.location}: {finding.message}"
        for finding in report.findings
        if finding.kind == kind
    ]


def write_files(repo, *paths):
    """Create a file with distinct content at each of `paths`."""
    for path in paths:
        repo.write_file(path, "".join(f"{path.upper()} {n}\n" for n in range(20)))
