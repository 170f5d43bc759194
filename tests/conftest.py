import os
import time
from contextlib import suppress
from importlib.util import find_spec
from json import loads
from pathlib import Path

import pytest
from s3_proxy import proxy, proxy_server  # noqa: F401
from s3_server import bucket, s3_server  # noqa: F401  (here, so that all modules share one server)

import cas
from cas.core.times import CLOCK
from prov_cli.main import execute

NO_DATA = "public test data is absent"


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="fail if a test is skipped, unless for lack of public data or of the right to mount",
    )


def pytest_make_parametrize_id(val, argname):
    """Compressed bytes may hold the time, and parallel workers must agree on the tests' names."""
    return argname if isinstance(val, bytes) else None


def pytest_sessionfinish(session):
    if session.config.getoption("--no-skips") and not hasattr(session.config, "workerinput"):
        reporter = session.config.pluginmanager.get_plugin("terminalreporter")
        if skipped := [
            each
            for each in reporter.stats.get("skipped", [])
            if not any(why in str(each.longrepr) for why in (NO_DATA, "may not mount"))
        ]:
            reporter.write_line(f"\n--no-skips: {len(skipped)} skipped that must run", red=True)
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Download the model for names once, before workers can race for it. If that fails, its tests will say why."""
    from cas.steps.pii import bert, entities

    for pause in (0, 2, 8) if find_spec("huggingface_hub") else ():
        time.sleep(pause)
        with suppress(cas.ProvError):
            bert.Tagger(entities.DEFAULT_MODEL)
            return


@pytest.fixture(scope="session")
def data():
    """The folder of public test data, which is not part of the project."""
    folder = Path(os.environ.get("PROV_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"{NO_DATA}: set PROV_TEST_DATA (looked in {folder})")
    return folder


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """No test sees the user's keys or store."""
    monkeypatch.setenv("PROV_HOME", str(tmp_path / "home"))
    for name in ("PROV_DIR", "PROV_KEY", "PROV_PASSPHRASE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def clock():
    """The product's clock, to set or advance."""
    yield CLOCK
    CLOCK.reset()


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty store in the current folder."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return cas.init(name="tester")


@pytest.fixture
def prov(capsys):
    """Runs a command in this process and checks its exit status. Returns its JSON, or with `json=False` its text."""

    def run(*arguments, status=0, json=True):
        capsys.readouterr()
        actual = execute([*map(str, arguments), *(["--json"] if json else [])])
        output = capsys.readouterr()
        assert actual == status, output.out + output.err
        return loads(output.out) if json else output.out + output.err

    return run
