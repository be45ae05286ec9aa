"""Airflow's UI in Chromium."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.cluster.minio import program

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
PATIENCE = 180_000


class Browser:
    def __init__(self, page, address, folder):
        self.page, self.address, self.folder, self.tab = page, address, folder, page.frame_locator("iframe")

    def open(self, path):
        self.page.goto(path if "://" in path else f"{self.address}/{path}")

    def rest(self):
        """An open page polls, and takes much of a core."""
        self.page.goto("about:blank")

    def sees(self, text, picture=None, within="body"):
        expect(self.tab.locator(within).first).to_contain_text(text, timeout=PATIENCE)
        if picture:
            self.photograph(picture)

    def photograph(self, name):
        self.page.screenshot(path=self.folder / f"{name}.png")

    def trigger_form(self, dag_id):
        self.open(f"dags/{dag_id}")
        self.page.get_by_role("button", name="Trigger").first.click()
        return self.page.get_by_role("dialog")


@contextmanager
def logged_in(server, folder):
    chromium = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(viewport={"width": 1500, "height": 1000}, color_scheme="null")  # not emulated
        page.set_default_timeout(PATIENCE)
        page.goto(server.address)
        page.fill("input[name=username]", "admin")
        page.fill("input[name=password]", server.password)
        page.click("button[type=submit]")
        page.get_by_role("link", name="Daybreak").wait_for()
        page.goto("about:blank")
        yield Browser(page, server.address, folder)
