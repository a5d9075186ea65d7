import os
import shutil
import tempfile

import pytest

pytest_plugins = ["build_fixtures"]


def pytest_configure(config):
    """Exported models go to a cache of the run's own, which xdist's workers and the commands they start inherit."""
    if not hasattr(config, "workerinput"):
        cache = os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(prefix="gaitlu-test-cache-")
        os.environ["GAITLU_OPTOUTS"] = f"{cache}/optouts.json"
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ.pop("GAITLU_MODELS", None)


@pytest.fixture(autouse=True)
def _own_opt_outs(tmp_path_factory, monkeypatch):
    """An opt-out holds for all of a user's builds, so each test is a user of its own."""
    monkeypatch.setenv("GAITLU_OPTOUTS", str(tmp_path_factory.mktemp("user") / "optouts.json"))
