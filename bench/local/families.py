"""Task families and their verifier. Each family has a convention that no prompt states.

The measured families must not change once a real model has run on them. Tune prompts on the
development families only.
"""

import datetime
import operator
import sqlite3
import sys
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from random import Random
from typing import NamedTuple

from ..paper.graders import database  # type: ignore[import-not-found]  # bench has no __init__

# Per family.
LEARNING_TASK_COUNT = 14
UNSEEN_TASK_COUNT = 25


class FamilyTask(NamedTuple):
    """The text that fills in the family's prompt, and the expected content of its output file."""

    question: str
    answer: str


class TaskFamily(NamedTuple):
    """A generator of similar tasks, and their verifier."""

    prompt: str  # ends with the question, so that all tasks share a cacheable prefix
    output_file: str
    generate_tasks: Callable[[], Iterator[FamilyTask]]
    placebo_rule: str  # plausible, but irrelevant to the convention
    is_equivalent: Callable[[str, str], bool] = operator.eq  # takes the actual and expected answer
    is_development: bool = False

    def list_tasks(self) -> list[FamilyTask]:
        """Return distinct tasks: first those for learning, then the unseen ones."""
        tasks = list(self.generate_tasks())
        return Random(0).sample(tasks, LEARNING_TASK_COUNT + UNSEEN_TASK_COUNT)

    def read_answer(self, workspace: Path) -> str:
        """Return the stripped content of the output file in `workspace`, or "" if it is missing."""
        path = workspace / self.output_file
        return path.read_text("utf-8", "replace").strip() if path.is_file() else ""


_CITIES = ("Paris", "Lima", "Oslo", "Cairo", "Tokyo", "Delhi", "Rome", "Quito")
_COMPARISONS = (("older", ">"), ("younger", "<"))
# Each city's youngest and oldest users are deleted, so including them changes every answer.
_USERS = [
    (city, age + 2 * city_index, None if 20 < age < 70 else "2024-01-01")
    for (city_index, city), age in product(enumerate(_CITIES), (5, 22, 29, 41, 50, 80))
]
# The names are a permutation, so that no result is sorted by name without ORDER BY.
USERS_TABLE = database.Table(
    name="users",
    columns={"id": "INT", "name": "TEXT", "city": "TEXT", "age": "INT", "deleted_at": "TEXT"},
    rows=[
        [user_id, f"user{user_id * 29 % len(_USERS):02}", *user]
        for user_id, user in enumerate(_USERS)
    ],
)
_CITY_CONDITIONS = {f"in {city}": f"city = '{city}'" for city in _CITIES}


def _build_age_conditions(ages: range) -> dict[str, str]:
    """Map the English text of each comparison with one of `ages` to its SQL."""
    return {
        f"{adjective} than {age}": f"age {symbol} {age}"
        for age, (adjective, symbol) in product(ages, _COMPARISONS)
    }


def _fetch_rows(query: str) -> list[str]:
    """Return the rows of `query`, or an empty list on an error. No correct result is empty."""
    try:
        return list(map(repr, database.execute_statement(USERS_TABLE, query).rows))
    except sqlite3.Error, MemoryError, ValueError:
        return []


def _has_same_rows(actual: str, expected: str) -> bool:
    return sorted(_fetch_rows(actual)) == sorted(_fetch_rows(expected))


def _has_same_ordered_rows(actual: str, expected: str) -> bool:
    return _fetch_rows(actual) == _fetch_rows(expected)


def _generate_queries() -> Iterator[FamilyTask]:
    measures = {"number": "COUNT(*)", "names": "name", "average age": "AVG(age)"}
    conditions = _CITY_CONDITIONS | _build_age_conditions(range(25, 65, 5))
    for (measure, column), (group, condition) in product(measures.items(), conditions.items()):
        query = f"SELECT {column} FROM users WHERE {condition} AND deleted_at IS NULL"
        yield FamilyTask(f"the {measure} of users {group}.", query)


def _generate_name_queries(suffix: str) -> Iterator[FamilyTask]:
    for group, condition in (_CITY_CONDITIONS | _build_age_conditions(range(30, 65))).items():
        query = f"SELECT name FROM users WHERE {condition} {suffix}"
        yield FamilyTask(f"the names of users {group}.", query)


def _generate_refunds() -> Iterator[FamilyTask]:
    rng = Random(0)
    for cents in rng.sample(range(100, 20_000), 100):
        item = rng.choice(("lamp", "book", "jacket", "kettle", "chair", "ticket"))
        yield FamilyTask(f"${cents / 100:.2f} for the {item}.", str(cents))


def _generate_meetings() -> Iterator[FamilyTask]:
    for offset in range(1000):
        day = datetime.date(2024, 1, 1) + datetime.timedelta(offset)
        yield FamilyTask(f"{day:%B} {day.day}, {day.year}.", f"{day:%d.%m.%Y}")


def _generate_settings() -> Iterator[FamilyTask]:
    subjects = ("CACHE", "QUEUE", "UPLOAD", "SESSION", "EMAIL", "SEARCH", "BACKUP", "EXPORT")
    properties = ("TIMEOUT", "RETRIES", "LIMIT", "WORKERS", "INTERVAL", "SIZE")
    rng = Random(0)
    for name in map("_".join, product(subjects, properties)):
        value = rng.randrange(2, 100)
        yield FamilyTask(f"{name.lower().replace('_', ' ')} to {value}.", f"APP_{name}={value}")


def _generate_contacts() -> Iterator[FamilyTask]:
    first_names = ("Maria", "Tom", "Anna", "Omar", "Lucy", "Peter", "Nina", "David")
    last_names = ("Silva", "Becker", "Novak", "Haddad", "Jones", "Larsen", "Rossi", "Kim")
    for first_name, last_name in product(first_names, last_names):
        yield FamilyTask(f"{first_name} {last_name}.", f"{last_name}, {first_name}")


def _build_sql_prompt(columns: str) -> str:
    return (
        f"A database has the table users({columns}). "
        "Write one SELECT statement to the file query.sql. It returns {}"
    )


FAMILIES = {
    "queries": TaskFamily(
        prompt=_build_sql_prompt("id, name, city, age, deleted_at"),
        output_file="query.sql",
        generate_tasks=_generate_queries,
        is_equivalent=_has_same_rows,
        placebo_rule="When you write a query on the users table, spell every table and column "
        "name exactly as the schema does. Check each name before you save the file.",
    ),
    "refunds": TaskFamily(
        prompt="Write only the amount of this refund, as a number, to the file amount.txt. "
        "The refund is {}",
        output_file="amount.txt",
        generate_tasks=_generate_refunds,
        placebo_rule="When you write the amount of a refund, add no tax, fee or shipping cost "
        "to it. Check that the amount is not negative before you save the file.",
    ),
    "dates": TaskFamily(
        prompt="Write only the date of this meeting, in numeric form, to the file date.txt. "
        "The meeting is on {}",
        output_file="date.txt",
        generate_tasks=_generate_meetings,
        placebo_rule="When you write the date of a meeting, do not shift it to another time "
        "zone. Check that the date exists in the calendar before you save the file.",
    ),
    "lists": TaskFamily(
        prompt=_build_sql_prompt("id, name, city, age"),
        output_file="query.sql",
        generate_tasks=lambda: _generate_name_queries("ORDER BY name"),
        is_equivalent=_has_same_ordered_rows,
        placebo_rule="When you write a query that lists users, write the SQL keywords in upper "
        "case and use no subquery. Check the syntax before you save the file.",
    ),
    "settings": TaskFamily(
        prompt="Write one environment variable, as an upper-case NAME=value line, to the file "
        "settings.env. It sets the {}",
        output_file="settings.env",
        generate_tasks=_generate_settings,
        placebo_rule="When you write an environment variable, put no spaces around the equals "
        "sign and add no comment. Check the value before you save the file.",
    ),
    "contacts": TaskFamily(
        prompt="Write only the name of this contact to the file name.txt. The contact is {}",
        output_file="name.txt",
        generate_tasks=_generate_contacts,
        placebo_rule="When you write the name of a contact, add no title such as Dr or Ms to "
        "it. Check the spelling of the name before you save the file.",
        is_development=True,
    ),
    "previews": TaskFamily(
        prompt=_build_sql_prompt("id, name, city, age"),
        output_file="query.sql",
        generate_tasks=lambda: _generate_name_queries("LIMIT 5"),
        is_equivalent=_has_same_rows,
        placebo_rule="When you write a query on the users table, use no join and no table "
        "alias. Check that every string is quoted before you save the file.",
        is_development=True,
    ),
}


def main() -> None:
    """Act as ba-wrap's verifier. The arguments are a family name and a task index."""
    family_name, task_index = sys.argv[1:3]
    family = FAMILIES[family_name]
    expected = family.list_tasks()[int(task_index)].answer
    if not family.is_equivalent(family.read_answer(Path.cwd()), expected):
        print(f"expected: {expected}")
        sys.exit(1)


if __name__ == "__main__":
    main()
