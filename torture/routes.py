"""The routes whose effects are outside the store."""

import asyncio
import random
import secrets

from starlette.responses import JSONResponse

from onceward import InProgress, OncewardError, StoreUnavailable, current
from onceward.asgi import IdempotencyMiddleware
from torture.effects import effect, note_worker

LEASE_SECONDS = 2
#: Of the steps, only this one is unsafe to repeat.
HELD_STEP = "charge"


def key_of(scope):
    return dict(scope["headers"])[b"idempotency-key"].decode()


async def charge(scope, receive, send):
    await receive()
    key = key_of(scope)
    if key.endswith("77"):
        await asyncio.sleep(0.05)
    done = effect(key)
    if key.endswith("33"):
        await asyncio.sleep(0.05)
    await JSONResponse(done, 402 if key.endswith("9") else 200)(scope, receive, send)


async def rerunnable(scope, receive, send):
    # A takeover is slow, so that the owner it replaced wakes up while it still runs.
    recovering = current().recovering
    if not recovering:
        note_worker(key_of(scope))
    done = effect(key_of(scope), "takeover" if recovering else "effect")
    await asyncio.sleep(LEASE_SECONDS * 1.5 if recovering else 0.02)
    await JSONResponse(done)(scope, receive, send)


def refusal(error):
    return JSONResponse({"code": error.code}, error.status)


def impatient(once):
    """Half of its calls are cancelled at some moment, most often while the claim is on its way."""

    @once.idempotent("impatient", key=lambda key: key, lease=LEASE_SECONDS, wait=1)
    async def work(key: str) -> dict:
        done = effect(key)
        if key.endswith("7"):
            await asyncio.sleep(0.01)
        return done

    async def app(scope, receive, send):
        try:
            async with asyncio.timeout(random.choice([None, 10 ** random.uniform(-4, -1)])):
                reply = JSONResponse(await work(key_of(scope)))
        except TimeoutError:
            reply = JSONResponse({"code": "cancelled"}, 504)
        except OncewardError as error:
            reply = refusal(error)
        await reply(scope, receive, send)

    return app


def checkout(once):
    """Three steps. If one that had finished ran again, the next would meet another argument."""

    @once.step("reserve", on_crash="rerun")
    async def reserve(key: str) -> str:
        await asyncio.sleep(0.005)
        return secrets.token_hex(6)

    @once.step(HELD_STEP)
    async def pay(key: str, reservation: str) -> dict:
        done = effect(key)
        await asyncio.sleep(0.005)
        return done

    @once.step("mail", on_crash="rerun")
    async def mail(receipt: dict) -> None:
        await asyncio.sleep(0.005)

    async def app(scope, receive, send):
        key = key_of(scope)
        try:
            receipt = await pay(key, await reserve(key))
            await mail(receipt)
            reply = JSONResponse(receipt)
        except (InProgress, StoreUnavailable) as error:  # A step could not start.
            reply = refusal(error)
        await reply(scope, receive, send)

    return app


def routes(once):
    options = {"once": once, "lease": LEASE_SECONDS, "wait": 1}
    return {
        "/charge": IdempotencyMiddleware(charge, **options),
        "/rerun": IdempotencyMiddleware(rerunnable, on_crash="rerun", **options),
        "/checkout": IdempotencyMiddleware(checkout(once), on_crash="resume", **options),
        "/impatient": impatient(once),
    }
