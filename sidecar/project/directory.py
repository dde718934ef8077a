"""Locate, create and load the user-owned files in a project's .ba/ directory."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from msgspec import structs

from sidecar.core import filesystem
from sidecar.core.errors import SidecarError
from sidecar.core.shared_directory import GITIGNORE_PATH
from sidecar.core.skill_names import slugify_skill_id
from sidecar.core.yaml_quoting import quote_yaml_string
from sidecar.project import skill_source
from sidecar.project.config import Config
from sidecar.project.skill_source import SkillSource, SkillSourceMap
from wrappers.project_root import is_home_directory, list_checkout_roots
lazy from sidecar.core import yaml_loader

CONFIG_PATH = ".ba/config.yaml"
SKILLS_DIRECTORY = ".ba/skills"
TEMPLATES_DIRECTORY = ".ba/templates"
PACKAGE_TEMPLATES_DIRECTORY = Path(__file__).parent.parent / "templates"

GITIGNORE_CONTENT = "/local/\n/ledger/open.jsonl\n/skills/*/belief.yaml\n*.ba-draft\n"


def check_implicit_root(root: Path) -> None:
    """Raise `SidecarError` if using `root` as a project would initialize the home directory."""
    if is_home_directory(root) and not (root / ".ba").is_dir():
        raise SidecarError(
            f"{root}: the home directory is not a project; "
            "change to a project's directory, or make it one with: ba-sidecar init"
        )


def list_resource_files(path: Path) -> tuple[str, ...]:
    """Return the names of the scripts and references next to `path`, if it is a SKILL.md."""
    directory = path.parent
    if path.name.lower() != "skill.md" or not directory.is_dir() or (directory / ".ba").exists():
        return ()
    names = set(os.listdir(directory)) - {path.name, "belief.yaml", "__pycache__"}
    return tuple(sorted(name for name in names if not name.startswith(".")))


# `watch` and `record` reload these files for every run, so parse results are cached by content.
@lru_cache(maxsize=8)
def _parse_config(content: bytes) -> Config:
    return yaml_loader.decode_yaml(content, Config, CONFIG_PATH)


_parse_source = lru_cache(maxsize=4096)(skill_source.parse_skill_source)


class ProjectDirectory:
    """The user-owned files of the project at `root`. String paths are relative to `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._source_paths_by_id: dict[str, str] = {}  # as of the last `load_sources` call

    def resolve_path(self, relative_path: str) -> Path:
        """Return the real path of `relative_path`. Reject one that is outside the project."""
        return filesystem.resolve_project_path(self.root, relative_path)

    def initialize_files(self, verify: str = "") -> list[str]:
        """Create .gitignore and config.yaml if they are missing. Return the paths created."""
        config = (PACKAGE_TEMPLATES_DIRECTORY / "config.yaml").read_bytes()
        if verify:
            config += f"\nverify: {quote_yaml_string(verify)}\n".encode()
        else:
            config = self._read_inherited_config() or config
        created_paths = []
        for path, content in ((GITIGNORE_PATH, GITIGNORE_CONTENT.encode()), (CONFIG_PATH, config)):
            if self._create_file(path, content):
                created_paths.append(path)
        return created_paths

    def check_initialized(self) -> None:
        """Raise `SidecarError` if .ba/ was removed, as by a checkout during a long process."""
        if not (self.root / GITIGNORE_PATH).exists():
            raise SidecarError(
                f"{GITIGNORE_PATH}: missing, as on a branch that predates ba-sidecar, "
                "so nothing is written; switch back, or run: ba-sidecar init"
            )

    def load_config(self) -> Config:
        return _parse_config(self._read_file(CONFIG_PATH) or self._read_inherited_config())

    def load_sources(self, known_ids: Iterable[str]) -> SkillSourceMap:
        """Load every skill.md, by skill id.

        A file without an `id` key gets the one of `known_ids` whose slug is the name of its
        directory, or else that name itself.
        """
        ids_by_slug = {slugify_skill_id(skill_id): skill_id for skill_id in known_ids}
        sources = SkillSourceMap()
        self._source_paths_by_id = {}
        for path in self.list_source_paths():
            directory_name = path.split("/")[-2]
            default_id = ids_by_slug.get(directory_name, directory_name)
            source = _parse_source(self._read_file(path), default_id, path)
            if source.id in sources:
                raise SidecarError(f"{path}: another skill.md has the same id; change one of them")
            sources[source.id] = source
            self._source_paths_by_id[source.id] = path
        return sources

    def build_adopted_source(self, source: SkillSource, path: str, head: str) -> SkillSource:
        """Return `source` with what is required to render it at `path`, under the text `head`."""
        return structs.replace(
            source, path=path, head=head, files=list_resource_files(self.root / path)
        )

    def read_front_matter(self, skill_id: str) -> str:
        """Return the front matter of the skill's skill.md, verbatim."""
        path = self.get_source_path(skill_id)
        text = skill_source.decode_text(self._read_file(path), path)
        return skill_source.extract_front_matter(text)

    def get_source_path(self, skill_id: str) -> str:
        """Return the path that the skill's skill.md was loaded from, or else its default path."""
        return (
            self._source_paths_by_id.get(skill_id)
            or f"{SKILLS_DIRECTORY}/{slugify_skill_id(skill_id)}/skill.md"
        )

    def list_source_paths(self) -> list[str]:
        """Return the path of each skill.md. Accept SKILL.md too, as a case-insensitive OS does."""
        skills_directory = self.root / SKILLS_DIRECTORY
        if not skills_directory.is_dir():
            return []
        paths = []
        for directory_name in sorted(os.listdir(skills_directory)):
            for filename in ("skill.md", "SKILL.md"):
                path = f"{SKILLS_DIRECTORY}/{directory_name}/{filename}"
                if os.path.isfile(f"{self.root}/{path}"):
                    paths.append(path)
                    break
        return paths

    def add_source(self, source: SkillSource) -> str:
        """Create the skill.md of `source`, and return its path."""
        path = self.get_source_path(source.id)
        if not self._create_file(path, skill_source.serialize_skill_source(source)):
            raise SidecarError(f"{path}: belongs to a skill with another id; rename its directory")
        return path

    def list_input_paths(self) -> list[str]:
        """Return every user-owned file that rendering depends on."""
        template_names = sorted(p.name for p in (self.root / TEMPLATES_DIRECTORY).glob("*.j2"))
        template_paths = [f"{TEMPLATES_DIRECTORY}/{name}" for name in template_names]
        return [CONFIG_PATH, *self.list_source_paths(), *template_paths]

    def _read_inherited_config(self) -> bytes:
        """Return the main checkout's config, if this is a linked worktree that has none."""
        if (self.root / CONFIG_PATH).exists():
            return b""
        main_root = list_checkout_roots(self.root)[0]
        return ProjectDirectory(main_root)._read_file(CONFIG_PATH)

    def _read_file(self, relative_path: str) -> bytes:
        """Return the content of a file, which is empty if the file is missing."""
        return filesystem.read_bytes_if_exists(self.resolve_path(relative_path)) or b""

    def _create_file(self, relative_path: str, content: bytes) -> bool:
        """Create a file unless it exists. Return whether it was created."""
        path = self.resolve_path(relative_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            # Create exclusively: a rename could replace a file that the user's editor is saving.
            with open(path, "xb") as file:
                file.write(content)
        except FileExistsError:
            return False
        return True
