"""Shows each route's guard in FastAPI's OpenAPI document."""

from datetime import timedelta
from typing import Any

from fastapi import Header

from onceward._core.keys.request import MAX_KEY_LENGTH
from onceward._http.openapi import KEY_DESCRIPTION
from onceward._http.routes.guard import RouteGuard

_MARK = "x-onceward"
_METHODS = ("post", "patch", "put", "delete")


def key_parameter(guard: RouteGuard) -> object:
    """It is optional to FastAPI, so that a missing or bad key gets our refusal and not a 422."""
    policy = guard.policy
    if not policy.header:
        return None
    covered = [method for method in _METHODS if policy.guards(method.upper(), "")]
    facts = {
        "required": {method: policy.requires_key(method.upper()) for method in covered},
        "mismatch_status": str(policy.mismatch_status),
    }
    kept = str(timedelta(milliseconds=policy.keys.retention_ms)).removesuffix(", 0:00:00")
    return Header(
        None,
        alias=policy.header,
        description=f"{KEY_DESCRIPTION} A key is remembered for {kept}.",
        json_schema_extra={_MARK: facts},
    )


def describe_guards(app: Any) -> None:
    """Wrap `app.openapi`, which is how FastAPI has its document extended."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document: dict[str, Any] = generate()
        for operations in document.get("paths", {}).values():
            for method, operation in operations.items():
                for parameter in list(operation.get("parameters", ())):
                    if facts := parameter.get("schema", {}).get(_MARK):
                        _describe(operation, parameter, facts["required"].get(method), facts)
        return document

    app.openapi = openapi


def _describe(
    operation: dict[str, Any], parameter: dict[str, Any], required: bool | None, facts: Any
) -> None:
    if required is None:  # The guard lets this method pass.
        operation["parameters"].remove(parameter)
        return
    parameter["required"] = required
    parameter["schema"] = {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH}
    for status, description in [
        ("400", "The idempotency key is missing or not valid."),
        ("409", "The idempotency key is in use by another request, or by an earlier attempt."),
        (facts["mismatch_status"], "The idempotency key was first used for a different request."),
    ]:
        operation["responses"].setdefault(status, {"description": description})
