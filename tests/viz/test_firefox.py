"""Both forms of the gallery in the system's Firefox, driven by WebDriver BiDi.

Playwright needs its own build of Firefox, or commands that the ESR lacks.
"""

import asyncio
import json
import os
import shutil
import subprocess

import pytest

from tests.viz.helpers import LABELS, sample_with
from tests.viz.pages import IS_SETTLED
from tfrecord_lite import detection, viz

pytestmark = [pytest.mark.extras, pytest.mark.newest]

# For a fresh profile that makes no connection of its own.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "app.update.disabledForTesting": True,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "browser.region.network.url": "",
    **dict.fromkeys(
        [
            "app.normandy.enabled",
            "browser.newtabpage.enabled",
            "browser.safebrowsing.blockedURIs.enabled",
            "browser.safebrowsing.downloads.enabled",
            "browser.safebrowsing.malware.enabled",
            "browser.safebrowsing.phishing.enabled",
            "browser.search.update",
            "datareporting.healthreport.uploadEnabled",
            "datareporting.policy.dataSubmissionEnabled",
            "datareporting.usage.uploadEnabled",
            "dom.push.connection.enabled",
            "extensions.getAddons.cache.enabled",
            "extensions.systemAddon.update.enabled",
            "extensions.update.enabled",
            "media.gmp-manager.updateEnabled",
            "network.captive-portal-service.enabled",
            "network.connectivity-service.enabled",
            "toolkit.telemetry.enabled",
        ],
        False,
    ),
}
HAS_DRAWING = """() => {
  const [image, canvas] = ["img", "canvas"].map((tag) => document.querySelector(`#stage ${tag}`));
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return image.naturalWidth > 0 && data.some(Boolean);
}"""

IDS = "[...document.querySelectorAll('.card')].map((card) => card.dataset.id).join()"


@pytest.fixture
def firefox_url(tmp_path):
    profile = tmp_path / "profile"
    profile.mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    program = shutil.which("firefox-esr") or "firefox"
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port=0"]
    env = os.environ | {"HOME": str(tmp_path), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stderr if "BiDi listening" in line).split()[-1]
        finally:
            process.terminate()


class Tab:
    def __init__(self, socket):
        self.socket = socket

    async def start(self):
        await self.send("session.new", capabilities={})
        await self.send("session.subscribe", events=["log.entryAdded"])
        self.context = (await self.send("browsingContext.create", type="tab"))["context"]

    async def send(self, method, **params):
        """Fails if the command does, or if the page has logged an error."""
        await self.socket.send_json({"id": 1, "method": method, "params": params})
        while (message := await self.socket.receive_json())["type"] == "event":
            assert message["params"]["level"] != "error", message
        assert message["type"] == "success", message
        return message["result"]

    async def wait_for(self, expression):
        script = {"expression": expression, "awaitPromise": False}
        for _ in range(300):
            reply = await self.send("script.evaluate", target={"context": self.context}, **script)
            result = reply.get("result", {})
            if result.get("value"):
                return result
            await asyncio.sleep(0.1)
        pytest.fail(f"{expression}: {reply}")

    async def click(self, selector):
        node = await self.wait_for(f"document.querySelector({json.dumps(selector)})")
        origin = {"type": "element", "element": {"sharedId": node["sharedId"]}}
        actions = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}]
        actions += [{"type": type, "button": 0} for type in ("pointerDown", "pointerUp")]
        mouse = {"type": "pointer", "id": "mouse", "actions": actions}
        await self.send("input.performActions", context=self.context, actions=[mouse])


async def use_galleries(firefox_url, urls):
    import aiohttp

    async with aiohttp.ClientSession() as client:
        tab = Tab(await client.ws_connect(f"{firefox_url}/session"))
        await tab.start()
        for url in urls:
            await tab.send(
                "browsingContext.navigate", context=tab.context, url=url, wait="complete"
            )
            await tab.wait_for(f"{IDS} === '0,1,2' && document.querySelector('#partial').hidden")
            await tab.click("aside [title='dog']")
            await tab.wait_for(f"({IS_SETTLED})() && {IDS} === '1'")
            await tab.click(".card")
            await tab.wait_for("document.querySelector('#boxes').innerText.includes('dog')")
            await tab.wait_for(f"({HAS_DRAWING})()")
            await tab.click("#close")
            await tab.wait_for("!document.querySelector('#viewer').open")
            await tab.click("#show-summary")
            await tab.wait_for("document.querySelector('#summary').innerText.includes('cat')")


def test_both_forms_list_filter_and_enlarge(firefox_url, tmp_path):
    source, file, box = tmp_path / "a.record", tmp_path / "a.html", (0.25, 0.4, 0.75, 0.9)
    detection.write(source, [sample_with(box, labels=[label]) for label in (1, 2, 1)])
    viz.view(source, file, label_map=LABELS)
    with viz.serve(source, label_map=LABELS) as server:
        asyncio.run(use_galleries(firefox_url, [file.as_uri(), server.url]))
