"""JSON Schema from Python types."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, Literal, get_args, get_origin

from islet._fields import ARRAYS, MAPPINGS, TEXTUAL, UNIONS, Field, fields_of, is_record, unwrap
from islet._json import is_model

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def json_schema(annotation: Any) -> dict[str, Any]:
    """The schema of a type. `Annotated[T, "text"]` describes a member, and an unknown type allows anything."""
    if isinstance(annotation, Mapping):
        return dict(annotation)
    writer = _Writer(annotation)
    return writer.finished(writer.describe(annotation))


def schema_of_fields(fields: Iterable[Field]) -> dict[str, Any]:
    writer = _Writer(None)
    return writer.finished(writer.object(fields))


def _choice(values: list[Any]) -> dict[str, Any]:
    # Some providers refuse an `enum` that has no `type`.
    names = {_SCALARS.get(type(value)) for value in values}
    return (
        {"type": names.pop(), "enum": values} if len(names) == 1 and None not in names else {"enum": values}
    )


class _Writer:
    """Writes records in place, since not every provider follows `$ref`. Only recursion needs a reference."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._open: set[type] = set()
        self._recursive: dict[type, str] = {}
        self._shared: dict[str, dict[str, Any]] = {}

    def finished(self, schema: dict[str, Any]) -> dict[str, Any]:
        return schema | self._shared

    def object(self, fields: Iterable[Field]) -> dict[str, Any]:
        fields = list(fields)
        properties = {field.name: self.describe(field.annotation) for field in fields}
        required = [field.name for field in fields if field.required]
        return {"type": "object", "properties": properties} | ({"required": required} if required else {})

    def describe(self, annotation: Any) -> dict[str, Any]:
        annotation, description = unwrap(annotation)
        schema = self._bare(get_origin(annotation) or annotation, get_args(annotation))
        return schema | {"description": description} if description else schema

    def _bare(self, kind: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
        if kind in UNIONS:
            return {"anyOf": [self.describe(argument) for argument in arguments]}
        if kind is Literal:
            return _choice([value.value if isinstance(value, Enum) else value for value in arguments])
        if not isinstance(kind, type):
            return {}
        if kind in _SCALARS:
            return {"type": _SCALARS[kind]}
        if kind in TEXTUAL:
            return {"type": "string", "format": TEXTUAL[kind][0]}
        if issubclass(kind, Enum):
            return _choice([member.value for member in kind])
        if is_record(kind):
            return self._record(kind)
        if is_model(kind):
            return self._model(kind)
        if kind in MAPPINGS:
            values = self.describe(arguments[1]) if arguments else {}
            return {"type": "object"} | ({"additionalProperties": values} if values else {})
        if kind is tuple and arguments and arguments[-1] is not ...:
            items = [self.describe(argument) for argument in arguments]
            return {"type": "array", "prefixItems": items, "minItems": len(items), "maxItems": len(items)}
        if kind in ARRAYS:
            return {"type": "array", "items": self.describe(arguments[0]) if arguments else {}}
        return {}

    def _record(self, record: type) -> dict[str, Any]:
        if record in self._open:
            if record is self._root:
                return {"$ref": "#"}
            name = self._recursive.setdefault(record, f"{record.__name__}{len(self._recursive) or ''}")
            return {"$ref": f"#/$defs/{name}"}
        self._open.add(record)
        schema = self.object(fields_of(record))
        self._open.remove(record)
        if record in self._recursive:
            self._shared.setdefault("$defs", {})[self._recursive[record]] = schema
        return schema

    def _model(self, model: Any) -> dict[str, Any]:
        schema = dict(model.schema(ref_template="#/$defs/{model}"))
        if definitions := schema.pop("definitions", None) or schema.pop("$defs", None):
            self._shared.setdefault("$defs", {}).update(definitions)
        return schema
