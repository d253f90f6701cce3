"""The manual's nginx settings and probes, before a real server."""

import re
import ssl
import subprocess

import httpx

from tests.support.processes import TOKEN, Process, free_port, require, serve
from tests.test_docs import ROOT, blocks

PAGE = ROOT / "docs/deploying.md"
BUFFERS = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]


def start_nginx(folder, port, upstream):
    request = "req -x509 -newkey ed25519 -nodes -keyout key.pem -out certificate.pem"
    names = "-subj /CN=onceward -addext subjectAltName=IP:127.0.0.1"
    openssl = require("openssl", "openssl")
    subprocess.run([openssl, *f"{request} {names}".split()], cwd=folder, check=True)
    [site] = blocks(PAGE, "nginx")
    site = site.replace("443", f"127.0.0.1:{port}").replace(":8417;", f":{upstream};")
    temporary = "".join(f"{name}_temp_path {name};" for name in BUFFERS)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} "
        f"http {{ access_log off; {temporary} {site.replace('/etc/ssl/onceward/', '')} }}"
    )
    nginx = require("nginx", "nginx-light", "/usr/sbin")
    return Process(nginx, "-p", folder, "-e", "stderr", "-c", "nginx.conf")


def test_the_server_works_behind_nginx_with_tls(sqlite_url, tmp_path):
    port = free_port()
    with serve(sqlite_url) as server, start_nginx(tmp_path, port, server.port) as nginx:
        nginx.wait_for_port(port)
        trust = ssl.create_default_context(cafile=tmp_path / "certificate.pem")
        with httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=trust, timeout=60) as http:
            probes = re.findall(r"path: (\S+),", blocks(PAGE, "yaml")[0])
            assert [http.get(path).status_code for path in probes] == [200, 200]
            headers = {"Authorization": f"Bearer {TOKEN}", "Idempotency-Key": "k"}
            large = b'{"name": "Acme"}' + b" " * 2_000_000
            first, retry = (
                http.post("/v1/customers", content=large, headers=headers) for _ in "12"
            )
            assert (first.status_code, retry.headers["Idempotent-Replayed"]) == (200, "true")
            assert http.get("/console", follow_redirects=True).url.scheme == "https"
