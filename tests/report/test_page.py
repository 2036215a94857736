import re
import shutil
import subprocess

import numpy as np
import pytest
from dimension.shapes import gaussian
from matplotlib.image import imread
from sklearn.manifold import trustworthiness

import sid_index
from sid_index.index.names import with_names
from sid_index.report.layout import flat_map

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<img src=x onerror=\"document.title='ran'\">[/b]\x1b[2J"

needs_browser = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def report():
    index = sid_index.build(gaussian(1000, 12))
    index._blueprint = with_names(index._blueprint, np.array([f"{MARKUP}{n}" for n in range(1000)]))
    return index.report(gaussian(200, 12, 1)).retitled("</title><script>a</script>.csv")


def browse(page, *options):
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    own = ["--no-sandbox", f"--user-data-dir={page.parent / 'profile'}", "--window-size=1200,1100"]
    command = [CHROMIUM, "--headless", *offline, *own, *options, page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


@needs_browser
def test_the_saved_page_draws_its_charts_offline(report, tmp_path):
    report.save(page := tmp_path / "report.html")
    assert all(
        link.startswith("data:")
        for link in re.findall(r'(?:src|href)="(.*?)"', page.read_text("utf-8"))
    )
    browse(page, f"--screenshot={tmp_path / 'page.png'}")
    red, green, blue = imread(tmp_path / "page.png").transpose(2, 0, 1)[:3]
    warm, teal = red > blue + 0.3, green > red + 0.3
    assert warm[:, :400].sum() > 1000, "the histogram"
    assert warm[:, 420:720].sum() > 300, "the map"
    assert all(third.sum() > 60 for third in np.hsplit(teal[450:], 3)), "the charts of search"


@needs_browser
def test_markup_in_ids_and_titles_stays_text_in_a_notebook(report, tmp_path):
    page = tmp_path / "notebook.html"
    page.write_text(f"<meta charset=utf-8><title>calm</title>{report._repr_html_()}", "utf-8")
    dom = browse(page, "--dump-dom")
    assert "<title>calm</title>" in dom and "<script" not in dom and dom.count("<img") == 6
    assert "&lt;img src=x" in dom and "&lt;script&gt;" in dom


def test_markup_in_ids_stays_text_in_the_terminal(report):
    assert "[/b]\\x1b[2J" in str(report) and "\x1b" not in str(report)


def test_the_map_keeps_neighbours_that_principal_components_lose():
    centres = 4 * gaussian(20, 30)
    points = gaussian(800, 30, 1) + np.repeat(centres, 40, axis=0)
    places = flat_map(points)
    plane = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[0][:, :2]
    ours = trustworthiness(points, np.c_[places.real, places.imag])
    assert ours > 0.97 and ours > trustworthiness(points, plane)
