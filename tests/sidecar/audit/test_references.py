"""Paths, scripts and identifiers that an instruction file names and the project lacks."""

import json
import shutil

import pytest

from tests.support.audit import list_findings, write_files

REMEDY = "correct or delete the reference"


@pytest.fixture
def project(repo):
    write_files(repo, "src/shop/cart.py", "src/shop/tax_rates.py", "src/old/api.py", "ci.yaml")
    write_files(repo, "packages/web/src/app.ts", "docs/guide.md")
    repo.write_file(".gitignore", "src/shop/version.py\n")
    repo.write_file("src/main.py", "open('report_data.py', 'w')\ndef load_cart(): ...\n")
    repo.commit_all()
    return repo


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("Prices are in `src/shop/pricing.py`.", "src/shop/pricing.py"),
        ("Prices are in `src/shop/pricing.py:12`.", "src/shop/pricing.py"),
        ("Prices are in src/shop/pricing.py.", "src/shop/pricing.py"),
        ("See `price_list.py`.", "price_list.py"),
        ("- `src/billing/`: invoices", "src/billing/"),
        ("See [the design](docs/design.md#top).", "docs/design.md"),
        ("@docs/design.md", "docs/design.md"),
        ("Start it with `python src/serve.py --port 1`.", "src/serve.py"),
        ("Test with `cd packages/api && make`.", "packages/api/"),
    ],
)
def test_missing_path_is_reported(project, text, path):
    project.write_file("CLAUDE.md", f"# Shop\n\n{text}\n")
    expected = f"CLAUDE.md:3: `{path}` does not exist; {REMEDY}"
    assert list_findings(project, "missing_path") == [expected]


def test_text_that_only_resembles_a_missing_path_is_not_reported(project):
    lines = [
        "`src/app.ts` is relative to a package, and so are `shop/cart.py` and `src/app`.",
        "`src/shop/version.py` is ignored, and `packages/web/dist/app.js` is built.",
        "Helpers go in modules such as `src/shop/dates.py`.",
        "Create `src/shop/orders.py` first.",
        "Do not keep a `src/shop/helpers.py`.",
        "`src/shop/coupons.py` was removed.",
        "`src/shop/my_feature.py`, `src/shop/<name>.py`, `src/**/*.py`, `src/shop/vN/`",
        "Push to `docs/typo` or `origin/main`, using `net/http` and `src/shop.Cart`.",
        "`/etc/shop/rc.toml`, `~/shop/rc.toml`, `../other/setup.py`, `.state/plan.md`",
        "`report_data.py` comes from the code.",
        "Ask @alice about `@docs/design.md` and [this](https://example.invalid/a.md).",
        "<!-- `src/shop/pricing.py` -->",
        "```python\nopen('src/shop/pricing.py')\n```",
    ]
    project.write_file("CLAUDE.md", "\n\n".join(lines))
    project.write_file("tests/fixtures/one/AGENTS.md", "See `src/shop/pricing.py`.")
    project.write_file(".claude/skills/any/SKILL.md", "See `src/shop/pricing.py`.")
    project.write_file("packages/web/AGENTS.md", "See [the app](src/app.ts) and `./src/app.ts`.")
    assert list_findings(project, "missing_path") == []


def test_new_location_is_named(project):
    project.run_git("mv", "src/shop/cart.py", "src/shop/basket.py")
    project.run_git("mv", "src/old/api.py", "src/api.py")
    (project / "src/old").rmdir()
    project.commit_all()
    project.run_git("mv", "src/shop/basket.py", "src/basket.py")
    project.commit_all()
    project.write_file("CLAUDE.md", "`src/shop/cart.py`\n`src/tax_rates.py`\n`ci.yml`\n`src/old`\n")
    assert list_findings(project, "missing_path") == [
        "CLAUDE.md:1: `src/shop/cart.py` does not exist; change it to `src/basket.py`",
        "CLAUDE.md:2: `src/tax_rates.py` does not exist; change it to `src/shop/tax_rates.py`",
        "CLAUDE.md:3: `ci.yml` does not exist; change it to `ci.yaml`",
        f"CLAUDE.md:4: `src/old` does not exist; {REMEDY}",
    ]


def test_entry_of_a_directory_tree_has_its_full_path(project):
    tree = "src/\n├── shop/\n│   ├── cart.py  # totals\n│   └── stock.py\n└── main.py"
    project.write_file("CLAUDE.md", f"```\n{tree}\n```\n")
    expected = f"CLAUDE.md:5: `src/shop/stock.py` does not exist; {REMEDY}"
    assert list_findings(project, "missing_path") == [expected]


@pytest.mark.parametrize("prefix", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_linked_and_imported_files_are_audited_once(project, prefix, newline):
    project.write_file("AGENTS.md", f"{prefix}@docs/guide.md{newline}")
    project.write_file("docs/guide.md", f"{prefix}# Guide{newline * 2}`src/shop/stock.py`{newline}")
    (project / "CLAUDE.md").symlink_to("AGENTS.md")
    expected = f"docs/guide.md:3: `src/shop/stock.py` does not exist; {REMEDY}"
    assert list_findings(project, "missing_path") == [expected]
    assert list_findings(project, "unread_text") == []


def test_path_outside_a_sparse_checkout_exists(project):
    project.run_git("sparse-checkout", "set", "docs")
    project.write_file("CLAUDE.md", "`shop/cart.py` and [the app](packages/web/src/app.ts)")
    assert list_findings(project, "missing_path") == []


def test_project_outside_git_is_audited(project):
    shutil.rmtree(project / ".git")
    project.write_file("CLAUDE.md", "`src/shop/cart.py` and `src/shop/stock.py`")
    expected = f"CLAUDE.md:1: `src/shop/stock.py` does not exist; {REMEDY}"
    assert list_findings(project, "missing_path") == [expected]


def test_identifier_is_checked_only_if_source_file_is_named(project):
    project.write_file(
        "CLAUDE.md", "- `main.py`: `load_cart()`, `drop_cart()`\n- Use `apply_patch`."
    )
    expected = f"CLAUDE.md:1: `drop_cart` occurs nowhere in the code; {REMEDY}"
    assert list_findings(project, "missing_symbol") == [expected]


@pytest.mark.parametrize(
    ("command", "noun"),
    [
        ("npm run test:e2e", "script"),
        ("pnpm --filter web typecheck", "script"),
        ("make deploy", "make target"),
        ("just deploy", "just recipe"),
        ("mise run deploy", "mise task"),
    ],
)
def test_only_the_undefined_task_is_reported(repo, command, noun):
    repo.write_file("package.json", json.dumps({"devDependencies": {"prisma": "1"}}))
    repo.write_file("web/package.json", json.dumps({"scripts": {"ui:build": "vite"}}))
    repo.write_file("template/package.json", "{{ invalid }}")
    repo.write_file("Makefile", "CC := cc\ninclude rules.mk\nall check: main.o\n%.o: %.c\n")
    repo.write_file("rules.mk", "lint:\n")
    repo.write_file("justfile", "alias t := test\n@test *args:\n")
    repo.write_file("mise.toml", '[tasks."test:ci"]\nalias = "ci"\n')
    repo.write_file("mise-tasks/lint/_default", "")
    repo.write_file("mise-tasks/lint/go.sh", "")
    valid_commands = (
        "pnpm --filter web ui:build && yarn ui:build && bun run prisma && bun test && pnpm install"
        "; bun run main.ts; npm run <script>; make check; make lint; make main.o; just t; just test"
        "; mise run test:ci; mise run ci; mise run lint; mise run lint:go  # make nothing"
    )
    text = f"There is no `make clean`.\n```sh\n{valid_commands}\n{command}\n{command}\n```\n"
    repo.write_file("CLAUDE.md", text)
    assert list_findings(repo, "missing_script") == [
        f"CLAUDE.md:4: `{command}`: the project has no such {noun}; define it, or correct the line"
    ]


def test_makefile_with_a_catch_all_rule_has_every_target(repo):
    repo.write_file("Makefile", "all:\n%:\n\tsphinx-build -M $@\n")
    repo.write_file("CLAUDE.md", "Run `make html`.")
    assert list_findings(repo, "missing_script") == []
