"""nginx in front of a port, ending TLS. It passes on neither the scheme nor the host."""

import subprocess

from tests.support.processes import Process, free_port, require

_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate certificate.pem;
        ssl_certificate_key key.pem;
        location / {{ proxy_pass {upstream}; proxy_redirect off; }}
    }}
}}
"""


def tls_proxy(upstream, folder):
    """A process with an `address`, whose certificate is its own."""
    nginx, port = require("nginx", "nginx-light", "/usr/sbin"), free_port()
    certify = "req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout key.pem -out certificate.pem"
    openssl = require("openssl", "openssl")
    subprocess.run([openssl, *certify.split()], cwd=folder, check=True, capture_output=True)
    (folder / "nginx.conf").write_text(_CONFIGURATION.format(port=port, upstream=upstream))
    process = Process(nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr")
    process.address = f"https://127.0.0.1:{port}"
    return process.wait_for_port(port)
