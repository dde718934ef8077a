"""Connect diagnosis to a backend's config, skills and instruction files."""

import re
from contextlib import suppress
from functools import cache

from bayes.ledger_entries import RunEntry
from sidecar.api.backends import Backend
from sidecar.core import filesystem
from sidecar.core.errors import SidecarError
from sidecar.core.transcript_redaction import redact_text
from sidecar.diagnosis.blinding import OfferRemover
from sidecar.diagnosis.case_loader import CaseLoader
from sidecar.diagnosis.service import DiagnosisService
from sidecar.llm.session import ModelSession
from sidecar.render.markers import BEGIN_MARKER, END_MARKER

# The project's file that each harness gives to its model, but does not put in its transcript.
_INSTRUCTION_FILES = {"claude-code": "CLAUDE.md", "codex": "AGENTS.md"}
_BLOCK_PATTERN = re.compile(f"{BEGIN_MARKER}.*?{END_MARKER}", re.DOTALL)


def create_diagnosis_service(backend: Backend, session: ModelSession) -> DiagnosisService:
    """Return a service for the runs in `backend`, which calls the model of `session`."""
    with backend.store.open_transaction() as state:
        bodies = {skill_id: source.body for skill_id, source in backend.read_sources().items()}
        skills = state.skills.values()
        remover = OfferRemover(
            rules=(rule.text for skill in skills for rule in skill.rules.values()),
            offer_texts=(
                *bodies.values(),
                *(body for skill in skills for body in skill.short_bodies.values()),
                *backend.load_templates().list_sources(),
            ),
        )

    @cache
    def read_instruction_file(name: str) -> str:
        content = b""
        # A link may lead to any file, so one that leaves the project is not followed.
        with suppress(SidecarError, OSError):
            content = filesystem.resolve_project_path(session.caller.root, name).read_bytes()
        return _BLOCK_PATTERN.sub("", content.decode("utf-8-sig", "replace"))

    def get_user_text(entry: RunEntry) -> str:
        texts = [bodies.get(run.skill_id, "") for run in entry.split_by_skill()]
        if name := _INSTRUCTION_FILES.get(entry.trajectory.harness):
            texts.append(read_instruction_file(name))
        return redact_text("\n".join(filter(None, texts)))

    loader = CaseLoader(backend.load_config().compile_formats(), remover, get_user_text)
    return DiagnosisService(backend.store, loader, session)
