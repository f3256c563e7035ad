import pytest

from pepe_nb.models.schemas import accepted, for_gemini

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def having(required=None, /, **properties):
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def test_a_valid_schema_is_left_as_it_is():
    named_like_keywords = {"type": TEXT, "required": {"type": "boolean", "default": None}, "items": WHOLE}
    schema = having(["type"], **named_like_keywords) | {"additionalProperties": False}
    assert accepted(schema) == schema


@pytest.mark.parametrize(
    ("given", "right"),
    [
        ({}, having()),
        ({"type": "dict", "properties": None, "required": None}, having()),
        (
            {"anyOf": [having(["a", "b"], a=TEXT, b=TEXT), having(["a"], a=WHOLE)]},
            having(["a"], a={"anyOf": [TEXT, WHOLE]}, b=TEXT),
        ),
        ({"allOf": [having(["a"], a=TEXT), having(["b"], b=TEXT)]}, having(["a", "b"], a=TEXT, b=TEXT)),
        (
            having(a=TEXT, b=TEXT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
            having(a=TEXT, b=TEXT),
        ),
        (having(a={"type": "STRING", "required": True}, b={"type": "any"}), having(["a"], a=TEXT, b={})),
        (having(a={"minimum": 0, "exclusiveMinimum": True}), having(a={"exclusiveMinimum": 0})),
        (
            having(a={"type": "array", "items": [TEXT]}),
            having(a={"type": "array", "prefixItems": [TEXT], "items": {}}),
        ),
        ({"allOf": [{"$ref": "#"}], "enum": 3, "oneOf": "x"}, having()),
    ],
)
def test_a_schema_that_providers_refuse_is_repaired(given, right):
    assert accepted(given) == right


def test_gemini_gets_references_written_out_and_only_its_own_keywords():
    node = having(name={"const": "x", "type": ["string", "null"]}, next={"$ref": "#/$defs/Node"})
    schema = having(first={"$ref": "#/$defs/Node"}, size=WHOLE | {"enum": [1, 2]}) | {"$defs": {"Node": node}}
    assert for_gemini(accepted(schema)) == having(
        first=having(name=TEXT | {"enum": ["x"], "nullable": True}, next={"type": "object"}),
        size=WHOLE | {"description": "One of [1, 2]."},
    )
