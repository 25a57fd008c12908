"""The folder of the configs that come with dqn."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# An installed copy has them inside it. Python that starts in the repository imports the source
# instead, whatever is installed, and there they lie beside it.
SHIPPED = (_PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent) / "configs"
