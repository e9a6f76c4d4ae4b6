"""Certificates for loopback servers."""

import ssl

import trustme


class Authority:
    """A certificate authority, which `env` makes Islet trust."""

    def __init__(self, folder):
        self.issuer = trustme.CA()
        self.issuer.cert_pem.write_to_path(folder / "ca.pem")
        self.env = {"SSL_CERT_FILE": str(folder / "ca.pem")}

    def tls(self, name="127.0.0.1"):
        """What a server needs to speak as `name`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.issuer.issue_cert(name).configure_cert(context)
        return context
