"""Every refusal has one shape: `{"error": CAUSE}`."""

from collections.abc import Mapping

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from rackwatch.core.errors import InputError, LimitError, UnavailableError
from rackwatch.core.scopes import ScopeError

REFUSALS = (InputError, UnavailableError, HTTPException, RequestValidationError)


def error_response(
    status: int, cause: str, headers: Mapping[str, str] | None = None, **more: object
) -> JSONResponse:
    return JSONResponse({"error": cause, **more}, status, headers)


def refusal(error: Exception, **more: object) -> JSONResponse:
    """The answer to one of `REFUSALS`."""
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail, error.headers)
    if isinstance(error, UnavailableError):
        return error_response(503, str(error), {"Retry-After": "1"})
    if isinstance(error, RequestValidationError):
        causes = (
            f"{problem['loc'][-1]}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        )
        return error_response(400, "; ".join(causes))
    status = 413 if isinstance(error, LimitError) else 403 if isinstance(error, ScopeError) else 400
    return error_response(status, str(error), None, **more)


async def handle_refusal(request: Request, error: Exception) -> JSONResponse:
    return refusal(error)
