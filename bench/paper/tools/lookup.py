"""The tools that toolspecs.json describes. Import this module and call them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

_CASE = json.loads(Path(__file__).with_name("tools.json").read_bytes())


def _tool(reply: dict[str, Any]) -> Callable[..., dict[str, Any]]:
    def look_up(*arguments: object, **named: object) -> dict[str, Any]:
        key = _CASE["key"]
        asked = arguments[0] if arguments else named.get(key)
        if asked != _CASE["id"]:
            raise ValueError(f"There is no record with {key} {asked!r}.")
        return {key: asked, **reply}

    return look_up


globals().update({name: _tool(reply) for name, reply in _CASE["replies"].items()})
