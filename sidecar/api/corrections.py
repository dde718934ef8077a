"""List, approve and reject corrections. An approved correction is a pinned rule."""

import shlex
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from bayes.ledger_entries import RuleEntry
from bayes.trajectory import DEFAULT_SKILL_ID
from sidecar.api.overrule_requests import require_person
from sidecar.api.overrules import format_overrule
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core import redaction
from sidecar.core.errors import SidecarError
from sidecar.core.shared_directory import GITIGNORE_PATH
from sidecar.corrections.store import Correction, edit_store, load_store
from sidecar.project.skill_source import SkillSource
lazy from sidecar.audit.rule_overlaps import OverlapFinder


class CorrectionProposal(Struct, omit_defaults=True):
    """A correction that awaits approval. The field names are keys of `--json` output."""

    id: str
    rule: str
    quote: str
    conversations: int  # the number in which the person stated it
    contradicts: str = ""  # the path and line of an instruction that says the opposite


class ApprovedCorrection(Struct):
    """A correction whose rule is pinned. The field names are keys of `status --json`."""

    id: str
    rule: str
    repeated: int  # the number of conversations in which the person stated it after approving it


def list_proposals(root: Path, message_keys: set[str] | None = None) -> list[CorrectionProposal]:
    """Return the pending corrections, the most frequent first, and then the latest.

    `message_keys` limits them to those that these messages state. One that restates a rule which
    a user has pinned or dropped is omitted, since the ledger is shared and the store is not.
    So an approved correction is pending again after `undo`.
    """
    corrections = [
        correction
        for correction in reversed(load_store(root).corrections.values())
        if correction.state != "rejected"
        and (message_keys is None or not message_keys.isdisjoint(correction.occurrences))
    ]
    decided_rules = list(_iter_overruled_rules(root)) if corrections else []
    proposals = [
        CorrectionProposal(
            item.id,
            item.rule,
            item.quote,
            item.count_conversations(),
            _locate_contradiction(root, item.rule),
        )
        for item in corrections
        if not any(item.is_restated_by(rule.text) for rule in decided_rules)
    ]
    return sorted(proposals, key=lambda proposal: -proposal.conversations)


def list_approved(root: Path) -> list[ApprovedCorrection]:
    """Return the corrections that were approved in this checkout, and are still pinned."""
    corrections = [item for item in load_store(root).corrections.values() if item.approved_at]
    rules = _iter_overruled_rules(root) if corrections else ()
    pinned_texts = {rule.text for rule in rules if rule.state == "pinned"}
    return [
        ApprovedCorrection(item.id, item.rule, item.count_conversations(after=item.approved_at))
        for item in corrections
        if item.rule in pinned_texts
    ]


def check_correction_exists(root: Path, correction_id: str) -> None:
    """Raise `SidecarError` if no correction has `correction_id`."""
    _find_correction(load_store(root).corrections, correction_id)


def approve_correction(
    sidecar: ProjectSidecar, correction_id: str, user_name: str, reason: str, text: str = ""
) -> list[str]:
    """Pin the correction's rule, or `text` instead, in the default skill. Describe the effect."""
    require_person("approve", correction_id)
    with edit_store(sidecar.root) as store, sidecar.person(user_name, reason) as editor:
        correction = _find_correction(store.corrections, correction_id)
        text = redaction.normalize_whitespace(text or correction.rule)
        skill = editor.state.get_or_create_skill(DEFAULT_SKILL_ID)
        if skill.override == "retired" or skill.is_ejected:
            raise SidecarError(
                f"approve: the skill {skill.id} is retired or ejected, so no agent would get the "
                f"rule; restore or adopt it, or run: ba-sidecar add SKILL --pin {shlex.quote(text)}"
            )
        # A skill that has neither runs nor a skill.md is not rendered.
        if skill.id not in editor.sources and not skill.body_digests:
            sidecar.add_source(SkillSource(skill.id))
        existing_ids = [rule.id for rule in skill.get_context_rules() if rule.text == text]
        if existing_ids:
            overrule = editor.set("pin", [f"{skill.id}:{existing_ids[0]}"])
        else:
            overrule = editor.add(skill.id, text, pin=True)
        correction.rule = text
        correction.state = "approved"
        correction.approved_at = time.time()
    lines = format_overrule(overrule)
    if location := _locate_contradiction(sidecar.root, text):
        lines.append(f"{location} says the opposite, so agents now get both; edit that line")
    return lines


def reject_correction(root: Path, correction_id: str) -> None:
    """Mark a correction as rejected, so that neither it nor a restatement is proposed again."""
    require_person("drop", correction_id)
    if any(approved.id == correction_id for approved in list_approved(root)):
        raise SidecarError(
            f"drop: {correction_id} is approved already; "
            "drop its rule, by the id that ba-sidecar status shows"
        )
    with edit_store(root) as store:
        _find_correction(store.corrections, correction_id).state = "rejected"


def _locate_contradiction(root: Path, rule: str) -> str:
    """Return the path and line of an instruction that `rule` contradicts, or ""."""
    finding = OverlapFinder(root).find_overlap(rule)
    return finding.location if finding and finding.kind == "contradicting_rule" else ""


def _find_correction(corrections: dict[str, Correction], correction_id: str) -> Correction:
    if correction_id not in corrections:
        raise SidecarError(f"{correction_id}: no such correction; ba-sidecar status lists them")
    return corrections[correction_id]


def _iter_overruled_rules(root: Path) -> Iterator[RuleEntry]:
    """Yield the rules that a user has pinned or dropped. This initializes no project."""
    if (root / GITIGNORE_PATH).exists():
        for skill in ProjectSidecar(root).load_state().get_managed_skills().values():
            for rule in skill.get_context_rules():
                if rule.overrule_timestamp_us and rule.state in ("pinned", "dropped"):
                    yield rule
