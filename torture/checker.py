"""Compares what clients were told, what really happened, and what the store holds."""

from collections import Counter, defaultdict

from torture.clients import UNKNOWN, route_of
from torture.ledger import read_ledger
from torture.routes import HELD_STEP


class Checker:
    def __init__(self, stage, history):
        self._stage = stage
        self._history = history
        self.violations = defaultdict(list)
        self.facts = Counter()

    def require(self, holds, violation, subject):
        if not holds:
            self.violations[violation].append(subject)

    def check(self, tailed_feed):
        """Call it once the processes are quiet, and every key has been asked for again."""
        for reply in self._history.unexpected:
            self.require(False, "a reply was unexpected", reply)
        effects = self._stage.effects.nonces
        if not self._stage.keys_only:
            for key, nonce in [*read_ledger(self._stage.store.direct_url), *self._customers()]:
                effects[key].append(nonce)
            self._check_feed(tailed_feed)
            self._check_jobs(effects)
        for key, nonces in effects.items():
            self.require(len(nonces) <= 1, "an effect ran twice", key)
        self._check_keys(effects)

    def _check_keys(self, effects):
        unknown = self._keys("unknown")
        self.facts["keys left unknown"] = len(unknown)
        for key in self._keys("running"):
            self.require(False, "a key is neither done nor unknown", key)
        answered_then_unknown = []
        for key, answers in self._history.answers.items():
            last = answers[-1]
            replies = {answer for answer in answers if answer is not UNKNOWN}
            if last is UNKNOWN:
                self.require(key in unknown, "an unknown key is not listed", key)
                self.require(route_of(key).may_turn_unknown, "this route allows no unknown", key)
                self.require(
                    effects.get(key) or self._lost_its_process(key),
                    "a key is unknown though its work never began and its process lived",
                    key,
                )
                if key.startswith("steps"):
                    self._check_held(key)
                answered_then_unknown += [key] * bool(replies)
            else:
                self.require(key not in unknown, "a done key is listed as unknown", key)
            if takeovers := self._stage.effects.takeovers.get(key):
                self.facts["keys taken over"] += 1
                self._require_worker_struck(key, "a key was taken over though its owner lived")
                self.require(_from(last, takeovers), "a replaced owner recorded its outcome", key)
                continue
            self.require(len(replies) <= 1, "a replay differed from the first reply", key)
            for reply in replies:
                self.require(
                    _from(reply, effects.get(key, ())), "an acknowledged write was lost", key
                )
        # A reply may go out ahead of its record only while the store is down.
        self.facts["keys answered with the store down, then unknown"] = len(answered_then_unknown)
        for key in answered_then_unknown[self._stage.effects.deferred :]:
            self.require(False, "a reply went out before its record", key)

    def _check_held(self, key):
        states = {step.name: step.state for step in self._stage.once.keys.get(key).steps}
        self.facts["keys held in a step"] += 1
        self.require(states.get(HELD_STEP) == "unknown", "work is held though it could resume", key)

    def _lost_its_process(self, key):
        timeline = self._stage.timeline
        # The proxy cannot tell how far a request got in an upstream that died or went silent.
        upstreams = self._stage.ports("upstream") if route_of(key).role == "proxy" else []
        return any(
            timeline.died_soon_after(port, moment)
            or any(timeline.struck_near(upstream, moment) for upstream in upstreams)
            for port, moment in self._history.failed_tries[key]
        )

    def _require_worker_struck(self, key, violation):
        if began := self._stage.effects.workers.get(key):
            self.require(self._stage.timeline.struck_near(*began), violation, key)

    def _check_feed(self, tailed):
        stored, cursor = [], None
        while page := self._stage.once.events.read(cursor, 10_000):
            stored += [(event.cursor, event.transaction_id) for event in page]
            cursor = page.next
        self.facts["events in the feed"] = len(stored)
        self.require(tailed == stored, "a live reader of the feed saw something else", "feed")
        for expected, (cursor, _) in enumerate(stored, 1):
            self.require(cursor == str(expected), "the feed has a gap", cursor)
        times_stored = Counter(id for _, id in stored)
        for id in self._history.event_ids | set(times_stored):
            self.require(times_stored[id] >= 1, "an acknowledged write was lost", id)
            self.require(times_stored[id] <= 1, "an event was stored twice", id)

    def _check_jobs(self, effects):
        responses, cursor = defaultdict(set), None
        while (page := self._stage.repository.responses(cursor, 10_000)).items:
            for response in page.items:
                self.require(response.job, "a resent job was discarded", response.attributes)
                responses[response.attributes["modigieJobRequestId"]].add(response.data)
            cursor = page.next
        for id in self._history.job_ids:
            self.require(responses[id], "a job has no final response", id)
            self.require(len(responses[id]) <= 1, "a replay differed from the first reply", id)
            for data in responses[id]:
                if b'"status":"completed"' in data:
                    self.require(_from((200, data), effects.get(id, ())), "a job did not run", id)
                else:
                    self.facts["jobs failed by a lost worker"] += 1
                    self._require_worker_struck(id, "a job failed though its worker lived")

    def _customers(self):
        cursor = ""
        while cursor is not None:
            page = self._stage.once.customers.list(after=cursor, limit=10_000)
            yield from ((customer.name, customer.id) for customer in page.items)
            cursor = page.next

    def _keys(self, state):
        keys, cursor = set(), ""
        while cursor is not None:
            page = self._stage.once.keys.list(state, 10_000, after=cursor)
            keys |= {key.key for key in page}
            cursor = page.next
        return keys


def _from(reply, nonces):
    """Whether one of these runs made the reply."""
    return reply is not UNKNOWN and any(nonce.encode() in reply[1] for nonce in nonces)
