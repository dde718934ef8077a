"""Remove what ba-sidecar added to a project, and leave all user-owned text as it is."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from bayes.skill_state import SkillState
from sidecar.adoption.eject import check_overwritable, release_skill, write_plain_files
from sidecar.api.overrules import OverruleEditor
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core import filesystem
from sidecar.core.errors import SidecarError, format_error
from sidecar.core.shared_directory import (
    GITIGNORE_PATH,
    STANDALONE_MARKER_PATH,
    find_shared_directory,
)
from sidecar.project import hook_settings
from sidecar.project.directory import (
    CONFIG_PATH,
    GITIGNORE_CONTENT,
    PACKAGE_TEMPLATES_DIRECTORY,
    SKILLS_DIRECTORY,
    ProjectDirectory,
)
from sidecar.project.skill_source import SkillSource, serialize_skill_source
from sidecar.render import file_sync, markers
from sidecar.store.disk import LOCAL_DIRECTORY
from sidecar.store.ledger import LEDGER_DIRECTORY

USER_RULES_FILE_NAME = "your-rules.md"


class Uninstaller(Struct):
    """Removes ba-sidecar from the project at `root`, and collects messages on what it did."""

    root: Path
    messages: list[str] = []
    problems: list[str] = []  # what could not be removed

    def remove_hooks(self) -> None:
        for path in hook_settings.CLAUDE_SETTINGS_PATH, hook_settings.CODEX_SETTINGS_PATH:
            if hook_settings.uninstall_hooks(self.root, path):
                self.messages.append(f"removed the hooks from {path}")
                self._remove_empty_parents([path])

    def remove_outputs(self) -> None:
        """Restore adopted files, and remove each rendered file and block that has no edits."""
        sidecar = ProjectSidecar(self.root)
        with sidecar.open_editor() as editor:
            state = editor.state
            for skill in state.get_managed_skills().values():
                if skill.adoption and skill.adoption.path:
                    paths = [skill.adoption.path, *skill.adoption.duplicate_paths]
                    self._restore_skill(sidecar.directory, editor, editor.sources[skill.id], paths)
            report = sidecar.remove_outputs()
            errors_by_path = file_sync.find_modified_outputs(self.root, state)
            paths = list(state.rendered_files)

        self.messages += [f"removed {path}" for path in report.removed]
        self.messages += [f"removed the ba-sidecar block from {path}" for path in report.updated]
        for path, error in errors_by_path.items():
            if isinstance(error, markers.UnadoptedFileError):
                self.messages.append(f"kept {path}, which has your edits")
                report.problems = [text for text in report.problems if text != format_error(error)]
        self.problems += report.problems
        self._remove_merge_attributes(paths)
        for belief_file in self.root.glob(f"{SKILLS_DIRECTORY}/*/belief.yaml"):
            belief_file.unlink()
        self._remove_empty_parents(report.removed)

    def delete_evidence(self) -> None:
        """Delete the ledger, its copy in the git directory, and the unedited files of .ba/."""
        shared_directory = find_shared_directory(self.root)
        if (self.root / ".ba").is_dir():
            self._delete_unedited_files(ProjectSidecar(self.root))
        for directory in (
            self.root / LEDGER_DIRECTORY,
            self.root / LOCAL_DIRECTORY,
            shared_directory,
        ):
            if directory and os.path.lexists(directory):
                if directory.is_symlink():
                    self.problems.append(f"{directory}: a symlink; delete its target yourself")
                    continue
                shutil.rmtree(directory)
                self.messages.append(f"deleted {os.path.relpath(directory, self.root)}")
                with suppress(OSError):  # it contains user-owned files, or another project's
                    directory.parent.rmdir()
        kept_files = (file for file in (self.root / ".ba").rglob("*") if not file.is_dir())
        self.messages += sorted(f"kept {file.relative_to(self.root)}" for file in kept_files)

    def _restore_skill(
        self,
        project: ProjectDirectory,
        editor: OverruleEditor,
        source: SkillSource,
        paths: list[str],
    ) -> None:
        """Write the skill.md of `source` to the unedited ones of `paths`, where it came from.

        The skill.md is deleted only if the adopted file now has its content.
        """
        content = project.resolve_path(project.get_source_path(source.id)).read_bytes()
        restored_paths = []
        for path in paths:
            with suppress(SidecarError):  # `remove_outputs` reports the file
                check_overwritable(project, editor.state, path, content)
                restored_paths.append(path)
        write_plain_files(project, editor, content, restored_paths)
        self.messages += [f"restored {path}" for path in restored_paths]
        if source.path in restored_paths:
            release_skill(project, editor, source)

    def _remove_merge_attributes(self, paths: list[str]) -> None:
        attributes_file = self.root / file_sync.GITATTRIBUTES_PATH
        old_content = filesystem.read_bytes_if_exists(attributes_file)
        # An attribute names the target of a symlink.
        real_paths = [os.path.relpath((self.root / path).resolve(), self.root) for path in paths]
        file_sync.remove_merge_attributes(self.root, [*paths, *real_paths])
        file_sync.remove_merge_attributes(self.root, [file_sync.GITATTRIBUTES_PATH])
        if filesystem.read_bytes_if_exists(attributes_file) != old_content:
            self.messages.append(f"removed ba-sidecar's lines from {file_sync.GITATTRIBUTES_PATH}")

    def _delete_unedited_files(self, sidecar: ProjectSidecar) -> None:
        """Delete each file that is as ba-sidecar created it, and save the rules of people."""
        project = sidecar.directory
        initial_contents = {
            CONFIG_PATH: (PACKAGE_TEMPLATES_DIRECTORY / "config.yaml").read_bytes(),
            GITIGNORE_PATH: GITIGNORE_CONTENT.encode(),
            STANDALONE_MARKER_PATH: b"",
        }
        with sidecar.open_view() as view:
            for skill_id in view.load_sources():
                path = project.get_source_path(skill_id)
                initial_contents[path] = serialize_skill_source(SkillSource(skill_id))
            for skill in view.state.skills.values():
                self._save_user_rules(project, skill)
        for path, content in initial_contents.items():
            if filesystem.read_bytes_if_exists(self.root / path) == content:
                (self.root / path).unlink()
        self._remove_empty_parents(initial_contents)

    def _save_user_rules(self, project: ProjectDirectory, skill: SkillState) -> None:
        """Write the rules of `skill` that a person wrote or pinned. Only the ledger has them."""
        texts = [
            rule.text
            for rule in skill.rules.values()
            if rule.state == "pinned" or (rule.source == "person" and rule.state != "dropped")
        ]
        if texts:
            path = f"{os.path.dirname(project.get_source_path(skill.id))}/{USER_RULES_FILE_NAME}"
            file = project.resolve_path(path)
            new_content = "".join(f"- {text}\n" for text in dict.fromkeys(texts)).encode()
            old_content = filesystem.read_bytes_if_exists(file) or b""
            filesystem.write_atomically(file, old_content + new_content)
            self.messages.append(f"saved the rules that you wrote or pinned in {path}")

    def _remove_empty_parents(self, paths: Iterable[str]) -> None:
        for path in paths:
            for directory in Path(path).parents[:-1]:
                with suppress(OSError):
                    (self.root / directory).rmdir()
