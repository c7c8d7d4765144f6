import gc
import os
import threading
from pathlib import Path

import pytest
from hypothesis import settings
from matplotlib import pyplot
from tqdm import tqdm

from pragmaprobe.reports import page
from pragmaprobe.runs import publishing

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_UPDATE_CHECK"] = "1"
os.environ.pop("OPENAI_API_KEY", None)
# The product must not see the folder unless a test hands it over, but pytest's workers must inherit it.
_NAMED = Path(os.environ.pop("PRAGMAPROBE_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
PUBLISHED = Path(os.environ.setdefault("PRAGMAPROBE_TEST_DATA", str(_NAMED)))

# Tests fork and kill. So no bar may take a lock that forks share, and no other thread may hold one at a fork.
tqdm.set_lock(threading.RLock())
tqdm.monitor_interval = 0

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    """One study of each kind stands for the rest."""
    kinds = ("layer-depth", "crossover", "evaluate", "lnrs", "human-study")
    if item.get_closest_marker("harness") and item.callspec.params["study"] not in kinds:
        item.add_marker(pytest.mark.slow)


def pytest_runtest_setup():
    """Each run collects garbage, and would search the libraries' and the earlier tests' objects for it every time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def unflushed():
    """No test cuts the power, so none need wait for the disk."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("PRAGMAPROBE_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_open_figures():
    """pyplot would keep one test's figures for whichever test the worker runs next."""
    yield
    pyplot.close("all")


@pytest.fixture
def watched_by_hooks(monkeypatch):
    """For a test that watches the engine's own batches through a hook."""
    monkeypatch.setattr("pragmaprobe.models.batching.has_users_hooks", lambda model: False)


_DRAWING = {(publishing, "remembered"): publishing.remembered, (page, "render"): page.render}


@pytest.fixture(scope="session", autouse=True)
def undrawn():
    """Drawing is most of a tiny study's time. It is left to `assert_presentable`, and to the tests marked `drawn`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(publishing, "remembered", lambda key, draw: {"report.html": b""})
        patch.setattr(page, "render", lambda figure, kind, **options: b"")
        yield


@pytest.fixture(autouse=True)
def drawn(request, monkeypatch):
    for place, real in _DRAWING.items() if request.node.get_closest_marker("drawn") else ():
        monkeypatch.setattr(*place, real)


@pytest.fixture(scope="session")
def published():
    names = ("social_iqa", "pragmega", "ludwig", "pub", "swda", "direct", "scalar", "imppres", "multiprageval")
    if not all((PUBLISHED / name).is_dir() for name in names):
        pytest.skip("needs the published sets: name their folder in PRAGMAPROBE_DATA")
    return PUBLISHED
