"""Decide whether a record of a run that is already stored revises it."""

from bayes.ledger_entries import RunEntry
from wrappers.reader_protocol import ParsedRun


def can_revise(entry: RunEntry, parsed_run: ParsedRun, record_id: str) -> bool:
    """Return whether the known record `record_id` applies to `entry` again, as `parsed_run`.

    It must not undo a later verdict. Without a mapping, it must bring an outcome or a first label.
    """
    run = parsed_run.run
    is_latest = entry.record_id == record_id or entry.trajectory.outcome == "unverified"
    has_first_label = bool(run.failure_mode) and not entry.trajectory.failure_mode
    is_changed = parsed_run.is_mapped or run.outcome != entry.trajectory.outcome or has_first_label
    return parsed_run.is_revisable and is_latest and is_changed


def has_same_content(entry: RunEntry, other: RunEntry) -> bool:
    return (
        entry.trajectory == other.trajectory
        and entry.offers_by_skill == other.offers_by_skill
        and entry.is_verdict_withheld == other.is_verdict_withheld
    )
