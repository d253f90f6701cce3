"""The `Date` header. The upstream's is kept, so the server beneath us cannot add its own."""

from email.utils import formatdate

from starlette.types import ASGIApp, Message, Receive, Scope, Send


def with_dates(app: ASGIApp) -> ASGIApp:
    """RFC 9110 asks for one on our own replies, and on those that we pass on without."""

    async def dated(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_dated(message: Message) -> None:
            headers = message.get("headers")
            if headers is not None and b"date" not in dict(headers):
                date = (b"date", formatdate(usegmt=True).encode())
                message = {**message, "headers": [*headers, date]}
            await send(message)

        await app(scope, receive, send_dated)

    return dated
