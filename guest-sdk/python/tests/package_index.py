"""Packages that a test makes, and an index that serves them on loopback."""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zipfile import ZipFile, ZipInfo

from packaging.tags import sys_tags

PURE = "py3-none-any"
NATIVE = str(next(iter(sys_tags())))

# Needs no download, and makes a wheel that differs with the time and the folder.
BACKEND = """
import os, time, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    info, file = "{name}-1.0.dist-info/", "{name}-1.0-{tag}.whl"
    varying = f"{{os.getcwd()}} {{time.time_ns()}}"
    with zipfile.ZipFile(os.path.join(folder, file), "w") as wheel:
        wheel.writestr("{name}.py", "built")
        wheel.writestr(info + "METADATA", {metadata!r})
        wheel.writestr(info + "WHEEL", f"Wheel-Version: 1.0\\nGenerator: {{varying}}\\nTag: {tag}\\n")
        wheel.writestr(info + "RECORD", varying + ",,")
    return file
"""


def metadata(name, version, needs):
    head = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nProvides-Extra: more\n"
    return head + "".join(f"Requires-Dist: {line}\n" for line in needs)


def zipped(files, when=(2020, 1, 1, 0, 0, 0)):
    data = io.BytesIO()
    with ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(ZipInfo(name, when), content)
    return data.getvalue()


def source_tree(name, needs=(), tag=PURE, build_needs=()):
    system = f'requires = {list(build_needs)}\nbuild-backend = "backend"\nbackend-path = ["."]'
    return {
        "pyproject.toml": f"[build-system]\n{system}\n",
        "backend.py": BACKEND.format(name=name, tag=tag, metadata=metadata(name, "1.0", needs)),
    }


class Index:
    """Serves whole files only, and their metadata beside them if `serves_metadata`."""

    def __init__(self):
        self.files, self.metadata, self.asked = {}, {}, []
        self.serves_metadata = False
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = index.answer(self.path.strip("/"))
                self.send_response(200)
                self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "binary/data")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def answer(self, path):
        self.asked.append(path)
        if path in self.files:
            return self.files[path]
        if path.endswith(".metadata"):
            return self.metadata[path.removesuffix(".metadata")].encode()
        return "".join(self.link(file) for file in self.files if file.startswith(f"{path}-")).encode()

    def link(self, file):
        beside = 'data-dist-info-metadata="true"' if self.serves_metadata and file in self.metadata else ""
        return f'<a href="/{file}#sha256={self.digest(file)}" {beside}>{file}</a>'

    def digest(self, file):
        return hashlib.sha256(self.files[file]).hexdigest()

    def wheel(self, name, version="1.0", needs=(), tag=PURE):
        """Its one module holds its version and tag."""
        file, info = f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
        self.metadata[file] = metadata(name, version, needs)
        self.files[file] = zipped(
            {
                f"{name}.py": f"{version} {tag}",
                f"{info}/METADATA": self.metadata[file],
                f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
                f"{info}/RECORD": "",
            }
        )
        return file

    def sdist(self, name, **options):
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            for path, text in source_tree(name, **options).items():
                entry = tarfile.TarInfo(f"{name}-1.0/{path}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        self.files[f"{name}-1.0.tar.gz"] = data.getvalue()
