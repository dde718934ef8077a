"""The backends that store a `Sidecar`'s config and skills, in memory or in project files."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from sidecar.api.belief_files import BeliefFileWriter
from sidecar.core import filesystem
from sidecar.core.changes import EvolveReport
from sidecar.core.errors import SidecarError
from sidecar.evolve.status import SkillStatus
from sidecar.project import skill_source
from sidecar.project.config import Config, WriterConfig
from sidecar.project.directory import ProjectDirectory
from sidecar.project.skill_source import SkillSource, SkillSourceMap
from sidecar.project.templates import TemplateRenderer, load_template_overrides
from sidecar.render import file_sync, symlinks
from sidecar.render.offers import SkillOffer
from sidecar.render.targets import OutputFile, build_outputs
from sidecar.store.base import StateStore
from sidecar.store.disk import DiskStore, ReadOnlyStore
lazy from sidecar.llm.budget import DailyCallBudget
lazy from sidecar.llm.caller import ModelCaller
lazy from sidecar.render.parser import recover_source_content
lazy from sidecar.writers.model_writer import ModelWriter


class MemoryBackend:
    """A backend that uses no files."""

    def __init__(self, config: Config) -> None:
        self.store = StateStore()
        self._config = config
        self._sources: dict[str, SkillSource] = {}

    def load_config(self) -> Config:
        return self._config

    def load_templates(self) -> TemplateRenderer:
        return TemplateRenderer({}, self.store.index.cache_result)

    def create_writer(self, writer_config: WriterConfig) -> ModelWriter | None:
        return None

    def read_sources(self) -> SkillSourceMap:
        return SkillSourceMap(self._sources)

    def add_source(self, source: SkillSource) -> None:
        self._sources[source.id] = source

    def restore_sources(self) -> None:
        """Do nothing, since a source in memory cannot go missing."""

    def publish_outputs(
        self,
        build_offers: Callable[[], list[SkillOffer]],
        compute_statuses: Callable[[], list[SkillStatus]],
    ) -> EvolveReport:
        return EvolveReport()


class ProjectBackend:
    """A backend on a project's files. Call its methods inside a transaction of `store`."""

    def __init__(
        self, root: Path, lock_timeout: float | None = None, read_only: bool = False
    ) -> None:
        self.project = ProjectDirectory(root)
        self.root = self.project.root
        if not self.root.is_dir():
            raise SidecarError(
                f"{self.root}: no such directory; create the project directory first"
            )
        store_class = ReadOnlyStore if read_only else DiskStore
        self.store = store_class(self.root, lock_timeout)
        self.created_paths: list[str] = []  # paths that no report has listed yet
        self.rendered_paths: list[str] = []  # the output paths of the last `publish_outputs`
        self.adopted_texts: set[str] = set()  # the texts of files that have just been adopted
        self._belief_writer = BeliefFileWriter(self.root)

    def initialize_project(self, verify: str = "") -> None:
        """Create the missing files of `.ba`. A new config gets `verify` as its verifier."""
        self.created_paths += self.project.initialize_files(verify)
        self.store.ledger.create_shared_directory()

    def copy_read_only(self) -> Self:
        """Return a backend on the same project that writes no file."""
        backend = type(self)(self.root, self.store.lock_timeout, read_only=True)
        backend.store.copy_state(self.store)
        return backend

    def load_config(self) -> Config:
        return self.project.load_config()

    def load_templates(self) -> TemplateRenderer:
        return TemplateRenderer(load_template_overrides(self.root), self.store.index.cache_result)

    def create_writer(self, writer_config: WriterConfig) -> ModelWriter | None:
        budget = DailyCallBudget(writer_config.daily_calls, "daily_calls", self.root)
        return ModelWriter(ModelCaller(writer_config, self.root, budget))

    def read_sources(self) -> SkillSourceMap:
        """Return the source of each managed skill that has one."""
        state = self.store.state
        sources = self.project.load_sources(state.get_skill_variants())
        for skill_id, skill in state.skills.items():
            if skill.is_ejected:
                sources.pop(skill_id, None)
            elif skill.adoption and skill.adoption.path:
                adopted_path = skill.adoption.path
                sources[skill_id] = self._load_adopted_source(sources, skill_id, adopted_path)
        return sources

    def add_source(self, source: SkillSource) -> None:
        self.created_paths.append(self.project.add_source(source))

    def restore_sources(self) -> None:
        """Write the skill.md of each adopted skill that has lost it."""
        state = self.store.state
        sources = self.project.load_sources(state.get_skill_variants())
        for skill_id, skill in state.get_managed_skills().items():
            if skill.adoption and skill.adoption.path and skill_id not in sources:
                content = recover_source_content(self.project, skill_id, skill.adoption.path)
                path = self.project.get_source_path(skill_id)
                filesystem.write_atomically(self.project.resolve_path(path), content)
                self.created_paths.append(path)

    def publish_outputs(
        self,
        build_offers: Callable[[], list[SkillOffer]],
        compute_statuses: Callable[[], list[SkillStatus]],
    ) -> EvolveReport:
        """Write the output files of the offers, and the belief files of the statuses."""
        expected_outputs = self._build_outputs(build_offers())
        self.rendered_paths = [output.path for output in expected_outputs]
        report = EvolveReport(created=self.created_paths)
        self.created_paths = []
        file_sync.publish_outputs(
            self.root, self.store, expected_outputs, report, self.adopted_texts
        )
        symlinks.update_resource_links(self.root, self.store.state)
        self._belief_writer.update_files(compute_statuses())
        return report

    def remove_outputs(self) -> EvolveReport:
        """Remove each rendered file and block that has no edits, and the links beside them."""
        report = EvolveReport()
        file_sync.publish_outputs(self.root, self.store, [], report, adopted_texts=set())
        symlinks.update_resource_links(self.root, self.store.state)
        return report

    def check_outputs(self, offers: list[SkillOffer]) -> EvolveReport:
        """Return what `publish_outputs` would do to the output files of `offers`."""
        report = EvolveReport()
        file_sync.check_outputs(self.root, self.store.state, self._build_outputs(offers), report)
        return report

    def _load_adopted_source(
        self, sources: SkillSourceMap, skill_id: str, path: str
    ) -> SkillSource:
        """Return the source of the skill that was adopted from `path`.

        A missing skill.md is rebuilt from that file, which rendering would otherwise empty.
        """
        if skill_id in sources:
            source = sources[skill_id]
            front_matter = self.project.read_front_matter(skill_id)
            return self.project.build_adopted_source(source, path, front_matter)
        content = recover_source_content(self.project, skill_id, path)
        source_path = self.project.get_source_path(skill_id)
        source = skill_source.parse_skill_source(content, skill_id, source_path)
        if source.id != skill_id:
            raise SidecarError(f"{source_path}: its id should be {skill_id}")
        front_matter = skill_source.extract_front_matter(content.decode())
        return self.project.build_adopted_source(source, path, front_matter)

    def _build_outputs(self, offers: list[SkillOffer]) -> list[OutputFile]:
        skills = self.store.state.skills
        parent_offers = [offer for offer in offers if offer.skill_id in skills]
        split_offers = [offer for offer in offers if offer.skill_id not in skills]
        targets = self.load_config().resolve_targets()
        return list(build_outputs(targets, parent_offers, split_offers, self.load_templates()))


Backend = MemoryBackend | ProjectBackend
