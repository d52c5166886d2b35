import re
from pathlib import Path

import pytest

from jchgen.families import FAMILIES

PACKAGE = Path(__file__).parents[1] / "jchgen"
ROWS = [
    "base",
    "radio",
    "methods nets data",
    "simulate importers",
    "training families",
    "inference",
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
    assert foreign == ({"sionna", "torch"} if name == "simulate" else set())


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_family_is_reached_only_through_the_table(kind):
    """The table names modules above its row, and imports one only when its kind is asked for."""
    module = FAMILIES[kind].partition(":")[0].removesuffix(".family")
    naming = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for path in PACKAGE.rglob("*.py")
        if module in path.read_text()
    }
    outside = {name for name in naming if not name.startswith((module, "jchgen.configs."))}
    assert outside == {"jchgen.families"}
