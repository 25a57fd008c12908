import gc
import os
import tempfile
from unittest import mock

import hydra_cache
import pytest
import quick
import torch

from dqn.common.import_path import keeping_import_path


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a third of each slow test's cases")


def pytest_collection_modifyitems(config, items):
    if config.option.quick:
        left_out = quick.left_out(items)
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


def pytest_configure(config):
    # At Python's own threshold, going through torch's many objects takes a tenth of the time.
    gc.set_threshold(50_000)
    # The other tests fork, which torch refuses after a backward pass in a process that has a GPU.
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, and pytest -m gpu")


@pytest.fixture(autouse=True, scope="session")
def without_waste():
    # Only a power cut shows whether a file has reached the disk. A bad handle still raises.
    with hydra_cache.caching(), mock.patch.object(os, "fsync", os.fstat):
        yield


@pytest.fixture(scope="session")
def accounts(tmp_path_factory):
    """pytest lists its whole folder to name each new one, so thousands must not go in there."""
    return tmp_path_factory.mktemp("accounts")


@pytest.fixture(autouse=True)
def isolated(accounts, monkeypatch):
    """One thread, a fixed seed, and no notes of trusted runs or folders of modules left behind."""
    monkeypatch.setenv("XDG_DATA_HOME", tempfile.mkdtemp(dir=accounts))
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with keeping_import_path():
        yield
