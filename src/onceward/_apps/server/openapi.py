"""The OpenAPI document, generated from the endpoints' request types."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from onceward._apps.server.api import Endpoint
from onceward._core.keys.request import MAX_KEY_LENGTH


class Error(msgspec.Struct):
    code: str
    message: str
    conflicting_id: str | None = None


_KEY_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A retry with the same key gets the first outcome, and does not run again.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
}


def document(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    (error, *taken), schemas = msgspec.json.schema_components(
        [Error, *(endpoint.takes or Any for endpoint in endpoints)],
        ref_template="#/components/schemas/{name}",
    )
    _show_decimals_as_numbers(schemas)
    paths: dict[str, dict[str, object]] = {}
    for endpoint, schema in zip(endpoints, taken, strict=True):
        parameters: list[object] = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", endpoint.path)
        ]
        operation = {
            "operationId": endpoint.name,
            "summary": endpoint.summary,
            "security": [
                {"bearer": [scope]} for scope in dict.fromkeys([*endpoint.scopes, "admin"])
            ],
            "parameters": parameters,
            "responses": {
                "200": {"description": "Done."},
                "default": {"description": "An error.", "content": _json(error)},
            },
        }
        if endpoint.method == "POST":
            parameters.append(_KEY_PARAMETER)
            operation["requestBody"] = {"required": True, "content": _json(schema)}
        elif "$ref" in schema:
            query = schemas[schema["$ref"].rpartition("/")[2]]
            parameters += [
                {
                    "name": name,
                    "in": "query",
                    "required": name in query["required"],
                    "schema": field,
                }
                for name, field in query["properties"].items()
            ]
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Onceward", "version": version("onceward")},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _show_decimals_as_numbers(schema: object) -> None:
    """msgspec describes a `Decimal` as a string, but ours travel as JSON numbers."""
    if isinstance(schema, dict):
        if schema.get("format") == "decimal":
            schema["type"] = "number"
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            _show_decimals_as_numbers(part)


def _json(schema: object) -> dict[str, object]:
    return {"application/json": {"schema": schema}}
