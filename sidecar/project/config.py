"""The schema and validation of the user's .ba/config.yaml."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from bayes import EVIDENCE_MODELS, POLICIES
from bayes.evidence_models import DEFAULT_EVIDENCE_MODEL
from bayes.policy import DEFAULT_POLICY
from sidecar.core import redaction
from sidecar.core.errors import SidecarError
from wrappers.parsing.record_values import DEFAULT_PASS_MARK
lazy from wrappers.parsing.format_mapping import FormatMapping

TargetKind = Literal["skills", "rules", "sop", "block", "mini-swe-agent"]


class RenderTarget(Struct, frozen=True, forbid_unknown_fields=True):
    """A path in the project that skills are rendered to."""

    kind: TargetKind
    path: str
    skill: Annotated[str, Meta(description="Render only this skill there.")] = ""


class WriterConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """A model that writes rule text. The endpoint and its key come from the environment."""

    model: Annotated[str, Meta(description="Its name at an OpenAI-compatible endpoint.")] = ""
    command: Annotated[str, Meta(description="Or a command, given the prompt on stdin.")] = ""
    timeout: Annotated[float, Meta(gt=0, description="Seconds for one call.")] = 60.0
    daily_calls: Annotated[int, Meta(ge=0, description="Calls a day to write rules.")] = 20
    daily_diagnoses: Annotated[int, Meta(ge=0, description="Calls a day to diagnose runs.")] = 100
    context_tokens: Annotated[int, Meta(ge=1500, description="The size of one request.")] = 16_000
    concurrency: Annotated[int, Meta(ge=1, le=64, description="Simultaneous calls.")] = 4

    def __post_init__(self) -> None:
        if bool(self.model.strip()) == bool(self.command.strip()):
            raise ValueError("set either model or command")

    @property
    def name(self) -> str:
        """The command or the model, whichever is set."""
        return self.command or self.model


DEFAULT_TARGETS: list[str | RenderTarget] = [".claude/skills", ".agents/skills"]


class Config(Struct, forbid_unknown_fields=True):
    """The settings of a project."""

    format: int = 1
    policy: Annotated[str, Meta(extra_json_schema={"enum": list(POLICIES)})] = DEFAULT_POLICY
    algorithm: Annotated[str, Meta(extra_json_schema={"enum": ["", *EVIDENCE_MODELS]})] = ""
    verify: Annotated[str, Meta(description="The project's verifier, a shell command.")] = ""
    verify_timeout: Annotated[float, Meta(gt=0, description="Seconds for the verifier.")] = 600.0
    pass_mark: Annotated[float, Meta(description="The minimum score of a success.")] = (
        DEFAULT_PASS_MARK
    )
    offer_budget: Annotated[int, Meta(ge=0, description="Tokens for the skills of a run.")] = 2000
    targets: Annotated[
        str | list[str | RenderTarget], Meta(description="Where skills are rendered.")
    ] = field(default_factory=DEFAULT_TARGETS.copy)
    catalogue: Annotated[
        dict[str, str | list[str]], Meta(description="Your own rules, by failure mode.")
    ] = {}
    review: Annotated[bool, Meta(description="Hold new rules until they are approved.")] = False
    writer: WriterConfig | None = None
    diagnose: Annotated[
        bool, Meta(description="Send redacted transcripts to the writer, to find why runs fail.")
    ] = False
    rule_budget: Annotated[int, Meta(ge=0, description="Tokens for one skill's rules.")] = 600
    trial_bodies: Annotated[
        bool, Meta(description="Let trials omit or shorten the bodies that users wrote.")
    ] = False
    formats: Annotated[
        list[dict[str, Any]],
        Meta(description="Other layouts: a glob in files, and a JMESPath expression by field."),
    ] = []

    def __post_init__(self) -> None:
        if self.diagnose and not self.writer:
            raise ValueError("diagnose needs a model; add one, as writer: {command: claude -p}")
        algorithm = self.algorithm or DEFAULT_EVIDENCE_MODEL.name
        try:
            resolve_choice(POLICIES, "policy", self.policy)
            resolve_choice(EVIDENCE_MODELS, "algorithm", algorithm)
            self.resolve_targets()
            self.compile_formats()
        except SidecarError as error:
            # The loader reports a ValueError with the file's name.
            raise ValueError(error) from None

    def resolve_targets(self) -> list[RenderTarget]:
        """Return `targets` as validated records, inferring the kind of each bare path."""
        entries = [self.targets] if isinstance(self.targets, str) else self.targets
        targets = []
        for entry in entries:
            target = _infer_target(entry) if isinstance(entry, str) else entry
            targets.append(_normalize_target(target))
        return targets

    def compile_formats(self) -> list[FormatMapping]:
        """Return the mapping of each entry of `formats`. Raise ValueError if one is invalid."""
        return [
            FormatMapping(f"formats[{index}]", entry, self.pass_mark)
            for index, entry in enumerate(self.formats)
        ]

    def get_catalogue_rules(self) -> dict[str, list[str]]:
        """Return the catalogue's distinct one-line rules, by label as the ledger stores it."""
        rules_by_label = {}
        for label, entry in self.catalogue.items():
            texts = [entry] if isinstance(entry, str) else entry
            rules = dict.fromkeys(redaction.normalize_whitespace(text) for text in texts)
            rules_by_label[redaction.sanitize_label(label)] = [rule for rule in rules if rule]
        return rules_by_label


def resolve_choice[T](choices: Mapping[str, T], setting: str, name: str) -> T:
    """Return the entry of `choices` for `name`, ignoring case. Errors name `setting`."""
    try:
        return choices[name.strip().lower()]
    except KeyError:
        raise SidecarError(f"unknown {setting} {name}; use {' or '.join(choices)}") from None


def _infer_target(text: str) -> RenderTarget:
    """Return the target for the bare path `text`, whose last component determines the kind."""
    if re.search(r",|^-|(skills|rules|\.md)/?\s+\S", text):
        raise SidecarError(f"targets: {text} is not one path; write a list, as [a/skills, SOP.md]")
    path = PurePosixPath(text.strip().replace("\\", "/"))
    if path.name == "skills":
        return RenderTarget("skills", str(path))
    if path.name == "rules":
        return RenderTarget("rules", str(path))
    if "." not in path.name or text.endswith("/"):
        raise SidecarError(
            f"targets: cannot infer the kind of {text}; write it as "
            f"{{kind: skills, path: {text}}}, with skills, rules, sop or block as the kind"
        )
    return RenderTarget("sop" if path.name.lower() == "sop.md" else "block", str(path))


def _normalize_target(target: RenderTarget) -> RenderTarget:
    """Normalize the path of `target`. Reject one outside the project, or in .ba or .git."""
    path = PurePosixPath(target.path)
    if path.is_absolute() or {"..", "~", ".ba", ".git"} & set(path.parts):
        raise SidecarError(
            f"targets: {target.path} must be a path in the project, outside .ba and .git"
        )
    return RenderTarget(target.kind, str(path), target.skill)
