"""`@once.idempotent`: a function runs once per key, and every retry gets its outcome."""

import functools
import inspect
import os
import sys
import types
import typing
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, Unpack

from msgspec import Struct

from onceward._base.errors import ConfigurationError, OutcomeUnknown
from onceward._base.waiting import run_blocking
from onceward._core.keys.arguments import Arguments, KeyLike, Parameters, key_text
from onceward._core.keys.attempt import Attempt
from onceward._core.keys.details import Details
from onceward._core.keys.engine import KeyEngine
from onceward._core.keys.failures import ExceptionKinds, ExceptionTypes, exception_kinds, failure
from onceward._core.keys.nesting import nested
from onceward._core.keys.policy import KeyOptions, KeyPolicy, OnCrash
from onceward._core.keys.request import MAX_KEY_LENGTH, KeyRequest
from onceward._core.keys.results import NOT_STORED, Results
from onceward._core.keys.steps import (
    StepAttempt,
    check_step_name,
    enclosing_work,
    step_policy,
    step_request,
    take_place,
)
from onceward._core.keys.work import RERUN, Guarded, guarded
from onceward._core.mechanism import check_text, is_async

F = TypeVar("F", bound=Callable[..., Any])


class _Declared(Struct):
    """What a decorator was told."""

    engine: KeyEngine
    name: str
    policy: KeyPolicy
    retry_on: ExceptionKinds
    reraise: ExceptionKinds
    ignore: Collection[str]
    #: The names that were visible where the function was defined.
    scope: dict[str, Any]
    #: None for a step.
    key: Callable[..., KeyLike] | None = None


class Idempotent:
    """`once.idempotent`: the decorator for guarded functions."""

    def __init__(self, engine: KeyEngine) -> None:
        self._engine = engine

    def __call__(
        self,
        name: str,
        *,
        key: Callable[..., KeyLike],
        retry_on: ExceptionTypes = (),
        reraise: ExceptionTypes = (),
        ignore: Collection[str] = (),
        **options: Unpack[KeyOptions],
    ) -> Callable[[F], F]:
        """Run the function once per key, and give every retry its result.

        `name` scopes the keys, so it must stay the same when the function moves. `key` takes the
        function's arguments. The exceptions in `retry_on` mean that nothing happened, and free
        the key. Those in `reraise` are raised again by a repeat, in place of
        `PreviousAttemptFailed`. The arguments in `ignore` may differ between retries.
        """
        check_text("The operation's name", name, MAX_KEY_LENGTH)
        if not callable(key):
            raise ConfigurationError("key= must be a function, such as lambda order: order.id.")
        kinds = exception_kinds("retry_on", retry_on), exception_kinds("reraise", reraise)
        scope = sys._getframe(1).f_locals
        declared = _Declared(self._engine, name, KeyPolicy(**options), *kinds, ignore, scope, key)
        return functools.partial(_decorate, declared)


class StepDecorator:
    """`once.step`: the decorator for the steps of guarded work."""

    def __init__(self, engine: KeyEngine) -> None:
        self._engine = engine

    def __call__(
        self,
        name: str,
        *,
        on_crash: OnCrash = "hold",
        retry_on: ExceptionTypes = (),
        reraise: ExceptionTypes = (),
        ignore: Collection[str] = (),
        store_result: bool = True,
    ) -> Callable[[F], F]:
        """Run the function once for each place where guarded work calls it.

        When that work resumes, a finished step gives its result again and does not run. The
        options are those of `idempotent`: `on_crash` says what follows a crash inside this step.
        """
        policy = KeyPolicy(on_crash=on_crash, store_result=store_result)
        kinds = exception_kinds("retry_on", retry_on), exception_kinds("reraise", reraise)
        scope = sys._getframe(1).f_locals
        declared = _Declared(self._engine, check_step_name(name), policy, *kinds, ignore, scope)
        return functools.partial(_decorate, declared)


def _decorate(declared: _Declared, function: Any) -> Any:
    if isinstance(function, classmethod | staticmethod):
        return type(function)(_decorate(declared, function.__func__))
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigurationError(
            f"{declared.name!r} is a generator, whose work happens after its call has returned. "
            "Guard a function that returns a list, or the work for each item."
        )
    guard = _Guard(declared, function)
    shell = _async_shell if is_async(function) else _blocking_shell
    return functools.wraps(function)(shell(guard, function))


class _Guard:
    """The decisions about one function. The two shells below only call and wait."""

    def __init__(self, declared: _Declared, function: Callable[..., Any]) -> None:
        name, policy = declared.name, declared.policy
        if policy.reconcile and is_async(policy.reconcile) and not is_async(function):
            raise ConfigurationError(f"{name!r} is not async, so its on_crash must not be either.")
        self._engine = declared.engine
        self._name = name
        self._function = function
        self._retry_on = declared.retry_on
        self._reraise = declared.reraise
        self._policy = policy
        self._parameters = Parameters(function, declared.ignore)
        self._key_of = declared.key and self._parameters.adapt(declared.key)
        self._local_types = _local_types(function, declared.scope)
        self.acquire = declared.engine.acquire
        self.bind = self._parameters.bind
        self.reconcile = policy.reconcile and self._parameters.adapt(policy.reconcile)

    @functools.cached_property
    def results(self) -> Results:
        """Made at the first call, since the annotation may name a later class."""
        return Results(self._name, self._return_type(), self._reraise)

    def new_attempt(self, arguments: Arguments, outer: Guarded | None) -> Attempt | None:
        """None for a step."""
        if self._key_of is None:
            return None
        details = Details(returns=self.results.outline)
        label = "function", self._name, key_text(self._key_of(arguments))
        request = KeyRequest(label, self._parameters.fingerprint(arguments), details=details)
        if outer is None:
            return self._engine.new_attempt(request, self._policy)
        attempt = self._engine.new_attempt(*nested(outer, request, self._policy))
        attempt.origin, attempt.reruns_for_ms = outer.origin, outer.reruns_for_ms
        return attempt

    async def new_step(self, arguments: Arguments) -> Attempt | None:
        """None in a request that came without a key, where a step simply runs."""
        outline, fingerprint = self.results.outline, self._parameters.fingerprint(arguments)
        work = await enclosing_work(self._name)
        if (journal := work.open_journal()) is None:
            return None
        place = await take_place(work, journal, self._name, fingerprint)
        request = step_request(journal, place, fingerprint, outline)
        policy = step_policy(self._policy, journal.policy)
        return self._engine.new_step(request, policy, work, journal, place)

    def returned(self, attempt: Attempt, result: object) -> Coroutine[Any, Any, None]:
        keep = self._policy.store_result
        return attempt.finish(self.results.record(result) if keep else NOT_STORED)

    def raised(self, attempt: Attempt, error: Exception) -> Coroutine[Any, Any, None]:
        if isinstance(error, self._retry_on):
            attempt.release()
        if isinstance(attempt, StepAttempt):
            attempt.raised = type(error).__name__
        return attempt.finish(failure(error, self._reraise))

    def refuse_coroutine(self, attempt: Attempt, coroutine: Coroutine[Any, Any, Any]) -> None:
        coroutine.close()
        if is_async(inspect.unwrap(self._function)):
            attempt.release()
        raise ConfigurationError(
            f"{self._name!r} returned a coroutine, which would run unguarded. "
            "Put Onceward's decorator directly on the `async def`."
        )

    @contextmanager
    def reconciling(self) -> Iterator[None]:
        try:
            yield
        except OutcomeUnknown:
            raise
        except Exception as error:
            raise OutcomeUnknown(
                f"The first attempt at {self._name!r} with this key stopped midway, and on_crash "
                f"could not tell what it did ({error!r}). A retry will ask again."
            ) from error

    def verdict(self, attempt: Attempt, verdict: object) -> object:
        if verdict is RERUN:
            attempt.check_rerun()
        if verdict is None and not self.results.may_be_none:
            raise TypeError("on_crash returned None. Return the result, or onceward.RERUN.")
        if inspect.iscoroutine(verdict):
            verdict.close()
            raise TypeError("on_crash returned a coroutine, but the function is not async.")
        return verdict

    def _return_type(self) -> Any:
        annotation = inspect.signature(self._function).return_annotation
        if annotation is inspect.Signature.empty:
            return Any
        # The return alone, because parameters often name types imported only for type checkers.
        holder = types.SimpleNamespace(__annotations__={"return": annotation})
        module = getattr(inspect.unwrap(self._function), "__globals__", {})
        try:
            return typing.get_type_hints(holder, module, self._local_types)["return"]
        except NameError as error:
            if not self._policy.store_result:
                return Any
            raise ConfigurationError(
                f"The return type of {self._name!r} is needed for replays, but {error}. "
                "Import it outside `if TYPE_CHECKING`."
            ) from None


def _blocking_shell(guard: _Guard, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = guard.bind(args, kwargs)
        outer = guarded.get()
        attempt = guard.new_attempt(arguments, outer) or run_blocking(guard.new_step(arguments))
        if attempt is None:
            with _unrecorded():
                return function(*args, **kwargs)
        try:
            if replay := run_blocking(guard.acquire(attempt)):
                return guard.results.replay(replay)
            guarded.set(attempt)
            result: object = RERUN
            if attempt.recovering and guard.reconcile:
                with guard.reconciling():
                    result = guard.verdict(attempt, guard.reconcile(arguments))
            if result is RERUN:
                try:
                    attempt.begun = True
                    result = function(*args, **kwargs)
                    if isinstance(result, types.CoroutineType):
                        guard.refuse_coroutine(attempt, result)
                except Exception as error:
                    run_blocking(guard.raised(attempt, error))
                    raise
            run_blocking(guard.returned(attempt, result))
            return result
        finally:
            guarded.set(outer)
            attempt.abandon()  # Only interrupted or unexplained work has not ended by now.

    return call


def _async_shell(guard: _Guard, function: Callable[..., Any]) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> Any:
        arguments = guard.bind(args, kwargs)
        outer = guarded.get()
        attempt = guard.new_attempt(arguments, outer) or await guard.new_step(arguments)
        if attempt is None:
            with _unrecorded():
                return await function(*args, **kwargs)
        try:
            if replay := await guard.acquire(attempt):
                return guard.results.replay(replay)
            guarded.set(attempt)
            result: object = RERUN
            if attempt.recovering and guard.reconcile:
                with guard.reconciling():
                    result = guard.verdict(attempt, await _off_loop(guard.reconcile, arguments))
            if result is RERUN:
                try:
                    attempt.begun = True
                    result = await function(*args, **kwargs)
                except Exception as error:
                    await guard.raised(attempt, error)
                    raise
            await guard.returned(attempt, result)
            return result
        finally:
            guarded.set(outer)
            attempt.abandon()

    return call


@contextmanager
def _unrecorded() -> Iterator[None]:
    """Each such step still derives keys of its own."""
    token = guarded.set(Guarded(None, os.urandom(16)))
    try:
        yield
    finally:
        guarded.reset(token)


async def _off_loop(callback: Callable[[Arguments], Any], arguments: Arguments) -> object:
    """A blocking callback runs on a thread. An async one only makes its coroutine there."""
    answer = await sys.modules["asyncio"].to_thread(callback, arguments)
    return await answer if inspect.isawaitable(answer) else answer


def _local_types(function: Callable[..., Any], scope: dict[str, Any]) -> dict[str, Any]:
    """Classes defined beside a nested function, which a postponed annotation may name."""
    if scope is getattr(function, "__globals__", None):
        return {}
    return {name: value for name, value in scope.items() if isinstance(value, type)}
