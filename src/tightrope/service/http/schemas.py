"""The messages as JSON Schema, in the form from which generators make exact types."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import NODEFAULT, inspect

from tightrope.service import messages

_BY_VARIABLE = dict[str, float] | list[float] | None
_LEFT_OPEN_IN_PYTHON = {
    ("Explanation", "marginal_cost"): _BY_VARIABLE,
    ("Explanation", "priced_usage"): _BY_VARIABLE,
    ("PastDecision", "row"): messages.Row | None,
}


def components(kinds: Sequence[Any]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """A reference for each of `kinds`, and by name the schemas that those lead to."""
    references, schemas = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    for (name, field), kind in _LEFT_OPEN_IN_PYTHON.items():
        schemas[name]["properties"][field] = msgspec.json.schema(kind)
    for struct in _structs(inspect.multi_type_info(kinds)):
        _state_presence(struct, schemas[struct.cls.__name__])
    _open_plain_objects(schemas)
    return dict(zip(kinds, references, strict=True)), schemas


def _structs(part: Any) -> Iterator[inspect.StructType]:
    if isinstance(part, inspect.StructType):
        yield part
    if isinstance(part, msgspec.Struct | tuple):
        for each in part if isinstance(part, tuple) else msgspec.structs.astuple(part):
            yield from _structs(each)


def _state_presence(struct: inspect.StructType, schema: dict[str, Any]) -> None:
    """Generators take a field with a `default` to be always there. So only `required` may say that."""
    for field in struct.fields:
        stated = schema["properties"][field.encode_name]
        if (default := stated.pop("default", None)) is not None and _omits_defaults(struct):
            note = f"If left out: {msgspec.json.encode(default).decode()}."
            stated["description"] = f"{stated.get('description', '')} {note}".strip()
    if not _omits_defaults(struct):
        schema["required"] = [
            field.encode_name
            for field in struct.fields
            if field.required or field.default is not NODEFAULT or field.default_factory is not NODEFAULT
        ]


def _omits_defaults(struct: inspect.StructType) -> bool:
    return struct.cls.__struct_config__.omit_defaults


def _open_plain_objects(part: Any) -> None:
    """Generators take an object that says nothing of its fields to have none."""
    if part == {"type": "object"}:
        part["additionalProperties"] = True
    elif isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            _open_plain_objects(each)
