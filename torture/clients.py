"""Clients that retry until they get a final answer, and the history of what they were told."""

import asyncio
import base64
import itertools
import json
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from tests.support.processes import TOKEN
from torture.target import JOB_TYPE, REPOSITORY


class Route(NamedTuple):
    role: str
    path: str
    clients: int
    may_turn_unknown: bool = False
    needs_sql: bool = False


#: A key starts with the name of its route.
ROUTES = {
    "middleware": Route("app", "/charge", 256, may_turn_unknown=True),
    "rerun": Route("app", "/rerun", 8),
    "steps": Route("app", "/checkout", 32, may_turn_unknown=True),
    "cancelled": Route("app", "/impatient", 16, may_turn_unknown=True),
    "prefork": Route("prefork", "/charge", 8, may_turn_unknown=True),
    "proxy": Route("proxy", "/charge", 32, may_turn_unknown=True),
    "atomic": Route("app", "/transfer", 2, needs_sql=True),
    "transaction": Route("app", "/payout", 4, needs_sql=True),
    "server": Route("server", "/v1/customers", 4, needs_sql=True),
}
UNKNOWN = "unknown"

_PATIENCE_SECONDS = 1.5
_REPLIES_DROPPED = 0.01
_SENT_TWICE_AT_ONCE = 0.03
_JOBS = f"/v1/repositories/{REPOSITORY}/jobTypes/{JOB_TYPE}/requests"


def route_of(key):
    return ROUTES[key.partition("-")[0]]


class History:
    def __init__(self, timeline):
        self.timeline = timeline
        self.operations = Counter()
        self.requests = 0
        self.dropped_replies = 0
        #: For each key, every final answer in order: (status, body) or UNKNOWN.
        self.answers = defaultdict(list)
        #: For each key, the requests that may have left a claim behind: their port and time.
        self.failed_tries = defaultdict(list)
        self.event_ids = set()
        self.job_ids = set()
        self.unexpected = []


class Connection:
    """Just enough HTTP/1.1, since a full client would take the processors from the servers."""

    def __init__(self, port):
        self.port = port
        self._writer = None

    async def post(self, path, key, body, hang_up):
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                if self._writer is None:
                    self._reader, self._writer = await asyncio.open_connection(
                        "127.0.0.1", self.port
                    )
                key_line = f"idempotency-key: {key}\r\n" if key else ""
                self._writer.write(
                    f"POST {path} HTTP/1.1\r\nhost: torture\r\nauthorization: Bearer {TOKEN}\r\n"
                    f"content-type: application/json\r\ncontent-length: {len(body)}\r\n"
                    f"{key_line}\r\n{body}".encode()
                )
                if not hang_up:
                    head = (await self._reader.readuntil(b"\r\n\r\n")).lower()
                    length = head.partition(b"content-length: ")[2].partition(b"\r")[0]
                    body = await self._reader.readexactly(int(length or 0))
                    if b"connection: close" in head:
                        self.close()
                    return int(head[9:12]), body
        except (OSError, EOFError, RuntimeError):
            pass
        self.close()
        return None

    def close(self):
        if self._writer is not None:
            self._writer.close()
            self._writer = None


class Client:
    def __init__(self, ports, history, chance):
        # Behind a lone port are several forked workers, which a second connection can reach.
        self._connections = [Connection(port) for port in (ports[0], ports[-1])]
        self._history = history
        self._chance = chance
        chance.shuffle(self._connections)

    async def send(self, path, key, body, faulty=True):
        """Every final answer to one operation, which is sometimes sent to two processes at once."""
        if faulty and self._chance.random() < _SENT_TWICE_AT_ONCE:
            twins = (self._send(path, key, body, [c], faulty) for c in self._connections)
            return await asyncio.gather(*twins)
        self._connections.reverse()
        return [await self._send(path, key, body, self._connections, faulty)]

    async def _send(self, path, key, body, connections, faulty):
        history = self._history
        for tries, connection in enumerate(itertools.cycle(connections)):
            hang_up = faulty and self._chance.random() < _REPLIES_DROPPED
            history.requests += 1
            history.dropped_replies += hang_up
            sent_at = history.timeline.now()
            if reply := await connection.post(path, key, body, hang_up):
                status, text = reply
                if status in (200, 402):
                    return reply
                if b"outcome_unknown" in text:
                    if status in (502, 504):  # This very try has lost the proxy's upstream.
                        history.failed_tries[key].append((connection.port, sent_at))
                    return UNKNOWN
                if status not in (408, 502, 503, 504) and b"request_in_progress" not in text:
                    history.unexpected.append(f"{path} {key}: {status} {text[:200]}")
                    return reply
            if not (reply and b"request_in_progress" in reply[1]):
                history.failed_tries[key].append((connection.port, sent_at))
            await asyncio.sleep(min(0.02 * tries, 0.3))
        raise AssertionError

    async def keyed(self, key, faulty=True):
        answers = await self.send(route_of(key).path, key, f'{{"name":"{key}"}}', faulty)
        self._history.answers[key] += answers

    async def ingest(self, name):
        # Batches overlap, so that clients race over the same ids.
        number = int(name.partition("-")[2])
        ids = [f"e{number * 3 + self._chance.randrange(8)}" for _ in range(5)]
        fields = {"customer_id": "c", "event_type": "e", "timestamp": datetime.now(UTC).isoformat()}
        body = json.dumps([{"transaction_id": id, **fields} for id in ids])
        await self.send("/v1/ingest", name if number % 4 == 0 else None, body)
        self._history.event_ids.update(ids)

    async def job(self, id):
        data = base64.b64encode(json.dumps({"payload": {"key": id}}).encode()).decode()
        message = {"data": data, "attributes": {"modigieJobRequestId": id}, "messageId": id}
        await self.send(_JOBS, None, json.dumps({"message": message}))
        self._history.job_ids.add(id)

    def close(self):
        for connection in self._connections:
            connection.close()


def workloads(keys_only):
    """Each workload's name, role, number of clients, and operation."""
    keyed = [
        (name, route.role, route.clients, Client.keyed)
        for name, route in ROUTES.items()
        if not (keys_only and route.needs_sql)
    ]
    if keys_only:
        return keyed
    return [*keyed, ("ingest", "server", 32, Client.ingest), ("job", "server", 24, Client.job)]
