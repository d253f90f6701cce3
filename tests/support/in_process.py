"""A blocking client for an ASGI application in this process."""

import asyncio

import httpx


def client_of(app, **options):
    async def ask(request):
        reply = await httpx.ASGITransport(app).handle_async_request(request)
        return httpx.Response(reply.status_code, headers=reply.headers, content=await reply.aread())

    transport = httpx.MockTransport(lambda request: asyncio.run(ask(request)))
    return httpx.Client(
        transport=transport, base_url="http://127.0.0.1", follow_redirects=True, **options
    )
