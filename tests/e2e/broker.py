"""A real `nats-server` on a free loopback port."""

import asyncio
import contextlib
import json
import socket
import subprocess

import nats
from harness import wait_until


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Broker:
    """`settings` are those of the server's config file, such as `max_payload=4096` or `authorization={...}`.

    `jetstream` may be a dict of its settings, and `text` is put in the file as it is."""

    def __init__(self, folder, jetstream=False, text="", **settings):
        self.folder, self.text = folder, text
        self.settings = {"host": "127.0.0.1", "port": -1, "ports_file_dir": str(folder), **settings}
        if jetstream:
            self.settings["jetstream"] = {
                "store_dir": str(folder / "store"),
                **({} if jetstream is True else jetstream),
            }
        folder.mkdir()
        self.start()

    def start(self):
        """Starts the server: after `stop`, on the same port and with the same store."""
        config, log = self.folder / "nats.conf", self.folder / "nats.log"
        config.write_text(
            "".join(f"{key}: {json.dumps(value)}\n" for key, value in self.settings.items()) + self.text
        )
        with log.open("w") as output:
            self.process = subprocess.Popen(["nats-server", "-c", config], stdout=output, stderr=output)

        def listening():
            assert self.process.poll() is None, log.read_text()
            with contextlib.suppress(FileNotFoundError, ValueError):
                return json.loads((self.folder / f"nats-server_{self.process.pid}.ports").read_text())["nats"]

        self.port = self.settings["port"] = int(wait_until(listening, "nats-server")[0].rsplit(":", 1)[1])
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"nats://{self.host}"

    def stop(self, kill=False):
        self.process.kill() if kill else self.process.terminate()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def session(self, talk, **options):
        """Gives what the coroutine function `talk` returns for a connected client."""

        async def connected():
            client = await nats.connect(self.url, **options)
            try:
                return await talk(client)
            finally:
                await client.close()

        return asyncio.run(connected())
