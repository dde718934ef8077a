"""Synchronize the project's files with the rendered outputs, without overwriting user text."""

import logging
import re
from collections.abc import Iterable, Set
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from bayes.ledger_entries import RenderEntry
from sidecar.core import filesystem
from sidecar.core.changes import EvolveReport
from sidecar.core.errors import SidecarError, format_error
from sidecar.render import markers
from sidecar.render.targets import OutputFile
from sidecar.store.disk import DiskStore
from sidecar.store.state import ProjectState
from wrappers.harnesses.instruction_files import CODEX_INSTRUCTIONS_PATH
lazy from sidecar.render.size_limits import describe_unread_block

log = logging.getLogger("sidecar")

GITATTRIBUTES_PATH = ".gitattributes"


class _FileEdit(Struct):
    """A planned change to one file. A text of None means that the file does not exist."""

    output: OutputFile
    path: Path
    old_text: str | None
    new_text: str | None

    @property
    def changes_file(self) -> bool:
        return self.new_text != self.old_text


def publish_outputs(
    root: Path,
    store: DiskStore,
    outputs: Iterable[OutputFile],
    report: EvolveReport,
    adopted_texts: Set[str],
) -> None:
    """Write `outputs`, remove obsolete files, and list the changes and problems in `report`.

    The ledger is sealed first, so that changed text is never on disk without its evidence.
    `adopted_texts` are user-owned texts that are saved in a skill.md, and so may be replaced.
    """
    edits = _plan_edits(root, store.state, outputs, report, adopted_texts)
    should_seal = False
    for edit in edits:
        is_new_content = _record_output(store, edit.output)
        if is_new_content and edit.changes_file:
            should_seal = True
    if should_seal:
        report.sealed = store.seal_ledger()
    store.flush_changes()
    edits = [edit for edit in edits if edit.changes_file]
    generated_paths = [edit.path for edit in edits if edit.new_text and not edit.output.is_block]
    edits += _plan_merge_attributes(root, generated_paths, report)
    for edit in edits:
        _apply_edit(edit, root, report)
        if edit.output.path == CODEX_INSTRUCTIONS_PATH and (message := describe_unread_block(root)):
            log.warning(message)


def check_outputs(
    root: Path, state: ProjectState, outputs: Iterable[OutputFile], report: EvolveReport
) -> None:
    """List in `report` the files that `publish_outputs` would change."""
    for edit in _plan_edits(root, state, outputs, report, adopted_texts=set()):
        if edit.changes_file:
            _report_edit(edit, report)


def get_managed_paths(state: ProjectState) -> set[str]:
    """Return the paths that ba-sidecar may rewrite, whose changes are not an agent's work."""
    return {GITATTRIBUTES_PATH, *state.rendered_files}


def has_merged_files(root: Path, paths: Iterable[str]) -> bool:
    """Return whether any of `paths` is the result of a union merge, and must be rendered again."""
    return any(
        markers.is_union_merged(_read_text(root / path) or "")
        for path in paths
        if filesystem.get_file_signature(root / path)
    )


def find_modified_outputs(root: Path, state: ProjectState) -> dict[str, Exception]:
    """Map the path of each rendered file that can no longer be updated to the error."""
    errors: dict[str, Exception] = {}
    for path, entry in sorted(state.rendered_files.items()):
        if not entry.checksum:
            continue
        output = OutputFile(path, text="", is_block=entry.is_block)
        try:
            _plan_edit(output, root / path, state, adopted_texts=set(), is_target=True)
        except (SidecarError, OSError) as error:
            errors[path] = error
    return errors


def remove_merge_attributes(root: Path, paths: Iterable[str]) -> None:
    """Remove `paths` from .gitattributes, so that git merges them as ordinary files."""
    attributes_path = filesystem.resolve_project_path(root, GITATTRIBUTES_PATH)
    old_lines = (_read_text(attributes_path) or "").splitlines(keepends=True)
    removed_lines = set(map(_format_merge_attribute, paths))
    new_lines = [line for line in old_lines if line.strip() not in removed_lines]
    if [line.strip() for line in new_lines] == [_format_merge_attribute(GITATTRIBUTES_PATH)]:
        attributes_path.unlink()
    elif new_lines != old_lines:
        _write_text(attributes_path, "".join(new_lines))


def _plan_edits(
    root: Path,
    state: ProjectState,
    outputs: Iterable[OutputFile],
    report: EvolveReport,
    adopted_texts: Set[str],
) -> list[_FileEdit]:
    """Return an edit for each output and each obsolete file. Add errors to `report.problems`."""
    outputs_by_path = {output.path: output for output in outputs}
    # Check every path ever rendered, because git or a crash can restore a removed file.
    obsolete_outputs = [
        OutputFile(path, text="", is_block=entry.is_block)
        for path, entry in sorted(state.rendered_files.items())
        if path not in outputs_by_path
    ]
    edits: dict[Path, _FileEdit] = {}
    for output in [*outputs_by_path.values(), *obsolete_outputs]:
        is_target = output.path in outputs_by_path
        try:
            path = filesystem.resolve_project_path(root, output.path)
            # One target may be a symbolic link to another.
            if path not in edits:
                edits[path] = _plan_edit(output, path, state, adopted_texts, is_target=is_target)
        except (SidecarError, OSError) as error:
            if is_target or state.rendered_files[output.path].checksum:
                report.problems.append(format_error(error))
    return list(edits.values())


def _plan_edit(
    output: OutputFile,
    path: Path,
    state: ProjectState,
    adopted_texts: Set[str],
    *,
    is_target: bool,
) -> _FileEdit:
    """Return the edit that puts `output` at `path`. Raise `SidecarError` if it would lose text.

    `is_target` is false for an obsolete file, which is not among the current outputs.
    """
    old_text = _read_text(path)
    no_change = _FileEdit(output, path, old_text, new_text=old_text)
    text = markers.append_checksum_line(output.text, output.comment_prefix) if output.text else ""
    prefix = ""
    managed_text = old_text
    suffix = ""
    if output.is_block:
        prefix, managed_text, suffix = markers.split_block(old_text or "", output.path)
        if managed_text is None and is_target and markers.has_valid_checksum(prefix):
            # The entire file was generated for a target of another kind.
            managed_text = prefix
            prefix = ""
    if text and managed_text and _has_same_lines(managed_text, text):
        return no_change
    if managed_text and managed_text.strip():
        if not (is_target and old_text in adopted_texts):
            markers.check_replaceable(
                managed_text, state.rendered_line_digests, output.path, block=output.is_block
            )
    elif not text and (is_target or managed_text is None or not output.is_block):
        # There is nothing to write, and no generated text or obsolete markers to remove.
        return no_change
    newline = "\r\n" if "\r\n" in (old_text or "") else "\n"
    if not output.is_block:
        new_text = text.replace("\n", newline)
    elif is_target:
        # Even an empty block keeps its markers, at the position that the user chose.
        new_text = markers.join_block(prefix, text, suffix, newline)
    else:
        new_text = prefix + suffix
    if output.is_block and old_text and not old_text.endswith("\n"):
        # Add no final newline, so that removing the block restores the file exactly.
        new_text = new_text.removesuffix(newline)
    return _FileEdit(output, path, old_text, new_text or None)


def _has_same_lines(first: str, second: str) -> bool:
    return markers.split_normalized_lines(first) == markers.split_normalized_lines(second)


def _record_output(store: DiskStore, output: OutputFile) -> bool:
    """Append a `RenderEntry` if the checksum of `output` has changed, and return whether it has."""
    checksum = markers.compute_checksum(output.text) if output.text else ""
    previous_entry = store.state.rendered_files.get(output.path)
    previous_checksum = previous_entry.checksum if previous_entry else ""
    if checksum == previous_checksum:
        return False
    new_digests = markers.compute_line_digests(output.text) - store.state.rendered_line_digests
    entry = RenderEntry(
        path=output.path,
        is_block=output.is_block,
        checksum=checksum,
        offer_ids=output.offer_ids,
        line_digests=tuple(sorted(new_digests)),
    )
    store.append_entry(entry)
    return True


def _plan_merge_attributes(
    root: Path, generated_paths: list[Path], report: EvolveReport
) -> list[_FileEdit]:
    """Return the edit to .gitattributes, if any, that sets `merge=union` for `generated_paths`.

    A merge then keeps the lines of both sides, and the next command renders the file again.
    """
    if not generated_paths:
        return []
    try:
        attributes_path = filesystem.resolve_project_path(root, GITATTRIBUTES_PATH)
    except SidecarError as error:
        report.problems.append(str(error))
        return []
    old_text = _read_text(attributes_path)
    new_text = old_text or ""
    existing_lines = set(markers.split_normalized_lines(new_text))
    relative_paths = [path.relative_to(root).as_posix() for path in generated_paths]
    required_lines = map(_format_merge_attribute, [GITATTRIBUTES_PATH, *relative_paths])
    missing_lines = [line for line in required_lines if line not in existing_lines]
    if not missing_lines:
        return []
    if new_text and not new_text.endswith("\n"):
        new_text += "\n"
    new_text += "".join(f"{line}\n" for line in missing_lines)
    return [_FileEdit(OutputFile(GITATTRIBUTES_PATH, text=""), attributes_path, old_text, new_text)]


def _format_merge_attribute(path: str) -> str:
    """Return the .gitattributes line for `path`, with `?` for characters that need quoting."""
    pattern = re.sub(r'[][\s*"\\]', "?", path)
    return f"/{pattern} merge=union"


def _apply_edit(edit: _FileEdit, root: Path, report: EvolveReport) -> None:
    """Write or delete the file of `edit`, and add the result to `report`."""
    try:
        if edit.new_text is None:
            edit.path.unlink()
        else:
            _write_text(edit.path, edit.new_text)
    except OSError as error:
        report.problems.append(f"{edit.output.path}: {error.strerror}")
        return
    _report_edit(edit, report)
    if edit.new_text is None and edit.path.name == "SKILL.md" and edit.path.parent != root:
        # The directory stays if it contains user-owned files.
        with suppress(OSError):
            edit.path.parent.rmdir()


def _report_edit(edit: _FileEdit, report: EvolveReport) -> None:
    if edit.new_text is None:
        report.removed.append(edit.output.path)
    elif edit.old_text is None:
        report.created.append(edit.output.path)
    else:
        report.updated.append(edit.output.path)


def _read_text(path: Path) -> str | None:
    """Return the text at `path`, or None. `_write_text` restores its bytes even if not UTF-8."""
    content = filesystem.read_bytes_if_exists(path)
    return None if content is None else content.decode(errors="surrogateescape")


def _write_text(path: Path, text: str) -> None:
    filesystem.write_atomically(path, text.encode(errors="surrogateescape"))
