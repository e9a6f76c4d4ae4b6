"""Tokens, passwords, credentials files and TLS, against brokers that demand them."""

import base64
import binascii
import json
import subprocess
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from harness import islet

SECRET = "s3cret/w@rd"


class Nkey:
    """A NATS identity: `O` for an operator, `A` for an account and `U` for a user."""

    def __init__(self, role):
        self.key = Ed25519PrivateKey.generate()
        prefix = (ord(role) - ord("A")) << 3
        self.public = self.encoded(bytes([prefix]) + self.key.public_key().public_bytes_raw())
        self.seed = self.encoded(
            bytes([18 << 3 | prefix >> 5, (prefix & 31) << 3]) + self.key.private_bytes_raw()
        )

    @staticmethod
    def encoded(raw):
        return base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).decode().rstrip("=")

    def issue(self, subject, kind, **claims):
        def part(raw):
            return base64.urlsafe_b64encode(raw).decode().rstrip("=")

        nats = {"type": kind, "version": 2, **claims}
        body = {
            "iat": int(time.time()),
            "iss": self.public,
            "sub": subject.public,
            "name": kind,
            "nats": nats,
        }
        signed = ".".join(
            part(json.dumps(it).encode()) for it in ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
        )
        return f"{signed}.{part(self.key.sign(signed.encode()))}"


@pytest.fixture
def works(serve, component):
    """Asserts that a worker and a caller both get in."""

    def check(url, *flags, env=None):
        worker = serve(component("examples/echo"), "--nats", url, *flags, env=env)
        assert islet("call", "echo", "hi", "--json", "--nats", url, *flags, env=env).data == "hi"
        assert "s3cret" not in worker.log
        worker.kill()

    return check


def refusal(url, *flags, env=None):
    done = islet("call", "echo", "hi", "--nats", url, *flags, env={"ISLET_LOG": "debug", **(env or {})})
    assert done.status != 0 and "s3cret" not in done.stderr and "no worker" not in done.stderr
    return done.stderr


def test_a_token(nats, works):
    broker = nats(authorization={"token": SECRET})
    works(f"nats://s3cret%2Fw%40rd@{broker.host}")
    works(broker.url, env={"NATS_TOKEN": SECRET})
    assert "authorization violation" in refusal(f"nats://s3cret@{broker.host}")
    assert "a NATS URL is" in refusal(f"http://s3cret@{broker.host}")


def test_a_user_and_password(nats, works):
    broker = nats(authorization={"user": "ann", "password": SECRET})
    works(f"nats://ann:s3cret%2Fw%40rd@{broker.host}")
    works(broker.url, env={"NATS_USER": "ann", "NATS_PASSWORD": SECRET})
    assert "authorization violation" in refusal(f"nats://ann:s3cret@{broker.host}")


def test_a_credentials_file(nats, works, tmp_path):
    operator, account, user = Nkey("O"), Nkey("A"), Nkey("U")
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    broker = nats(
        operator=operator.issue(operator, "operator"),
        resolver="MEMORY",
        resolver_preload={
            account.public: operator.issue(account, "account", limits={**unlimited, "conn": -1})
        },
    )
    parts = {"NATS USER JWT": account.issue(user, "user", **unlimited), "USER NKEY SEED": user.seed}
    text = "".join(
        f"-----BEGIN {name}-----\n{part}\n------END {name}------\n\n" for name, part in parts.items()
    )
    creds = tmp_path / "user.creds"
    for saved in text, "\ufeff" + text.replace("\n", "\r\n"):
        creds.write_text(saved)
        works(broker.url, "--nats-creds", creds)
    assert "authorization violation" in refusal(broker.url)
    creds.write_text(SECRET)
    assert "is not a NATS credentials file" in refusal(broker.url, "--nats-creds", creds)
    assert "cannot read" in refusal(broker.url, env={"NATS_CREDS": tmp_path / "missing"})


def test_tls_with_and_without_a_client_certificate(nats, works, tmp_path):
    def certificate(name, extensions=""):
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        command = f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {extensions}"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
        return str(tmp_path / f"{name}.pem"), str(tmp_path / f"{name}.key")

    (ca, _), (other_ca, _) = certificate("ca"), certificate("other")
    leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    cert, key = certificate("leaf", leaf)

    url = "tls://" + nats(tls={"cert_file": cert, "key_file": key}).host
    works(url, "--nats-ca", ca)
    works(url, env={"SSL_CERT_FILE": ca})
    assert "certificate" in refusal(url, "--nats-ca", other_ca)
    assert "TLS" in refusal("tls://" + nats().host), "a broker without TLS is not taken for one with it"

    mutual = nats(tls={"cert_file": cert, "key_file": key, "ca_file": ca, "verify": True}).url
    works(mutual, "--nats-ca", ca, "--nats-cert", cert, "--nats-key", key)
    assert "cannot connect" in refusal(mutual, "--nats-ca", ca)
