"""The advice for the error codes and exceptions whose fix is known."""

import re
from collections.abc import Sequence

# The tools whose labels have the remedies of another tool.
_TOOL_ALIASES = {
    "pytest": "python",
    "oxlint": "eslint",
    **dict.fromkeys(("vitest", "node-test", "tap", "mocha"), "jest"),
}

# Each remedy, and the labels that it applies to.
_REMEDIES = {
    "Remove imports that your change leaves unused": (
        "ruff:F401|ruff:unused-import|go:unused import|rustc:unused_imports|pylint:unused-import"
        "|biome:noUnusedImports|tsc:TS6192"
    ),
    "Remove variables and imports that your change leaves unused": (
        "tsc:TS6133|eslint:no-unused-vars|tsc:TS6196"
    ),
    "Use or remove every variable that you assign": (
        "ruff:F841|ruff:unused-variable|go:unused variable|rustc:unused_variables"
        "|biome:noUnusedVariables|pylint:unused-variable"
    ),
    "Remove code that your change leaves unused": "rustc:dead_code|golangci:unused",
    "Define or import every name that you use, updating all its uses after a rename": (
        "ruff:F821|ruff:undefined-name|mypy:name-defined|tsc:TS2304|tsc:TS2552|eslint:no-undef"
        "|go:undefined|rustc:E0425|rustc:E0433|python:NameError|jest:ReferenceError"
        "|pyright:reportUndefinedVariable|pylint:undefined-variable|ty:unresolved-reference"
    ),
    "Look for an existing definition before you add one with the same name": (
        "ruff:F811|mypy:no-redef|tsc:TS2451|go:redeclared|rustc:E0428"
    ),
    "Re-read each edit for unbalanced brackets, quotes and indentation": (
        "ruff:invalid-syntax|mypy:syntax|tsc:TS1005|eslint:syntax|go:syntax|rustc:syntax"
        "|python:SyntaxError|python:IndentationError|jest:SyntaxError"
    ),
    "Import only modules that exist in the project or among its declared dependencies": (
        "mypy:import-not-found|tsc:TS2307|go:package not found|rustc:E0432"
        "|python:ModuleNotFoundError|jest:module not found|pyright:reportMissingImports"
        "|ty:unresolved-import|pylint:import-error"
    ),
    "Check that a module exports each name that you import, updating importers after a rename": (
        "tsc:TS2305|tsc:TS2459|tsc:TS2614|tsc:TS2724|python:ImportError"
    ),
    "Check a type's definition before you use one of its attributes or methods": (
        "mypy:attr-defined|tsc:TS2339|tsc:TS2551|go:no such field or method|rustc:E0599"
        "|rustc:E0609|python:AttributeError|jest:TypeError not a function"
        "|pyright:reportAttributeAccessIssue|ty:unresolved-attribute|ty:missing-attribute"
        "|pylint:no-member|tsc:TS2353|tsc:TS2561"
    ),
    "Match each call to the function's signature, updating every caller when you change one": (
        "mypy:call-arg|tsc:TS2554|go:argument count|rustc:E0061|python:TypeError arguments"
        "|pyright:reportCallIssue|ty:missing-argument|ty:unknown-argument"
        "|ty:too-many-positional-arguments|tsc:TS2555"
    ),
    "Pass arguments of the types that the function declares": (
        "mypy:arg-type|tsc:TS2345|pyright:reportArgumentType|ty:invalid-argument-type"
        "|mypy:call-overload|tsc:TS2769"
    ),
    "Give each value the type declared for it, converting it where needed": (
        "mypy:assignment|tsc:TS2322|go:mismatched types|rustc:E0308|pyright:reportAssignmentType"
        "|ty:invalid-assignment|mypy:list-item|mypy:dict-item|mypy:typeddict-item"
    ),
    "Give each object every property that its type requires": "tsc:TS2739|tsc:TS2740|tsc:TS2741",
    "Convert values to compatible types before you combine or compare them": (
        "mypy:operator|tsc:TS2365|python:TypeError operands|tsc:TS2367|tsc:TS2362|tsc:TS2363"
        "|mypy:comparison-overlap|ty:unsupported-operator|pyright:reportOperatorIssue"
    ),
    "Return a value of the declared type on every path": (
        "mypy:return-value|mypy:return|tsc:TS2366|go:missing return|pyright:reportReturnType"
        "|ty:invalid-return-type|tsc:TS2355|tsc:TS7030"
    ),
    "Annotate the parameters and result of every function that you write": (
        "mypy:no-untyped-def|tsc:TS7006|tsc:TS7031|mypy:no-untyped-call"
    ),
    "Handle the case of a missing value before you use it": (
        "tsc:TS2531|tsc:TS2532|tsc:TS18047|tsc:TS18048|jest:TypeError undefined"
        "|python:AttributeError None|python:TypeError None|go-test:nil pointer"
        "|cargo-test:unwrap on None|tsc:TS2533|tsc:TS18049|tsc:TS2722"
    ),
    "Check the length before you index, allowing for empty input": (
        "python:IndexError|go-test:index out of range|cargo-test:index out of range"
    ),
    "Raise an error for invalid input wherever the tests expect one": (
        "python:did not raise|jest:toThrow|cargo-test:did not panic"
    ),
    "Make sure that every loop and wait can end": "python:timeout|jest:timeout|go-test:timeout",
    "Match the required output exactly, including order and whitespace": "verifier:output differs",
    "Keep lines within the project's length limit": "ruff:E501|pylint:line-too-long",
    "Keep imports sorted and grouped as the project does": "ruff:I001",
    "Put imports at the top of the file": "ruff:E402",
    "Name the exceptions that you catch, never using a bare except": "ruff:E722",
    "Use an f-string only when it has a placeholder": "ruff:F541",
    "Default to None instead of a mutable argument value": "ruff:B006",
    "Inside an except clause, raise from the original error or from None": "ruff:B904",
    "Write list, dict and tuple in annotations, not their aliases from typing": "ruff:UP006",
    "Narrow or cast a value of type Any before you return it": "mypy:no-any-return",
    "Narrow an optional or union value before you use its attributes": (
        "mypy:union-attr|pyright:reportOptionalMemberAccess"
    ),
    "Annotate variables whose type cannot be inferred, such as empty lists": "mypy:var-annotated",
    "Give generic types their type arguments": "mypy:type-arg|tsc:TS2314",
    "Keep an overriding method's signature compatible with its base class": (
        "mypy:override|tsc:TS2416|ty:invalid-method-override"
        "|pyright:reportIncompatibleMethodOverride"
    ),
    "Declare variables that are never reassigned with const": "eslint:prefer-const",
    "Declare variables with const or let, never var": "eslint:no-var",
    "Compare with === and !==": "eslint:eqeqeq",
    "Remove console calls that you added": "eslint:no-console",
    "Write a specific type, or unknown, instead of any": "eslint:no-explicit-any",
    "Handle every error that a call returns, in tests too": "golangci:errcheck",
    "Add a nolint directive only where that linter reports, and say why": "golangci:nolintlint",
    "Wrap an error from another package before you return it": "golangci:wrapcheck",
    "Return the error, not nil, where an error is not nil": "golangci:nilerr",
    "Match each formatting verb to its argument": "go:printf",
    "Borrow or clone a value that you still need after passing it on": "rustc:E0382",
    "End one borrow before you start a conflicting one": "rustc:E0499|rustc:E0502",
    "Check that a type implements the traits that its use requires": "rustc:E0277",
    "End a function with its value, not with a return statement": "clippy:needless_return",
    "Handle errors instead of unwrapping them": "cargo-test:unwrap on Err",
    "Check which keys the data really has, allowing for missing ones": "python:KeyError",
    "Create each required file at the exact path that is read": "python:FileNotFoundError",
    "Replace each deprecated call with the alternative that its warning names": (
        "python:DeprecationWarning|python:PendingDeprecationWarning"
    ),
    "Write valid JSON, with nothing before or after it": "python:JSONDecodeError",
    "Allow for a divisor of zero, as with empty input": "python:ZeroDivisionError",
    "Assign each local variable on every path before you read it": "python:UnboundLocalError",
    "Give every recursion a base case that it reaches": "python:RecursionError",
    "Avoid making two modules import each other": "python:ImportError circular",
    "Use only fixtures that the test's file or a conftest defines": "python:fixture not found",
    "Keep error messages in the words that the tests match": "python:wrong error message",
    "Make the calls that the tests' mocks expect, with the same arguments": "python:mock calls",
    "Keep the examples in docstrings true to the code": "python:DocTestFailure",
    "Keep every test module importable": "python:collection error",
    "Name test files and functions so that they are collected": "python:no tests ran",
    "Narrow a value of type unknown, such as a caught error, before you use it": (
        "tsc:TS18046|tsc:TS2571"
    ),
    "Index an object only with a key of its declared key type": "tsc:TS7053|mypy:index",
    "Import and export types with the type keyword": "tsc:TS1484|tsc:TS1205",
    "End each relative import path with its file extension": "tsc:TS2834|tsc:TS2835",
    "Add a type: ignore comment only where there is an error to suppress": "mypy:unused-ignore",
    "Check the spelling of the names, comments and documentation that you write": "lint:spelling",
    "Add tests that cover every line and branch that you add": "lint:coverage",
    "Regenerate the lock file whenever you change dependencies": "lint:lock file",
    "Add a changelog entry for your change": "lint:changelog",
    "Remove trailing whitespace, and blank lines at the end of a file": "lint:whitespace",
    "Update the stored snapshots when you change the output on purpose": (
        "jest:snapshot|jest:toMatchSnapshot|jest:toMatchInlineSnapshot"
    ),
}
# Codes with several causes: their labels, a pattern for one cause's message, and its remedy.
_NARROW_REMEDIES = (
    (
        "mypy:arg-type|mypy:assignment|mypy:return-value",
        r'(?:type|got) "[^"]*\bNone"(?!.*None")',
        "Check an optional value for None before you pass, assign or return it",
    ),
    (
        "tsc:TS2345|tsc:TS2322",
        r"\| (?:undefined|null)' is not assignable",
        "Check a value for undefined or null before you pass, assign or return it",
    ),
    (
        "mypy:attr-defined",
        r'^Module "typing" has no attribute',
        "Import from typing only names that the oldest supported Python version has",
    ),
)
_REMEDY_BY_LABEL = {
    label: text for text, labels in _REMEDIES.items() for label in labels.split("|")
}


def get_remedy(label: str, feedback: Sequence[str] = ()) -> str | None:
    """Return the advice for `label` without the instruction to run the check, or None.

    The advice is narrower if every message in `feedback` shows the same known cause.
    """
    for labels, pattern, remedy in _NARROW_REMEDIES:
        is_candidate = feedback and label in labels.split("|")
        if is_candidate and all(re.search(pattern, message) for message in feedback):
            return remedy
    tool, _, kind = label.partition(":")
    prefix = _TOOL_ALIASES.get(tool, tool)
    # An ESLint plugin's rule, `plugin/name`, often replaces the core rule of the same name.
    name = kind.rpartition("/")[2]
    return _REMEDY_BY_LABEL.get(f"{prefix}:{name}")
