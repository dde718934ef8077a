"""Draw the offer of every skill for a new conversation, and send the default skill."""

import re
import time
import zlib
from pathlib import Path

from bayes.ledger_entries import OfferEntry
from bayes.skill_state import SkillState
from bayes.trajectory import DEFAULT_SKILL_ID, STUMBLE_PREFIX
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.api.skill_matching import has_user_text
from sidecar.hooks.assignment import ConversationAssignment, DrawnOffer, load_assignment
from sidecar.hooks.conversation_store import ConversationStore
from sidecar.hooks.event import MAX_OUTPUT_SIZE, HookEvent, HookResponse
from sidecar.render.offers import SkillOffer, format_stamp
from wrappers.episode import extract_offer_stamps
from wrappers.harnesses.instruction_files import read_claude_instructions, read_codex_instructions

LOCK_TIMEOUT_SECONDS = 2


def start_conversation(store: ConversationStore, event: HookEvent, worktree: Path) -> HookResponse:
    """Draw the offers and send the default skill, or send the earlier text after a compaction."""
    if event.source not in ("startup", "clear", "compact"):
        return HookResponse()  # a resumed or forked conversation still has its text
    response = HookResponse()
    assignment = load_assignment(store, event) if event.source == "compact" else None
    if not assignment:
        assignment = _draw_assignment(store.root, worktree, event)
        store.delete_expired_conversations()
        offer = assignment.default_offer
        if offer and assignment.add_offer(offer, event) != offer.text:
            unit = "UTF-8 bytes" if event.is_codex else "UTF-16 code units"
            response.error_message = (
                f"the project's skill has over {MAX_OUTPUT_SIZE:,} {unit}, which exceeds a hook's "
                "output limit, so its rules on trial are not sent; shorten its skill.md"
            )
    assignment.sent_fixes = set()
    assignment.compaction_offset = event.get_transcript_size() if event.source == "compact" else 0
    with store.hold_lock():
        store.save_record(assignment)
    response.context = assignment.sent_text
    return response


def _draw_assignment(root: Path, worktree: Path, event: HookEvent) -> ConversationAssignment:
    """Draw the offers of the conversation of `event`, which works in `worktree`."""
    seed = zlib.crc32(event.session_id.encode())
    sidecar = ProjectSidecar(root, lock_timeout=LOCK_TIMEOUT_SECONDS, seed=seed)
    with sidecar.open_view() as view:
        sources = view.load_sources()
        skill_ids = {DEFAULT_SKILL_ID, *sources, *view.state.get_managed_skills()}
        skill_ids = {skill_id for skill_id in skill_ids if not sources[skill_id].is_manual}
    offers = sidecar.choose("", skills=sorted(skill_ids)) if skill_ids else []
    state = sidecar.load_state()
    read_instructions = read_codex_instructions if event.is_codex else read_claude_instructions
    instruction_offer_ids = state.map_offers_to_skills(
        extract_offer_stamps(read_instructions(worktree))
    )
    drawn_offers = {}
    fixes_by_label: dict[str, list[str]] = {}
    for offer in offers:
        skill = state.skills[offer.owner]
        if not offer.text or skill.is_ejected:
            continue
        instruction_offer = skill.offers.get(instruction_offer_ids.get(skill.id, ""))
        file_offer_id = state.find_rendered_offer_id(skill.id, time.time())
        if text := _format_offer(offer, skill, instruction_offer):
            drawn_offers[skill.id] = DrawnOffer(
                id=offer.id,
                skill_id=skill.id,
                name=offer.template_context.name,
                description=offer.source.description,
                text=text,
                has_user_text=has_user_text(offer, skill),
                file_stamp=format_stamp(file_offer_id)
                if file_offer_id and not instruction_offer
                else "",
            )
        # A kept rule that the draw omits is not a fix, since this is a control run for it.
        rules = skill.rules
        for rule in map(rules.__getitem__, skill.offers[offer.id].rule_ids):
            if rule.state in ("kept", "pinned"):
                label = _normalize_label(rule.failure_mode)
                fixes_by_label.setdefault(label, []).append(rule.text)
    default_offer = drawn_offers.pop(DEFAULT_SKILL_ID, None)
    offer_budget = sidecar.load_config().offer_budget
    return ConversationAssignment(default_offer, drawn_offers, offer_budget, fixes_by_label)


def _format_offer(
    offer: SkillOffer, skill: SkillState, instruction_offer: OfferEntry | None
) -> str:
    """Return the text that gives a conversation `offer`, or "" if no text can.

    `instruction_offer` is the offer of `skill` that an instruction file already gives it.
    """
    name = offer.template_context.name
    entry = skill.offers[offer.id]
    if not instruction_offer or instruction_offer.body_digest != entry.body_digest:
        # The harness lists the skill's file too, and loading it would cost a model call.
        return f"This is the skill `{name}`, so there is no need to load it.\n\n{offer.text}"
    has_same_body = instruction_offer.body_variant == entry.body_variant
    if not (has_same_body and set(instruction_offer.rule_ids) <= set(entry.rule_ids)):
        return ""  # the file has text that `offer` omits, so the run counts for the file's offer
    rules = skill.rules
    lines = [
        f"- {rules[rule_id].text}\n"
        for rule_id in entry.rule_ids
        if rule_id not in instruction_offer.rule_ids
    ]
    header = "also has these rules:" if lines else "is in your instructions."
    return f"The skill `{name}` {header}\n\n{''.join(lines)}\n{offer.stamp}\n"


def _normalize_label(label: str) -> str:
    """Return a stumble's `label` without its prefix and directory, and any other unchanged."""
    if not label.startswith(STUMBLE_PREFIX):
        return label
    return re.sub(r" (?:in \S+|outside (?:the root|\S+))$", "", label.removeprefix(STUMBLE_PREFIX))
