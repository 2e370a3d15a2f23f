"""A throwaway nginx on loopback."""

import shutil
import socket
import ssl
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.postgres import free_port
from tests.support.proxy import eventually

_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def nginx(folder, http_block):
    """Yields the port that it put in place of PORT."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    if program is None:
        pytest.skip("nginx is not installed (apt-get install nginx)")
    port = free_port()
    paths = "".join(f"{name}_temp_path {name};" for name in _TEMPORARY)
    (config := folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; {paths}\n{http_block.replace('PORT', str(port))}\n}}"
    )

    def listening():
        assert process.poll() is None, "nginx did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", folder, "-c", config, "-e", "stderr"]) as process:
        try:
            eventually(listening)
            yield port
        finally:
            process.terminate()


@pytest.fixture
def trust(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=netlift"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(["openssl", *request.split(), *files.split()], cwd=tmp_path, check=True)
    return ssl.create_default_context(cafile=tmp_path / "certificate.pem")
