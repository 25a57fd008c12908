import gc
import os

import pytest
import torch

from dqn.common.import_path import keeping_import_path


def pytest_configure(config):
    # At Python's own threshold, going through torch's many objects takes a tenth of the time.
    gc.set_threshold(50_000)
    # The other tests fork, which torch refuses after a backward pass in a process that has a GPU.
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, and pytest -m gpu")


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """One thread, a fixed seed, and no notes of trusted runs or folders of modules left behind."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with keeping_import_path():
        yield
