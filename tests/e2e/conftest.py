import functools
import shutil

import harness
import pytest
from broker import Broker
from collector import Collector
from friday_daemon import Daemon, Packages
from servers import Server
from workers import Worker


@pytest.fixture(scope="session")
def component():
    """Builds a source of this repository, by its path from the root, once for all tests."""
    return functools.cache(harness.build)


@pytest.fixture(scope="session")
def probe(component):
    return harness.Probe(component("tests/guests/probe"))


@pytest.fixture(scope="session")
def echo(component):
    return component("examples/echo")


@pytest.fixture
def server():
    """Starts scripted HTTP servers, which end with the test."""
    started = []

    def start(*script, **options):
        started.append(Server(*script, **options))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def nats(tmp_path):
    """Starts brokers, which end with the test: `nats()`, `nats(max_payload=4096)`, `nats(jetstream=True)`."""
    started = []

    def start(**settings):
        started.append(Broker(tmp_path / f"nats-{len(started)}", **settings))
        return started[-1]

    yield start
    for each in started:
        each.stop(kill=True)


@pytest.fixture
def daemon(nats, tmp_path):
    """A scripted Friday daemon, on a broker of its own."""
    scripted = Daemon(nats(), tmp_path)
    yield scripted
    scripted.close()


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    """Packages an agent for Friday: `package(component, *flags)` gives the folder."""
    root = tmp_path_factory.mktemp("packages")
    yield Packages(root)
    shutil.rmtree(root)


@pytest.fixture
def serve(tmp_path):
    """Starts `islet serve` with these arguments and waits until it listens. Workers end with the test."""
    started = []

    def start(*args, **options):
        started.append(Worker(tmp_path / f"worker-{len(started)}.log", *args, **options))
        return started[-1].await_ready()

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def collector():
    """An OTLP receiver: `collector.env` points Islet at it."""
    receiver = Collector()
    yield receiver
    receiver.close()
