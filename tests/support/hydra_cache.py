"""Spares Hydra from reading and merging the same shipped files in test after test.

Overrides of values, and all of dqn's own composing, still run each time. No file is cached once a
folder of the user's is searched, and a new process that a test starts has plain Hydra.
"""

import contextlib
import functools
import pickle
import re
from unittest import mock

import omegaconf.base
from hydra._internal import config_loader_impl, defaults_list
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.defaults_list import Overrides, create_defaults_list
from hydra.core.config_store import ConfigStore

from dqn.common.shipped import SHIPPED

_FIXED_SOURCES = ["hydra.conf", str(SHIPPED), ""]  # The last is Hydra's store of schemas.
# `dqn train` changes what the store holds for these plugins, for as long as it runs.
_PLUGINS = re.compile("submitit|optuna|sampler/")
_results = {}
_read = ConfigRepository.load_config
_merge = ConfigLoaderImpl._compose_config_from_defaults_list
_interpolation_map = defaults_list._create_interpolation_map
_parse = functools.cache(omegaconf.base.parse)


@contextlib.contextmanager
def caching():
    with (
        mock.patch.object(ConfigRepository, "load_config", _cached_read),
        mock.patch.object(config_loader_impl, "create_defaults_list", _cached_defaults),
        mock.patch.object(ConfigLoaderImpl, "_compose_config_from_defaults_list", _cached_merge),
        mock.patch.object(defaults_list, "_create_interpolation_map", _map_if_needed),
        mock.patch.object(omegaconf.base, "parse", _parse),
        # Hydra copies its whole store for each config, although each read makes a copy too.
        mock.patch.object(ConfigStore, "__deepcopy__", lambda store, memo: store, create=True),
    ):
        yield


def _cached(repo, key, compute):
    """A new copy each time, since Hydra changes what it is given."""
    sources = [source.path for source in repo.get_sources()]
    if sources != _FIXED_SOURCES or _PLUGINS.search(str(key)):
        return compute()
    if key not in _results:
        _results[key] = pickle.dumps(compute())
    return pickle.loads(_results[key])


def _cached_read(repo, config_path):
    return _cached(repo, ("read", config_path), lambda: _read(repo, config_path))


def _cached_defaults(repo, config_name, overrides_list, prepend_hydra, skip_missing):
    values = Overrides(repo, overrides_list).config_overrides
    choices = [override for override in overrides_list if override not in values]
    lines = tuple(choice.input_line for choice in choices)
    defaults = _cached(
        repo,
        ("defaults", config_name, lines, prepend_hydra, skip_missing),
        lambda: create_defaults_list(repo, config_name, choices, prepend_hydra, skip_missing),
    )
    defaults.config_overrides = defaults.overrides.config_overrides = values
    return defaults


def _cached_merge(loader, defaults, repo):
    files = tuple((default.config_path, default.package) for default in defaults)
    return _cached(repo, ("merge", files), lambda: _merge(loader, defaults, repo))


def _map_if_needed(overrides, defaults, self_added):
    if any(default.is_interpolation() for default in defaults):
        return _interpolation_map(overrides, defaults, self_added)
    return None
