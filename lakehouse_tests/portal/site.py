"""The portal of a test's project: in this process without a browser, or started as a user starts it."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager

import lxml.html

from lakehouse.core.process import COMMAND
from lakehouse.portal.access import Proxy
from lakehouse.portal.app import create_app
from lakehouse.portal.reading.snapshot import Snapshots
from lakehouse.portal.serving import Portal
from lakehouse_tests.servers import process

SECRET = "the-proxy-knows-this"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def text_of(element):
    return " ".join(element.text_content().split())


class Page:
    def __init__(self, reply):
        self.status, self.html, self.path = reply.status_code, reply.text, reply.request.path
        self.root = lxml.html.fromstring(self.html)

    @property
    def text(self):
        return self.texts("main")[0]

    def texts(self, selector):
        return [text_of(each) for each in self.root.cssselect(selector)]

    def rows(self, selector="table"):
        return [[text_of(cell) for cell in row] for row in self.root.cssselect(f"{selector} tbody tr")]

    def fields(self):
        """Those of the first form that posts, as a browser would send them."""
        return dict(self.root.cssselect("form[method=post]")[0].form_values())


class Site:
    """With a `user`, as if behind the proxy, where olga is the operator."""

    def __init__(self, project, user=None, **options):
        proxy = Proxy(SECRET, frozenset(["olga"])) if user else None
        self.client = create_app(Portal(Snapshots(project.load()), proxy, **options)).test_client()
        self.headers = {"X-Lakehouse-User": user, "X-Lakehouse-Secret": SECRET} if user else {}

    def get(self, path):
        """Once the page has stopped updating itself."""
        deadline = time.monotonic() + 120
        while (page := Page(self.client.get(path, headers=self.headers))).root.cssselect("[data-live]"):
            assert time.monotonic() < deadline, page.text
            time.sleep(0.1)
        return page

    def post(self, path, /, **fields):
        return Page(self.client.post(path, data=fields, headers=self.headers, follow_redirects=True))

    def problems(self):
        return self.get("/").texts("#attention h3")

    def edit(self, name, old, new):
        """Returns the review."""
        fields = self.get(f"/edit/{name}").fields()
        assert old in fields["text"]
        return self.post(
            f"/edit/{name}", **fields | {"text": fields["text"].removeprefix("\n").replace(old, new)}
        )

    def save(self, review):
        fields = review.fields()
        return self.post(review.path, **fields | {"text": fields["text"].removeprefix("\n"), "save": ""})


@contextmanager
def served(folder, *options, **variables):
    """Yields the port of `lakehouse portal`."""
    port = process.free_port()
    command = [*COMMAND, "--project", folder, "portal", *options, "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True) as portal:
        try:
            assert "The portal is at" in portal.stdout.readline()
            yield port
        finally:
            portal.kill()
