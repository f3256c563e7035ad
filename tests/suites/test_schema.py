import json
from importlib.resources import files

import pytest
from jsonschema import Draft202012Validator

import pepe_nb as pn
from pepe_nb.checks.checks import CHECKS
from pepe_nb.suites.schema import suite_schema

SUITES = files("pepe_nb.suites")
SCHEMA = json.loads((SUITES / "suite.schema.json").read_bytes())
is_valid = Draft202012Validator(SCHEMA).is_valid


def test_the_shipped_schema_is_current():
    Draft202012Validator.check_schema(SCHEMA)
    assert suite_schema() == SCHEMA, "run: python -m pepe_nb.suites.schema > pepe_nb/suites/suite.schema.json"


def test_bundled_suites_and_each_checks_example_fit():
    for path in (SUITES / "bundled").iterdir():
        assert is_valid(json.loads(path.read_bytes())), path
    examples = {key: json.JSONDecoder().raw_decode(kind.example)[0] for key, kind in CHECKS.items()}
    case = {"prompt": "Hi", "owner": "ops", "expect": examples}
    assert is_valid([pn.Case(**case).to_dict()])
    assert is_valid([{"prompt": "Hi", "name": None, "agent": None, "expect": {"contains": [42]}}])


@pytest.mark.parametrize(
    "case",
    [
        {"name": "no prompt"},
        {"prompt": "Hi", "expect": {"contain": "a"}},
        {"prompt": "Hi", "expect": {"matches": ["a"]}},
        {"prompt": "Hi", "expect": {"max_tool_calls": -1}},
        {"prompt": "Hi", "expect": {"tool_args": {"number": 7}}},
        {"prompt": "Hi", "history": [{"role": "tool", "content": "a"}]},
    ],
)
def test_the_schema_and_the_loader_refuse_alike(case):
    assert not is_valid([case])
    with pytest.raises(pn.PepeError):
        pn.Case(**case)
