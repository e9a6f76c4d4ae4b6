import functools
import shutil

import harness
import pytest
from broker import Broker
from collector import Collector
from friday_daemon import Daemon, Packages
from jobs import seen
from servers import Reply, Server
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


@pytest.fixture
def broker(nats):
    """For durable jobs."""
    return nats(jetstream=True)


@pytest.fixture
def worker(serve, broker, probe):
    """Starts a durable worker for the probe."""

    def start(*flags, component=probe.component, **options):
        return serve(component, "--nats", broker.url, "--durable", *flags, **options)

    return start


@pytest.fixture
def site(server):
    """Answers with the number of the request, and leaves the first one for a path in /hang unanswered."""

    def answer(request):
        number = seen(site)[request.path]
        return Reply(str(number), delay=300 if request.path.startswith("/hang") and number == 1 else 0)

    site = server(answer)
    return site
