"""The command behind `make bench-local`. It prints the report, and saves it with the runs."""

import os
from itertools import product
from pathlib import Path

import click
from msgspec import json

import sidecar.commands.main
from sidecar.core.errors import SidecarError
from sidecar.core.skill_names import slugify_skill_id

from .experiment import ARMS, FamilyExperiment
from .families import FAMILIES, LEARNING_TASK_COUNT, UNSEEN_TASK_COUNT
from .report import render_report


@click.command()
@click.option("--model", required=True)
@click.option("--out", "output_directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--family", "family_names", type=click.Choice(list(FAMILIES)), multiple=True)
@click.option("--arm", "arms", type=click.Choice(ARMS), multiple=True, default=ARMS)
@click.option(
    "--learning",
    "learning_count",
    type=click.IntRange(1, LEARNING_TASK_COUNT),
    default=LEARNING_TASK_COUNT,
)
@click.option(
    "--unseen", "unseen_count", type=click.IntRange(1, UNSEEN_TASK_COUNT), default=UNSEEN_TASK_COUNT
)
def main(
    model: str,
    output_directory: Path | None,
    family_names: tuple[str, ...],
    arms: tuple[str, ...],
    learning_count: int,
    unseen_count: int,
) -> None:
    if not model or not os.environ.get("OPENAI_BASE_URL"):
        raise SidecarError(
            "specify the server and its model: "
            "OPENAI_BASE_URL=http://127.0.0.1:8080/v1 make bench-local MODEL=NAME"
        )
    output_directory = output_directory or Path(".bench/local", slugify_skill_id(model))
    if not output_directory.exists():
        output_directory.mkdir(parents=True)
        (output_directory / ".gitignore").write_text("*\n")
    measured_names = [name for name, family in FAMILIES.items() if not family.is_development]
    experiments = [
        FamilyExperiment(name, model, output_directory)
        for name in dict.fromkeys(family_names or measured_names)
    ]
    # One arm of one family runs at a time, to benefit from the server's prompt cache.
    for experiment, arm in product(experiments, arms):
        experiment.run_arm(arm, learning_count, unseen_count)
    results = [result for experiment in experiments for result in experiment.load_results()]
    (output_directory / "results.jsonl").write_bytes(json.Encoder().encode_lines(results))
    report = render_report(model, experiments, results)
    (output_directory / "summary.md").write_text(report, "utf-8")
    click.echo(report, nl=False)


if __name__ == "__main__":
    sidecar.commands.main.main(main, "bench.local")
