"""Export and import runs as a file, for machines whose work tree is discarded, as in CI."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct, field, structs

from bayes.ledger_entries import OfferEntry, RunEntry
from sidecar.core import redaction
from sidecar.core.errors import SidecarError
from sidecar.store.disk import DiskStore
from sidecar.store.sanitization import sanitize_diagnosis, sanitize_trajectory

FORMAT = 1
# A dot precedes the sequence number that distinguishes identical records in one file.
_DIGESTS_PATTERN = re.compile(r"[0-9a-f.]{0,200}")


class EvidenceExport(Struct, tag="ba-sidecar evidence"):
    """Runs and the offers that they received. It contains no skill text and no decisions."""

    format: int
    run_entries: list[RunEntry] = field(name="evidence")
    offers: list[OfferEntry]


class _ExportHeader(Struct):
    """The fields that are checked before the rest of an export is decoded."""

    type: str = ""
    format: int = 0


def export_uncommitted_runs(store: DiskStore) -> EvidenceExport:
    """Return the runs in ledger files that are not in git's HEAD. Call inside a transaction."""
    committed_names = store.ledger.list_committed_names()
    entries = [
        entry
        for entry in store.ledger.read_entries(excluded_file_names=committed_names)
        if isinstance(entry, RunEntry) and entry.key not in store.state.forgotten_run_keys
    ]
    offer_keys = {
        (run.skill_id, run.offer_id) for entry in entries for run in entry.split_by_skill()
    }
    offers = []
    for skill_id, offer_id in sorted(offer_keys):
        if offer := store.state.get_or_create_skill(skill_id).offers.get(offer_id):
            offers.append(offer)
    return EvidenceExport(FORMAT, entries, offers)


def read_export(path: Path) -> EvidenceExport:
    """Return the export at `path`. Raise `SidecarError` if its format or its ids are invalid."""
    content = path.read_bytes()
    try:
        header = msgspec.json.decode(content, type=_ExportHeader)
        if header.type != EvidenceExport.__struct_config__.tag:
            raise SidecarError(f"{path}: not from ba-sidecar export; watch reads run records")
        if header.format > FORMAT:
            raise SidecarError(f"{path}: format {header.format} is newer; upgrade ba-sidecar")
        evidence = msgspec.json.decode(content, type=EvidenceExport)
    except (ValueError, RecursionError) as error:
        raise SidecarError(
            f"{path}: not a complete file from ba-sidecar export ({error})"
        ) from None
    ids = [entry.key + entry.record_id + entry.merged_into_key for entry in evidence.run_entries]
    for offer in evidence.offers:
        ids += [offer.id.removeprefix("ba-"), offer.body_digest, *offer.rule_ids]
    if not all(map(_DIGESTS_PATTERN.fullmatch, ids)):
        raise SidecarError(f"{path}: contains ids that ba-sidecar did not generate")
    return evidence


def import_evidence(store: DiskStore, evidence: EvidenceExport) -> list[RunEntry]:
    """Record the offers and runs in `evidence`, and return one entry for each new run.

    An export is as untrusted as a run record, so its content is sanitized again.
    """
    for offer in evidence.offers:
        if offer.id not in store.state.get_or_create_skill(offer.skill_id).offers:
            context = redaction.sanitize_name(offer.context)
            store.append_entry(structs.replace(offer, context=context))
    for entry in evidence.run_entries:
        if not entry.merged_into_key:
            run = entry.trajectory
            entry.trajectory = sanitize_trajectory(run)
            entry.trajectory.skill_id = run.skill_id
            entry.diagnosis = entry.diagnosis and sanitize_diagnosis(entry.diagnosis)
            entry.trajectory.context = redaction.sanitize_name(run.context)
    entries_by_key = {entry.key: entry for entry in store.import_runs(evidence.run_entries)}
    return list(entries_by_key.values())
