"""Select the skills that match a task. The prompt hook uses this, so its imports are lazy."""

import re
from collections.abc import Collection, Iterable
from typing import Protocol
lazy import logging

lazy from bayes.skill_state import SkillState
lazy from bayes.token_budget import estimate_tokens
lazy from bayes.trajectory import DEFAULT_CONTEXT, DEFAULT_SKILL_ID
lazy from sidecar.project.skill_source import SkillSourceMap
lazy from sidecar.render.offers import SkillOffer

_STOP_WORDS = """
    about add all and any are ask before but can change code does file fix for from get
    has have how into its make need new not one only our out please project run should skill start
    task that the their them then there these this use user want was what when which will with work
    you your
"""

_MIN_SCORE = 2
_FULL_ID_SCORE = 4
_CONTEXT_SCORE = 2


class OfferText(Protocol):
    """The fields of an offer that a token budget depends on."""

    @property
    def id(self) -> str: ...
    @property
    def skill_id(self) -> str: ...
    @property
    def text(self) -> str: ...


def find_matching_skills(
    ranked_skills: Iterable[SkillState], sources: SkillSourceMap, task: str, context: str
) -> list[SkillState]:
    """Return the skills that match `task` and `context`, best match first."""
    skills = {
        skill.id: skill
        for skill in ranked_skills
        if skill.id != DEFAULT_SKILL_ID and not sources[skill.id].is_manual
    }
    descriptions = {skill_id: sources[skill_id].description for skill_id in skills}
    context_skill_ids = [
        skill.id
        for skill in skills.values()
        if context != DEFAULT_CONTEXT and context in skill.get_belief().contexts
    ]
    matching_ids = find_matching_ids(descriptions, f"{task} {context}", context_skill_ids)
    return [skills[skill_id] for skill_id in matching_ids]


def find_matching_ids(
    descriptions: dict[str, str], task: str, context_skill_ids: Collection[str] = ()
) -> list[str]:
    """Return the skill ids in `descriptions` that match `task`, best match first.

    A skill matches if it is in `context_skill_ids`, or if the task contains half the words of its
    id or two words of its description. Ties keep the order of `descriptions`.
    """
    task_stems = _extract_stems(task) - _STOP_WORD_STEMS
    scores = {}
    for skill_id, description in descriptions.items():
        id_stems = _extract_stems(skill_id) - _STOP_WORD_STEMS
        description_stems = _extract_stems(description) - id_stems
        score = _FULL_ID_SCORE * len(task_stems & id_stems) / max(len(id_stems), 1)
        score += len(task_stems & description_stems)
        if skill_id in context_skill_ids:
            score += _CONTEXT_SCORE
        if score >= _MIN_SCORE:
            scores[skill_id] = score
    return sorted(scores, key=lambda skill_id: -scores[skill_id])


def has_user_text(offer: SkillOffer, skill: SkillState) -> bool:
    """Return whether `offer` has a body, or its `skill` has a pinned rule."""
    has_pinned_rule = any(rule.state == "pinned" for rule in skill.rules.values())
    return bool(offer.template_context.body) or has_pinned_rule


def select_offers_within_budget[T: OfferText](
    offers: Iterable[T],
    token_budget: int,
    setting: str,
    required_ids: Collection[str] = (),
) -> list[T]:
    """Return `offers` in order, skipping any that exceeds the remaining `token_budget`.

    An offer whose id is in `required_ids` is never skipped. Each offer that does not fit is
    logged with `setting`, the name of the budget, and uses none of the budget.
    """
    selected_offers = []
    for offer in offers:
        token_count = estimate_tokens(offer.text + "\n")
        if token_count <= token_budget:
            selected_offers.append(offer)
            token_budget -= token_count
            continue
        log = logging.getLogger("sidecar")
        message = f"{offer.skill_id}: {token_count} tokens, but {setting} has {token_budget} left"
        if offer.id in required_ids:
            selected_offers.append(offer)
            log.warning(f"{message}; offered in full; shorten the skill or raise {setting}")
        else:
            log.warning(f"{message}; not offered; shorten the skill or raise {setting}")
    return selected_offers


def _extract_stems(text: str) -> set[str]:
    """Return the words of `text` with at least 3 characters, without common English suffixes."""
    words = re.findall(r"[^\W_]{3,}", text.lower())
    return {re.sub(r"(?<=\w{3})(ing|e[ds]?|s|y|ies)$", "", word) for word in words}


_STOP_WORD_STEMS = _extract_stems(_STOP_WORDS)
