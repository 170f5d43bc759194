"""Chromium and Firefox, and the real server behind nginx with TLS. Everything is on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from web.world import running

from cas.web.server import listen

PHONE, DESK = {"width": 375, "height": 700}, {"width": 1280, "height": 800}
_CHROMIUM = [
    *"--disable-gpu --disable-quic --no-first-run --disable-background-networking".split(),
    *"--disable-component-update --disable-sync --no-proxy-server".split(),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_FIREFOX = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "fission.autostart": False,
    **dict.fromkeys(
        "app.update.auto app.normandy.enabled datareporting.healthreport.uploadEnabled toolkit.telemetry.enabled"
        " datareporting.policy.dataSubmissionEnabled network.captive-portal-service.enabled extensions.update.enabled"
        " network.connectivity-service.enabled dom.push.connection.enabled media.gmp-manager.updateEnabled".split(),
        False,
    ),
}
_NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; client_max_body_size 64m;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
    location / {{ proxy_pass http://127.0.0.1:{behind}; proxy_set_header Host $http_host; }}
  }}
}}
"""


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not on PATH")


@contextmanager
def chromium():
    """A Playwright browser."""
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program("chromium", "chromium-browser"), args=_CHROMIUM)


def firefox():
    """A Selenium driver, since Playwright needs a Firefox of its own. With both programs named, nothing is fetched."""
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.FirefoxOptions()
    options.binary_location, options.accept_insecure_certs = program("firefox"), True
    options.add_argument("--headless")
    for name, value in _FIREFOX.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


@contextmanager
def behind_tls(store, folder):
    """The proxy's address. The server runs in this process, so the `clock` fixture moves its time."""
    folder.mkdir()
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *f"{certificate} {names}".split()], cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        server, address = listen(store, port=0, url=f"https://127.0.0.1:{port}")
    (folder / "nginx.conf").write_text(_NGINX.format(port=port, behind=server.effective_port))
    command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with running(server), subprocess.Popen(command) as proxy:
        try:
            while not (folder / "nginx.pid").exists():  # written once it listens
                assert proxy.poll() is None, "nginx did not start"
                time.sleep(0.02)
            yield address
        finally:
            proxy.kill()  # it has no workers, and nothing to save


def picture(page, name):
    """Set PROV_SCREENSHOTS to a folder to keep a picture of each page."""
    if folder := os.environ.get("PROV_SCREENSHOTS"):
        page.wait_for_load_state()
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).click()


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).first.click()
