"""The suite file's JSON Schema, for editors. `python -m pepe_nb.suites.schema` prints it."""

import inspect
import json
from typing import Any

from pepe_nb.checks.base import Check
from pepe_nb.checks.checks import CHECKS
from pepe_nb.suites.case import Case


def suite_schema() -> dict[str, Any]:
    """The schema for the built-in checks and for those registered so far."""
    case = Case.model_json_schema()
    parts = case.pop("$defs")
    case["description"] = "A prompt and the checks on its answer. Unknown keys are kept."
    case["properties"]["name"]["type"] = ["string", "null"]
    case["properties"]["expect"] = {
        "description": "The checks. All must hold.",
        "type": ["object", "null"],
        "properties": {key: _check_schema(kind) for key, kind in CHECKS.items()},
        "additionalProperties": False,
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "pepe_nb suite",
        "type": "array",
        "items": case,
        "$defs": parts,
    }


def _check_schema(kind: Check) -> dict[str, Any]:
    described = {"description": inspect.getdoc(kind.test) or "A check of your own."}
    if kind.custom:
        return described
    one = kind.type.json_schema()
    several = [{"type": "array", "items": one}] if kind.many else []
    examples = json.loads(f"[{kind.example.replace(' or ', ', ')}]")
    return described | {"anyOf": [one, *several, {"type": "null"}], "examples": examples}


if __name__ == "__main__":
    print(json.dumps(suite_schema(), indent=2, sort_keys=True))
