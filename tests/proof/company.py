"""Company networks whose only way out is a real tinyproxy, which wants a password and allows only port 443."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

from harness import end, run, until
from netns import Internet, Machine

# Only the proxies can resolve it.
HOST_NAME = "host.example"
PROXY_PORT = 3128
STARTUP = 60


class Companies:
    """Each trusts one CA of its own, from which the host has its certificate."""

    def __init__(self, internet: Internet, host: Machine, folder: Path, cleanup: ExitStack) -> None:
        self._internet, self._folder, self._cleanup = internet, folder, cleanup
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        run(f"{new} -subj /CN=company -keyout ca-key.pem -out ca.pem".split(), cwd=folder)
        leaf = f"""{new} -subj /CN={HOST_NAME} -CA ca.pem -CAkey ca-key.pem -keyout key.pem -out chain.pem
            -addext subjectAltName=DNS:{HOST_NAME} -addext basicConstraints=CA:FALSE"""
        run(leaf.split(), cwd=folder)
        (folder / "hosts").write_text(f"{host.address} {HOST_NAME}\n")
        self.host_flags = [
            *("--listen", f"{host.address}:5379", "--listen", "/ip4/0.0.0.0/tcp/443/wss"),
            *("--announce", f"/dns/{HOST_NAME}/tcp/443/wss"),
            *("--tls-cert", str(folder / "chain.pem"), "--tls-key", str(folder / "key.pem")),
        ]

    def machine(self) -> Machine:
        """One in a new company. Whatever runs on it has the proxy's variable and the CA."""
        machine = self._internet.walled_in()
        assert machine.router
        gateway = f"{machine.inside.rpartition('.')[0]}.1"
        settings = self._folder / f"tinyproxy-{gateway}.conf"
        settings.write_text(f"Port {PROXY_PORT}\nListen {gateway}\nBasicAuth ann secret\nConnectPort 443\n")
        start = f"mount --bind hosts /etc/hosts && exec tinyproxy -d -c {settings.name}"
        enter = machine.router.enter
        with settings.with_suffix(".log").open("wb") as log:
            proxy = subprocess.Popen(
                [*enter, "unshare", "--mount", "sh", "-c", start],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._cleanup.callback(end, proxy)
        until("tinyproxy to listen", lambda: run([*enter, "ss", "-Hltn", f"sport = {PROXY_PORT}"]), STARTUP)
        machine.space.enter += [
            "env",
            f"HTTPS_PROXY=http://ann:secret@{gateway}:{PROXY_PORT}",
            f"SSL_CERT_FILE={self._folder / 'ca.pem'}",
        ]
        return machine
