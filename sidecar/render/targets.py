"""Convert offers to the output files of the configured targets."""

from collections.abc import Container, Iterator, Sequence
from pathlib import PurePosixPath

from msgspec import Struct, structs

from sidecar.core.yaml_quoting import quote_if_needed, quote_yaml_string
from sidecar.project.config import RenderTarget
from sidecar.project.skill_source import SkillSource
from sidecar.project.templates import TemplateRenderer
from sidecar.render.front_matter import repair_entries
from sidecar.render.offers import SkillOffer, TemplateContext


class OutputFile(Struct):
    """The generated content of one file, without its checksum line."""

    path: str
    text: str  # empty to remove the generated content
    offer_ids: tuple[str, ...] = ()
    is_block: bool = False  # the content is a marked block in a user-owned file
    comment_prefix: str = ""  # precedes the checksum line


def build_outputs(
    targets: Sequence[RenderTarget],
    parent_offers: list[SkillOffer],
    split_offers: list[SkillOffer],
    templates: TemplateRenderer,
) -> Iterator[OutputFile]:
    """Yield the output files of adopted skills, and then those of each of `targets`.

    Only a `skills` target includes `split_offers`. The other kinds are always in the agent's
    prompt, where a split skill would only repeat its parent.
    """

    def render_output(path: str, template_name: str, offers: list[SkillOffer]) -> OutputFile:
        skills = [
            {**structs.asdict(offer.template_context), "stamp": offer.stamp} for offer in offers
        ]
        text = templates.render_cached(template_name, skills=skills) if skills else ""
        return OutputFile(path, text, tuple(offer.id for offer in offers))

    adopted_offers = {
        offer.source.path: offer for offer in parent_offers if offer.text and offer.source.path
    }
    for path, offer in adopted_offers.items():
        yield OutputFile(path, offer.source.head + offer.text, (offer.id,))
    for target in targets:
        target_offers = _select_offers(target, parent_offers)
        match target.kind:
            case "skills":
                offers = target_offers + _select_offers(target, split_offers)
                yield from _build_skill_files(target.path, offers, adopted_paths=adopted_offers)
            case "rules":
                for offer in target_offers:
                    path = f"{target.path}/{offer.template_context.name}.md"
                    yield render_output(path, "block.md.j2", [offer])
            case "sop":
                yield render_output(target.path, "SOP.md.j2", target_offers)
            case "block":
                output = render_output(target.path, "block.md.j2", target_offers)
                yield structs.replace(output, is_block=True)
            case "mini-swe-agent":
                output = render_output(target.path, "block.md.j2", target_offers)
                config_text = _format_mini_swe_agent_config(output.text)
                yield structs.replace(output, text=config_text, comment_prefix="# ")


def format_front_matter(template_context: TemplateContext, source: SkillSource) -> str:
    """Return the YAML front matter of a SKILL.md.

    It is not a template, so that text from a run cannot reach the keys that grant permissions.
    """
    name = quote_if_needed(template_context.name)
    description = quote_yaml_string(template_context.description)
    other_keys = repair_entries(source.other_keys)
    return f"---\nname: {name}\ndescription: {description}\n{other_keys}---\n\n"


def _select_offers(target: RenderTarget, offers: list[SkillOffer]) -> list[SkillOffer]:
    return [
        offer
        for offer in offers
        if target.skill in ("", offer.owner) and _should_render_to_targets(offer)
    ]


def _should_render_to_targets(offer: SkillOffer) -> bool:
    """Return False for a retired skill, and for an adopted skill that is only invoked manually."""
    return bool(offer.text) and not (offer.source.path and offer.source.is_manual)


def _build_skill_files(
    directory: str, offers: list[SkillOffer], adopted_paths: Container[str]
) -> Iterator[OutputFile]:
    """Yield a SKILL.md under `directory` for each offer whose adopted file is not there."""
    for offer in offers:
        path = f"{directory}/{offer.template_context.name}/SKILL.md"
        # An agent must not find one skill twice in a directory, even under different names.
        is_duplicate = not offer.context and _is_skill_in_directory(offer.source.path, directory)
        if path not in adopted_paths and not is_duplicate:
            front_matter = format_front_matter(offer.template_context, offer.source)
            yield OutputFile(path, front_matter + offer.text, (offer.id,))


def _is_skill_in_directory(skill_file: str, directory: str) -> bool:
    path = PurePosixPath(skill_file)
    return path.name == "SKILL.md" and str(path.parent.parent) == directory


def _format_mini_swe_agent_config(skill_text: str) -> str:
    """Return a mini-swe-agent config that provides `skill_text`, even if that is empty.

    The text is the value of a variable, because mini-swe-agent would expand it in a template.
    """
    template = "You are a helpful assistant that can use a computer's shell.\n\n{{ env.BA_SKILLS }}"
    environment = f"environment:\n  env:\n    BA_SKILLS: {quote_yaml_string(skill_text)}"
    return f"agent:\n  system_template: {quote_yaml_string(template)}\n{environment}"
