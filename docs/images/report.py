"""Redraws report.png from the README's example: python docs/images/report.py

It needs Chromium on the PATH.
"""

import re
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

IMAGE = Path(__file__).resolve().with_suffix(".png")

readme = (IMAGE.parents[2] / "README.md").read_text(encoding="utf-8")
example, *_ = re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)
with TemporaryDirectory() as directory, chdir(directory):
    exec(example, {})
    report = Path("report.html").read_text(encoding="utf-8")
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1120, "height": 800}, device_scale_factor=1.25)
    page.set_content(report)
    cards = page.locator(".cards").bounding_box()
    clip = {"x": 0, "y": 0, "width": 1120, "height": cards["y"] + cards["height"] + 24}
    page.screenshot(path=IMAGE, full_page=True, clip=clip)
