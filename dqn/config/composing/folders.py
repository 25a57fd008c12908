"""The user's own config folders, as two Hydra plugins: one lists them, and one reads them."""

import re
from contextvars import ContextVar
from pathlib import Path

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from dqn.common.errors import UserError

PROVIDER = "--config-dir"
# Empty but while dqn composes, so the plugins do nothing to another Hydra app in this process.
IN_USE: ContextVar[tuple[Path, ...]] = ContextVar("config_folders", default=())


class UserFolders(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in IN_USE.get():
            search_path.append(PROVIDER, f"{UserFolder.scheme()}://{folder}")


class UserFolder(ConfigSource):
    """Hydra's own reader skips a `# @package` after a byte order mark, a comment or `---`."""

    @staticmethod
    def scheme() -> str:
        return "dqn-folder"

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._file(config_path)
        if not file.is_file():
            raise ConfigLoadError(f"Config not found: {file}")
        try:
            package, config = _package(file), OmegaConf.load(file)
        except UnicodeDecodeError:
            raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        except OSError as error:  # also OmegaConf's answer to a file that holds a lone number
            raise UserError(f"{file} cannot be read as a config: {error}") from None
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        return self._file(config_path).is_file()

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names = set()
        for entry in Path(self.path, config_path).iterdir():
            if entry.is_dir() and results_filter != ObjectType.CONFIG:
                names.add(entry.name)
            elif entry.suffix == ".yaml" and results_filter != ObjectType.GROUP:
                names.add(entry.stem)
        return sorted(names - {"__pycache__"})

    def _file(self, config_path: str) -> Path:
        return Path(self.path, f"{config_path.removesuffix('.yaml')}.yaml")


def _package(file: Path) -> str | None:
    """What `# @package` says, among the comments at the top of the file."""
    for line in map(str.strip, file.read_text("utf-8-sig").splitlines()):
        if header := re.match(r"#\s*@package\b(.*)", line):
            if len(header[1].split()) != 1:
                raise UserError(f"in {file}, `# @package` takes one name, such as _global_.")
            return header[1].strip()
        if line and not line.startswith(("#", "---")):
            break
    return None
