"""Send a conversation the offers that were drawn for it, each once.

All offers are drawn when the conversation starts. Later hooks only read them, so they neither
change a trial's assignment nor open the project's ledger.
"""

import re

from msgspec import Struct

from sidecar.api.skill_matching import find_matching_ids, select_offers_within_budget
from sidecar.hooks.conversation_store import ConversationStore
from sidecar.hooks.event import HookEvent
lazy from sidecar.hooks.failure_labels import list_failure_labels

_PARENT_SESSION_PATTERN = rb'"(?:requestSessionId|forked_from_id)":"([\w-]+)"'


class DrawnOffer(Struct):
    """One skill's offer for a conversation."""

    id: str
    skill_id: str
    name: str  # the skill's name in the harness
    description: str
    text: str
    has_user_text: bool
    file_stamp: str  # the stamp that shows that the agent has loaded the skill's file, or ""


class ConversationAssignment(Struct):
    """The offers of one conversation, and what the hooks have sent of them."""

    default_offer: DrawnOffer | None
    unsent_offers: dict[str, DrawnOffer]  # by skill id
    offer_budget: int
    fixes_by_label: dict[str, list[str]]  # the kept and pinned rules of the offers
    sent_texts: list[str] = []
    sent_fixes: set[tuple[str, str]] = set()  # the subagent's id or "", and the rule
    compaction_offset: int = 0  # the model no longer has the transcript before this byte

    @property
    def sent_text(self) -> str:
        return "\n".join(self.sent_texts)

    def add_offer(self, offer: DrawnOffer, event: HookEvent) -> str:
        """Return the text to send for `offer`: its own, or a request to load it if too long.

        The limit applies to all the sent texts, since a subagent gets them in one output.
        """
        reference = f"Load the skill `{offer.name}`, which applies to this task.\n"
        for text in (offer.text, reference):
            if event.is_within_output_limit("\n".join([*self.sent_texts, text])):
                self.sent_texts.append(text)
                return text
        return reference


def offer_matching_skills(store: ConversationStore, event: HookEvent) -> str:
    """Return the text of the skills that match the prompt and that the conversation lacks."""
    with store.hold_lock():
        assignment = load_assignment(store, event)
        if not assignment:
            return ""
        unsent_offers = assignment.unsent_offers
        descriptions = {offer.skill_id: offer.description for offer in unsent_offers.values()}
        matches = [unsent_offers[id_] for id_ in find_matching_ids(descriptions, event.prompt)]
        loaded_offers = _find_loaded_offers(matches, event, assignment.compaction_offset)
        matches = [offer for offer in matches if offer not in loaded_offers]
        required_ids = [offer.id for offer in matches if offer is matches[0] or offer.has_user_text]
        budget = assignment.offer_budget
        offers = select_offers_within_budget(matches, budget, "offer_budget", required_ids)
        text = "\n".join(assignment.add_offer(offer, event) for offer in offers)
        for offer in offers + loaded_offers:
            del unsent_offers[offer.skill_id]
        store.save_record(assignment)
    return text


def get_subagent_text(store: ConversationStore, event: HookEvent) -> str:
    """Return the text that the parent conversation has, unless the subagent inherits it."""
    if event.agent_type == "fork" or (event.is_codex and _list_parent_ids(event)):
        return ""
    assignment = load_assignment(store, event)
    return assignment.sent_text if assignment else ""


def offer_known_fixes(store: ConversationStore, event: HookEvent) -> str:
    """Return the kept and pinned rules for the command's failure, once for each agent."""
    assignment = load_assignment(store, event)
    if not (assignment and assignment.fixes_by_label):
        return ""
    fixes_by_label = assignment.fixes_by_label
    rules = [rule for label in list_failure_labels(event) for rule in fixes_by_label.get(label, ())]
    if not rules:
        return ""
    agent_id = event.agent_id or ""
    with store.hold_lock():
        assignment = store.load_record(ConversationAssignment) or assignment
        rules = [rule for rule in rules if (agent_id, rule) not in assignment.sent_fixes]
        assignment.sent_fixes |= {(agent_id, rule) for rule in rules}
        store.save_record(assignment)
    lines = "".join(f"- {rule}\n" for rule in dict.fromkeys(rules))
    return f"This failure has a known fix in this project:\n\n{lines}" if lines else ""


def load_assignment(store: ConversationStore, event: HookEvent) -> ConversationAssignment | None:
    """Return the assignment of the conversation, or else of the one that it was forked from."""
    if assignment := store.load_record(ConversationAssignment):
        return assignment
    for session_id in reversed(_list_parent_ids(event)):
        parent_store = ConversationStore(store.root, session_id)
        if assignment := parent_store.load_record(ConversationAssignment):
            assignment.compaction_offset = 0
            return assignment
    return None


def _list_parent_ids(event: HookEvent) -> list[str]:
    """Return the conversations whose history the event's transcript inherits, oldest first."""
    return list(dict.fromkeys(event.search_transcript(_PARENT_SESSION_PATTERN)))


def _find_loaded_offers(
    offers: list[DrawnOffer], event: HookEvent, transcript_offset: int
) -> list[DrawnOffer]:
    """Return the `offers` whose skill files the agent has loaded, or that the prompt invokes."""
    if not offers:
        return []
    stamps = event.search_transcript(rb"(Offer: ba-[0-9a-f]{12})", transcript_offset)
    invoked_names = re.findall(r"\$([\w-]+)" if event.is_codex else r"\A/([\w-]+)", event.prompt)
    return [offer for offer in offers if offer.file_stamp in stamps or offer.name in invoked_names]
