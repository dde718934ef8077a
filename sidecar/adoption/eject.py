"""Write a skill back as a plain, unmanaged file."""

from contextlib import suppress

from bayes.ledger_entries import AdoptionEntry, RenderEntry
from bayes.skill_state import SkillState
from sidecar.adoption.adopt import list_skill_output_paths
from sidecar.api.overrules import OverruleEditor
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core import filesystem
from sidecar.project.directory import ProjectDirectory
from sidecar.project.skill_source import SkillSource
from sidecar.render import file_sync, markers
from sidecar.render.offers import build_template_context
from sidecar.render.targets import format_front_matter
from sidecar.store.state import ProjectState


def eject_skill(
    sidecar: ProjectSidecar, editor: OverruleEditor, skill: SkillState, source: SkillSource
) -> list[str]:
    """Write `skill` with its active rules as plain files, and return their paths.

    The skill's evidence stays in the ledger.
    """
    project = sidecar.directory
    state = editor.store.state
    source_file = project.resolve_path(project.get_source_path(skill.id))
    content = source_file.read_bytes() if source.path else _format_plain_skill(source)
    content = _append_rules(content, skill)
    output_paths = [source.path] if source.path else list_skill_output_paths(sidecar, skill.id)
    if skill.adoption:
        output_paths += skill.adoption.duplicate_paths

    affected_paths = {*output_paths, *_list_rendered_paths(state, skill.id)}
    for path in affected_paths:
        check_overwritable(project, state, path, content)
    write_plain_files(project, editor, content, output_paths)
    release_skill(project, editor, source)
    file_sync.remove_merge_attributes(sidecar.root, affected_paths)
    return output_paths


def check_overwritable(
    project: ProjectDirectory, state: ProjectState, path: str, content: bytes
) -> None:
    """Raise `SidecarError` if writing `content` to `path` would lose user-owned text."""
    existing_content = filesystem.read_bytes_if_exists(project.resolve_path(path))
    if existing_content and existing_content != content:
        text = existing_content.decode(errors="surrogateescape")
        markers.check_replaceable(text, state.rendered_line_digests, path, block=False)


def write_plain_files(
    project: ProjectDirectory, editor: OverruleEditor, content: bytes, paths: list[str]
) -> None:
    """Write `content` to each of `paths`, and record that it is no longer a rendered file."""
    for path in paths:
        filesystem.write_atomically(project.resolve_path(path), content)
        editor.store.append_entry(RenderEntry(path))


def release_skill(project: ProjectDirectory, editor: OverruleEditor, source: SkillSource) -> None:
    """Record that the skill of `source` is ejected, and delete its skill.md."""
    editor.store.append_entry(AdoptionEntry(source.id, source.path, is_ejected=True))
    editor.store.flush_changes()
    source_file = project.resolve_path(project.get_source_path(source.id))
    source_file.unlink(missing_ok=True)
    source_file.with_name("belief.yaml").unlink(missing_ok=True)
    with suppress(OSError):  # the directory may contain user-owned files
        source_file.parent.rmdir()


def _list_rendered_paths(state: ProjectState, skill_id: str) -> list[str]:
    """Return the rendered files that contain only `skill_id`, excluding marked blocks."""
    return [
        path
        for path, entry in state.rendered_files.items()
        if not entry.is_block and list(state.map_offers_to_skills(entry.offer_ids)) == [skill_id]
    ]


def _format_plain_skill(source: SkillSource) -> bytes:
    """Return a SKILL.md for a skill that has no original file."""
    front_matter = format_front_matter(build_template_context(source.id, "", source), source)
    body = source.body or f"# {source.title}"
    return f"{front_matter}{body}\n".encode()


def _append_rules(content: bytes, skill: SkillState) -> bytes:
    """Return `content` followed by the active rules of `skill`, with the same line endings."""
    texts = dict.fromkeys(rule.text for rule in skill.get_context_rules() if rule.is_active)
    if not texts:
        return content
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    lines = ["", "", "## Rules", "", *(f"- {text}" for text in texts), ""]
    return content.rstrip() + newline.join(line.encode() for line in lines)
