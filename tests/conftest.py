import os
import shutil
import tempfile

pytest_plugins = ["build_fixtures"]


def pytest_configure(config):
    """Exported models go to a cache of the run's own, which xdist's workers and the commands they start inherit."""
    if not hasattr(config, "workerinput"):
        cache = os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(prefix="gaitlu-test-cache-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ.pop("GAITLU_MODELS", None)
