"""Adopt a hand-written skill, an edit to a rendered file, or a skill of another project."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from bayes.hashing import compute_digest
from bayes.ledger_entries import AdoptionEntry
from sidecar.adoption.instruction_files import INSTRUCTION_FILE_NAMES, adopt_instruction_file
from sidecar.adoption.manual_edits import apply_manual_edit, make_edit_conflict_error
from sidecar.adoption.transfer import TransferredSkill, read_transferred_skill
from sidecar.api.overrules import OverruleEditor, format_overrule
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core import filesystem, redaction
from sidecar.core.errors import SidecarError
from sidecar.core.skill_names import resolve_skill_id, slugify_skill_id
from sidecar.project import skill_source
from sidecar.project.directory import list_resource_files
from sidecar.project.skill_source import SkillSource
from sidecar.render import markers
from sidecar.render.file_sync import find_modified_outputs
from sidecar.store.state import ProjectState
from wrappers.project_root import find_managing_project

MAX_SKILL_FILE_SIZE = 1_000_000  # bytes
DEFAULT_SKILLS_DIRECTORY = ".claude/skills"


def adopt_skill(
    sidecar: ProjectSidecar, editor: OverruleEditor, path: Path, name: str = ""
) -> list[str]:
    """Adopt the skill file or directory at `path`, and return messages that describe the changes.

    `name` overrides the skill id that is derived from `path`.
    """
    file = _find_skill_file(path)
    real_path = Path(os.path.realpath(file))
    content = real_path.read_bytes()
    name = resolve_skill_id(name.strip(), editor.state.skills)
    if find_managing_project(real_path) != sidecar.root:
        transferred = read_transferred_skill(real_path)
        if not transferred:
            transferred = TransferredSkill("", content, real_path, rules=[])
        name = name or transferred.skill_id or _derive_skill_name(file)
        return _adopt_external_skill(sidecar, editor, transferred, name)

    project_path = filesystem.resolve_project_path(sidecar.root, str(real_path))
    relative_path = project_path.relative_to(sidecar.root).as_posix()
    if relative_path.startswith(".ba/"):
        raise SidecarError(f"{path}: is part of this project's .ba already")
    is_instruction_file = {file.name, real_path.name} & INSTRUCTION_FILE_NAMES
    # A file that has a block, or that was adopted as a skill, may have an edit to adopt.
    if is_instruction_file and not _find_rendered_path(sidecar.root, editor.state, relative_path):
        if name:
            raise SidecarError(f"{path}: is managed in place and is not a skill; omit --name")
        return adopt_instruction_file(sidecar.directory, relative_path, content)
    name = name or _derive_skill_name(file)
    messages = _adopt_project_file(sidecar, editor, content, name, relative_path)
    # Rendering may overwrite the file only after its content has been stored.
    sidecar.allow_overwrite(content.decode())
    return messages


def list_skill_output_paths(sidecar: ProjectSidecar, skill_id: str) -> list[str]:
    """Return the SKILL.md paths at which agents look for `skill_id`."""
    targets = sidecar.load_config().resolve_targets()
    directories = [target.path for target in targets if target.kind == "skills"]
    return [
        f"{directory}/{slugify_skill_id(skill_id)}/SKILL.md"
        for directory in directories or [DEFAULT_SKILLS_DIRECTORY]
    ]


def _adopt_project_file(
    sidecar: ProjectSidecar, editor: OverruleEditor, content: bytes, name: str, path: str
) -> list[str]:
    """Adopt the file at the project-relative `path`, which is hand-written or rendered."""
    state = editor.state
    text = skill_source.decode_text(content, path)
    if rendered_path := _find_rendered_path(sidecar.root, state, path):
        if rendered_path not in find_modified_outputs(sidecar.root, state):
            return [f"{path} is rendered from .ba/skills, and has no edits"]
        entry = state.rendered_files[rendered_path]
        if entry.is_block or "Offer: ba-" in text or markers.has_checksum_line(text):
            return apply_manual_edit(sidecar.directory, editor, rendered_path, text)
        # No marker remains, so the user has replaced the entire file.
        offer_ids = state.map_offers_to_skills(entry.offer_ids)
        skills = [state.skills[skill_id] for skill_id in offer_ids]
        if len(skills) == 1 and skills[0].adoption:
            [skill] = skills
            offer = skill.offers[offer_ids[skill.id]]
            if compute_digest(editor.sources[skill.id].body) != offer.body_digest:
                raise make_edit_conflict_error(path, sidecar.directory.get_source_path(skill.id))
            return _store_skill(sidecar, editor, content, skill.id, path, overwrite=True)
    if markers.has_begin_marker(text):
        raise SidecarError(
            f"{path}: has a ba-sidecar block; only a complete user-owned file can be adopted"
        )
    return _store_skill(sidecar, editor, content, name, path)


def _find_rendered_path(root: Path, state: ProjectState, path: str) -> str | None:
    """Return the path of the rendered file that resolves to `path`, if there is one."""
    for rendered_path, entry in state.rendered_files.items():
        if entry.checksum and _is_same_file(root / rendered_path, root / path):
            return rendered_path
    return None


def _store_skill(
    sidecar: ProjectSidecar,
    editor: OverruleEditor,
    content: bytes,
    name: str,
    path: str,
    overwrite: bool = False,
) -> list[str]:
    """Write `content` to the skill.md of `name`, and record that it was adopted from `path`.

    A hand-written file is copied byte for byte, so that `eject` can restore it. Unless
    `overwrite`, an existing skill that has another body or path is an error.
    """
    state = editor.state
    project = sidecar.directory
    text = skill_source.decode_text(content, path)
    if markers.has_checksum_line(text):
        content = skill_source.strip_generated_lines(text).encode()
    name = name.strip()
    name, _ = state.get_skill_aliases().get(name, (name, ""))
    source = skill_source.parse_skill_source(content, name, path or name)
    source_path = project.get_source_path(source.id)
    existing = editor.sources.get(source.id)
    is_conflict = existing is not None and (
        existing.body not in ("", source.body) or existing.path not in ("", path)
    )
    if is_conflict and not overwrite:
        raise SidecarError(
            f"{source.id}: a skill with this name exists in {source_path}; "
            "choose another name with --name"
        )
    filesystem.write_atomically(project.resolve_path(source_path), content)

    duplicate_paths = _find_duplicate_paths(sidecar, source.id, path, content)
    adoption = state.get_or_create_skill(source.id).adoption
    if adoption and not adoption.is_ejected:
        for duplicate_path in adoption.duplicate_paths:
            if duplicate_path not in duplicate_paths:
                duplicate_paths.append(duplicate_path)
    editor.store.append_entry(
        AdoptionEntry(source.id, path, duplicate_paths=tuple(duplicate_paths))
    )
    _drop_rules_in_body(editor, source)
    return [
        f"adopted as {source.id}; edit it in {source_path} from now on. Rules go below your text."
    ]


def _find_duplicate_paths(
    sidecar: ProjectSidecar, skill_id: str, path: str, content: bytes
) -> list[str]:
    """Return the output paths of `skill_id`, other than `path`, that contain exactly `content`."""
    root = sidecar.root
    return [
        output_path
        for output_path in list_skill_output_paths(sidecar, skill_id)
        if not _is_same_file(root / output_path, root / path)
        and filesystem.read_bytes_if_exists(root / output_path) == content
    ]


def _drop_rules_in_body(editor: OverruleEditor, source: SkillSource) -> None:
    """Drop the rules whose text the body of `source` contains, so that none is rendered twice."""
    dropped_rules = [
        structs.replace(rule, state="dropped")
        for rule in editor.state.get_or_create_skill(source.id).rules.values()
        if rule.state != "dropped" and rule.text in source.body
    ]
    if dropped_rules:
        editor.reason = "it is in the body now"
        editor.append_overrule("drop", dropped_rules)


def _adopt_external_skill(
    sidecar: ProjectSidecar, editor: OverruleEditor, transferred: TransferredSkill, name: str
) -> list[str]:
    """Copy a skill from outside the project, with its resource files and rules, as `name`.

    The original is not modified.
    """
    content = transferred.content
    output_path = list_skill_output_paths(sidecar, name)[0]
    if transferred.skill_id and name != transferred.skill_id:
        content = re.sub(rb"(?m)^id: .*\n", b"", content, count=1)
    skill_id = skill_source.parse_skill_source(content, name, str(transferred.source_path)).id
    if transferred.skill_id and editor.sources[skill_id].body:
        messages = [f"{skill_id} keeps its own body"]
    else:
        resource_names = list_resource_files(transferred.source_path)
        _check_destination(sidecar.root, output_path, resource_names)
        # Another project's skill needs an adopted path only if it has resource files.
        adopted_path = output_path if resource_names or not transferred.skill_id else ""
        messages = _store_skill(sidecar, editor, content, name, adopted_path)
        output_directory = os.path.dirname(output_path)
        for resource_name in resource_names:
            destination = sidecar.directory.resolve_path(f"{output_directory}/{resource_name}")
            _copy_resource(transferred.source_path.parent / resource_name, destination)

    skill = editor.state.get_or_create_skill(skill_id)
    known_texts = {rule.text for rule in skill.rules.values() if rule.is_known}
    new_rules = [
        skill.stamp_rule(structs.replace(rule, skill_id=skill_id))
        for rule in transferred.rules
        if rule.text not in known_texts
    ]
    if new_rules:
        messages += format_overrule(editor.append_overrule("add", new_rules))
    return messages


def _check_destination(root: Path, output_path: str, resource_names: Sequence[str]) -> None:
    """Raise if `output_path` resolves outside `root`, or a resource file exists next to it."""
    if not Path(os.path.realpath(root / output_path)).is_relative_to(root):
        raise SidecarError(
            f"{output_path}: a symlink out of the project, where no rule is written; "
            "replace the symlink with a copy, or choose another name with --name"
        )
    for resource_name in resource_names:
        resource_path = (root / output_path).parent / resource_name
        if os.path.lexists(resource_path):
            raise SidecarError(f"{resource_path}: exists; choose another name with --name")


def _copy_resource(source: Path, destination: Path) -> None:
    """Copy the file or directory `source` to `destination`, without following symlinks.

    A symlink may point to any file on this machine, which must not be copied into git.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        ignore = shutil.ignore_patterns(".*", "__pycache__")
        shutil.copytree(source, destination, symlinks=True, ignore=ignore)
    else:
        shutil.copy2(source, destination, follow_symlinks=False)


def _find_skill_file(path: Path) -> Path:
    """Return the absolute path of the skill file that `path` is or contains, after validation."""
    candidates = [path / "SKILL.md", path / "skill.md"] if path.is_dir() else [path]
    file = next(filter(Path.is_file, candidates), None)
    if not file:
        if any(path.glob("*/SKILL.md")):
            raise SidecarError(f"{path}: contains skills; name one, or all with {path}/*/")
        cause = "has no SKILL.md" if path.is_dir() else "no such file"
        raise SidecarError(f"{path}: {cause}; name a skill's directory, or a file")
    if file.suffix.lower() not in (".md", ".mdc", ".markdown", ".txt", ""):
        raise SidecarError(f"{path}: a skill is a Markdown or text file")
    if file.stat().st_size > MAX_SKILL_FILE_SIZE:
        raise SidecarError(
            f"{path}: over {MAX_SKILL_FILE_SIZE:,} bytes, which is too long for a skill"
        )
    return Path(os.path.abspath(file))


def _derive_skill_name(file: Path) -> str:
    """Return a lower-case, hyphenated name from the stem of `file`, or a SKILL.md's directory."""
    stem = file.parent.name if file.name.lower() == "skill.md" else file.stem
    # Redact first: without its punctuation, an email address would not be recognized.
    if redaction.redact_secrets(stem) != stem:
        stem = redaction.sanitize_name(stem)
    return "-".join(re.findall(r"[^\W_]+", stem.lower())) or stem


def _is_same_file(path: Path, real_path: Path) -> bool:
    """Return whether `path` resolves to `real_path`, which must already be resolved."""
    return os.path.realpath(path) == str(real_path)
