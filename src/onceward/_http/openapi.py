"""Shows the header in a FastAPI application's OpenAPI document."""

from typing import Any

from onceward._core.keys.request import MAX_KEY_LENGTH
from onceward._http.policy import HttpPolicy

KEY_DESCRIPTION = (
    "A new UUID for each operation. A retry with the same key gets the first reply, and takes no "
    "second effect."
)


def describe_header(app: Any, policy: HttpPolicy) -> None:
    """Wrap `app.openapi`, which is how FastAPI has its document extended."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document: dict[str, Any] = generate()
        for path, operations in document.get("paths", {}).items():
            for method, operation in operations.items():
                if policy.header and policy.guards(method.upper(), path):
                    parameters = operation.setdefault("parameters", [])
                    _add_header(parameters, policy.header, policy.requires_key(method.upper()))
        return document

    app.openapi = openapi


def _add_header(parameters: list[dict[str, Any]], name: str, required: bool) -> None:
    if not any(parameter.get("name", "").lower() == name.lower() for parameter in parameters):
        parameters.append(
            {
                "name": name,
                "in": "header",
                "required": required,
                "description": KEY_DESCRIPTION,
                "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
            }
        )
