"""Recognises the errors that an SDK raises when the proxy turns a request away."""

from __future__ import annotations


def rejection_in(error: BaseException | None) -> str | None:
    """Why the proxy turned the agent away, "error" or "stopped", if that is what led to an exception."""
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        if why := _from_headers(error) or _from_body(getattr(error, "body", None)):
            return why
        error = error.__cause__ or error.__context__
    return None


def _from_headers(error: BaseException) -> str | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or getattr(error, "headers", None)
    return str(headers["x-replay-rejected"]) if headers and "x-replay-rejected" in headers else None


def _from_body(body: object) -> str | None:
    """An error in mid-stream has no headers of its own."""
    if not isinstance(body, dict):
        return None
    return body.get("replay_rejected") or _from_body(body.get("error"))
