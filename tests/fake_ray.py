"""The few calls of Ray that the driver makes, on threads of this process. It spares most tests a Ray start-up."""

from concurrent import futures
from functools import partial
from types import SimpleNamespace

from ray import exceptions

ObjectRef = futures.Future
HOME = "driver's node"


def get_runtime_context():
    return SimpleNamespace(get_node_id=lambda: HOME)


def put(value):
    return value


def get(call, timeout=None):
    return call.result(timeout)


def wait(calls, num_returns=1, timeout=None):
    return futures.wait(calls, timeout, futures.FIRST_COMPLETED if num_returns == 1 else futures.ALL_COMPLETED)


def kill(actor):
    actor.dead = True
    actor.threads.shutdown(wait=False)


def remote(kind):
    def options(max_concurrency, **_):
        return SimpleNamespace(remote=lambda *arguments: Actor(kind(*arguments), max_concurrency))

    return SimpleNamespace(options=options)


class Actor:
    def __init__(self, instance, threads):
        self.instance, self.threads, self.dead = instance, futures.ThreadPoolExecutor(threads), False

    def __getattr__(self, name):
        return SimpleNamespace(remote=partial(self.threads.submit, self._call, name))

    def _call(self, name, *arguments):
        if self.dead:
            raise exceptions.ActorDiedError
        values = [each.result() if isinstance(each, ObjectRef) else each for each in arguments]
        return getattr(self.instance, name)(*values)
