"""A compile cache of a test's own, and ways to damage it."""

import hashlib
import os

import hostile_wat
from harness import islet


class Cached:
    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "cache" / "compiled"

    def component(self, name):
        return hostile_wat.write(self.folder, name, result=f'"{name}"')

    def run(self, component, env=(), **options):
        """The data, and whether the component had to be compiled."""
        env = dict(env, ISLET_CACHE_DIR=self.root.parent)
        self.last = islet("run", component, "--json", env=env, timeout=60, **options)
        return self.last.data, "Compiling" in self.last.stderr

    def index_of(self, component):
        (index,) = self.root.glob(f"index/{hashlib.sha256(component.read_bytes()).hexdigest()}-*")
        return index

    def code_of(self, component):
        return self.root / "code" / self.index_of(component).read_text()


def flip_a_bit(path):
    """In place, and with the time of modification put back."""
    stood, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(stood.st_atime_ns, stood.st_mtime_ns))


def replace_with_pipe(path):
    path.unlink()
    os.mkfifo(path, 0o600)


DAMAGE = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "empty": lambda path: os.truncate(path, 0),
    "bit-flipped": flip_a_bit,
    "removed": os.unlink,
    "world-writable": lambda path: path.chmod(0o666),
    "a pipe": replace_with_pipe,
}
