import ast
from pathlib import Path

import pytest

import wmlib

PACKAGE = Path(wmlib.__file__).parent
LAYERS = ["core", "placement", "schemes", "evaluation", "display", "cli"]


def layer(parts):
    return LAYERS.index(parts[0]) if parts and parts[0] in LAYERS else 0


@pytest.mark.parametrize(
    "path", sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}), ids=lambda p: p.stem
)
def test_imports_point_one_way(path):
    nodes = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
    imported = [layer(node.module.split(".")[1:]) for node in nodes if node.module.startswith("wmlib")]
    assert max(imported, default=0) <= layer(path.relative_to(PACKAGE).parts)


def test_every_public_name_loads():
    assert all(callable(getattr(wmlib, name)) for name in wmlib.__all__)
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        _ = wmlib.nothing
