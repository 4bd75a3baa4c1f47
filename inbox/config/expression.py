"""JMESPath expressions, checked when the config is read."""

from collections.abc import Iterator
from typing import Annotated, Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter
from pydantic import PlainValidator

FIELDS = ("source", "type", "id", "headers", "query", "body")

# Nodes that evaluate only their first child against the value they are given.
_NARROWING = frozenset(
    {"subexpression", "index_expression", "pipe", "flatten"}
    | {"projection", "value_projection", "filter_projection"}
)
_INTERPRETER = TreeInterpreter()

Node = Any


class Expression:
    def __init__(self, text: str) -> None:
        try:
            self._tree = jmespath.compile(text).parsed
        except JMESPathError as error:
            raise ValueError(f"this is not JMESPath: {error}") from None
        self.text = text
        _check_calls(self._tree)
        self.fields = frozenset(_fields_read(self._tree))
        """The top-level fields it reads, so that the others need not be built."""
        for name in sorted(self.fields.difference(FIELDS)):
            raise ValueError(
                f"{name!r} is not one of {', '.join(FIELDS)}; write body.{name} for a field of"
                f" the body, '{name}' for text, or `{name}` for true, false and null"
            )

    def __call__(self, document: dict[str, Any]) -> Any:
        return _INTERPRETER.visit(self._tree, document)


def _children(node: Node) -> list[Node]:
    return [child for child in node["children"] if isinstance(child, dict)]


def _check_calls(node: Node) -> None:
    if node["type"] == "function_expression":
        name, given = node["value"], len(node["children"])
        function = Functions.FUNCTION_TABLE.get(name)
        if function is None:
            raise ValueError(f"JMESPath has no function {name}()")
        signature: Any = function["signature"]
        if given < len(signature) or (given > len(signature) and not signature[-1].get("variadic")):
            raise ValueError(f"{name}() takes {len(signature)} argument(s), not {given}")
    for child in _children(node):
        _check_calls(child)


def _fields_read(node: Node) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] in ("current", "identity"):
        yield from FIELDS
    elif node["type"] != "expref":
        for child in _children(node)[: 1 if node["type"] in _NARROWING else None]:
            yield from _fields_read(child)


def _expression(value: Any) -> Expression:
    if not isinstance(value, str):
        raise ValueError("write a JMESPath expression as a string")
    return Expression(value)


JmesPath = Annotated[Expression, PlainValidator(_expression)]
