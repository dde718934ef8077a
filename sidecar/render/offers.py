"""Build offers: the exact texts of a skill that an agent can receive."""

from msgspec import Struct, structs

from bayes.hashing import compute_digest
from bayes.ledger_entries import BodyTextEntry, OfferEntry
from bayes.offer_selection import OfferSelection
from bayes.skill_state import SkillState
from bayes.token_budget import select_rules_within_budget
from bayes.trial.candidates import BodyVariant
from sidecar.core import redaction
from sidecar.core.skill_names import format_variant_id, slugify_skill_id
from sidecar.project.skill_source import SkillSource, SkillSourceMap
from sidecar.project.templates import TemplateRenderer
from sidecar.store.base import StateStore

MAX_DESCRIPTION_LENGTH = 1024


class TemplateContext(Struct, frozen=True):
    """The template variables for one skill. Users' templates depend on these field names."""

    name: str
    title: str
    description: str
    body: str
    rules: tuple[str, ...]
    terse: bool
    folder: str  # the directory of the skill's scripts and reference files, if it has any


class SkillOffer(Struct, frozen=True):
    """The exact text that a run can receive. Record the run with `offer_id=offer.id`."""

    id: str
    skill_id: str
    owner: str  # the skill that its runs count for: `skill_id`, or the parent of a split skill
    context: str  # the context of a split skill, otherwise empty
    text: str  # empty while the skill is retired
    template_context: TemplateContext
    source: SkillSource

    @property
    def stamp(self) -> str:
        return format_stamp(self.id)


class OfferBuilder(Struct):
    """Builds the offers of one transaction."""

    store: StateStore
    sources: SkillSourceMap
    rule_budget: int  # tokens for one skill's rules
    templates: TemplateRenderer

    def build_offer(self, skill: SkillState, context: str, selection: OfferSelection) -> SkillOffer:
        """Return the offer of `skill`, or of its split skill for a non-empty `context`.

        Append the offer to the ledger if it is new.
        """
        parent_source = self.sources[skill.id]
        variant_id = format_variant_id(skill.id, context)
        source = self.sources.get(variant_id, parent_source)
        failure_counts = skill.get_belief(context).failure_modes
        rules = select_rules_within_budget(selection.rules, failure_counts, self.rule_budget)
        template_name = selection.template_name
        template_context = structs.replace(
            build_template_context(skill.id, context, source),
            body=_get_body_text(skill, source.body, selection.body_variant),
            rules=tuple(dict.fromkeys(rule.text for rule in rules)),
            terse=template_name == "terse.md.j2",
        )
        text = ""
        if template_name:
            text = self.templates.render_cached(template_name, **structs.asdict(template_context))
        body_digest = compute_digest(parent_source.body)
        rule_ids = tuple(rule.id for rule in rules)
        # The offer id depends on the order of these fields.
        entry_fields = (body_digest, rule_ids, context, selection.body_variant, selection.channel)
        offer_id = f"ba-{compute_digest(variant_id, text, entry_fields, size_bytes=6)}"
        if parent_source.body and body_digest not in skill.body_digests:
            redacted_body = redaction.redact_secrets(parent_source.body)
            self.store.append_entry(BodyTextEntry(skill.id, body_digest, redacted_body))
        if offer_id not in skill.offers:
            self.store.append_entry(OfferEntry(offer_id, skill.id, *entry_fields))
        if template_name:
            text = f"{text}\n\n{format_stamp(offer_id)}\n"
        return SkillOffer(offer_id, variant_id, skill.id, context, text, template_context, source)


def build_template_context(skill_id: str, context: str, source: SkillSource) -> TemplateContext:
    """Return the template variables of a skill or split skill, with no body and no rules."""
    variant_id = format_variant_id(skill_id, context)
    title = source.title
    description = source.summary
    if context and source.id != variant_id:
        escaped_context = redaction.escape_directives(context)
        title = f"{title} ({escaped_context})"
        description = f'For the context "{escaped_context}" only. {description}'
        description = redaction.truncate_text(description, MAX_DESCRIPTION_LENGTH)
    return TemplateContext(
        name=slugify_skill_id(variant_id),
        title=title,
        description=description,
        body="",
        rules=(),
        terse=False,
        folder=source.resource_directory,
    )


def _get_body_text(skill: SkillState, full_body: str, body_variant: BodyVariant) -> str:
    if body_variant == "none":
        return ""
    if body_variant == "short":
        return skill.short_bodies.get(compute_digest(full_body), full_body)
    return full_body


def format_stamp(offer_id: str) -> str:
    """Return the `Offer:` line. It is body text, as harnesses strip front matter and comments."""
    return f"Offer: {offer_id}"
