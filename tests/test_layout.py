import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "jchgen"
ROWS = [
    "base",
    "radio",
    "methods nets data",
    "simulate importers",
    "inference",
    "training",
    "site forecast",
    "downstream",
    "report",
    "tasks",
    "cli",
]


@pytest.mark.parametrize(
    ("row", "name"), [(n, name) for n, row in enumerate(ROWS) for name in row.split()]
)
def test_a_package_imports_only_from_the_rows_below_it(row, name):
    paths = [*(PACKAGE / name).rglob("*.py"), *PACKAGE.glob(f"{name}.py")]
    assert paths
    source = "".join(path.read_text() for path in paths)
    imported = set(re.findall(r"^\s*(?:from|import) jchgen\.(\w+)", source, re.MULTILINE))
    assert imported <= {name, *" ".join(ROWS[:row]).split()}
    foreign = set(re.findall(r"^\s*(?:from|import) (sionna|torch)\b", source, re.MULTILINE))
    assert foreign == ({"sionna"} if name == "simulate" else set())
