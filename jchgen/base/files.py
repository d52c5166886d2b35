"""Writes that leave a whole file or none and spare what is stored, and versioned JSON."""

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from jchgen.base.errors import UserError, reading

LOCK_FILE = ".lock"
PARTIAL_SUFFIX = ".partial"
# The zip comment that ends a run's arrays, so that a new family's files need no entry below.
RUN_MARK = b"part of a jchgen run"
# For each kind of folder: the JSON files that it is known by, and the names of its other parts.
STORED_FOLDERS = {
    "run": (
        ["config.json"],
        r"(split|train|test|unused|seen|atlas|lookup|site_map)\.npz|metrics\.jsonl|\.lock"
        r"|checkpoints|tensorboard|damaged-\d+-\w+",
    ),
    "dataset": (["manifest.json", "unfinished.json"], r"shard-\d+\.array_record|\.lock"),
}


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # a full disk names no file
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def is_unused(folder: Path) -> bool:
    """Whether `folder` is absent, or holds only what a killed command leaves behind."""
    return not folder.exists() or (
        folder.is_dir()
        and all(path.name == LOCK_FILE or _is_partial(path) for path in folder.iterdir())
    )


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create `folder`, and keep other commands out of it."""
    refuse_stored(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder / LOCK_FILE, folder):
        for path in filter(_is_partial, folder.iterdir()):
            path.unlink()
        yield


@contextmanager
def exclusive_file(path: Path, overwrite: bool) -> Iterator[None]:
    """Keep other commands from `path`, and clear away what a killed one left of it."""
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}{LOCK_FILE}")
    with _locked(lock, path):
        try:
            refuse_overwrite(path, unless=overwrite)
            for partial in path.parent.glob(f".{glob.escape(path.name)}.*{PARTIAL_SUFFIX}"):
                if partial.stem.removeprefix(f".{path.name}.").isdecimal():
                    partial.unlink()
            yield
        finally:
            lock.unlink(missing_ok=True)
            with suppress(OSError):  # they stay unless nothing was written
                for folder in new_folders:
                    folder.rmdir()


def _locked(lock: Path, guarded: Path) -> Any:
    try:
        return FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise UserError(f"{guarded}: another command is writing here. Wait for it.") from None


def _is_partial(path: Path) -> bool:
    return path.name.startswith(".") and path.suffix == PARTIAL_SUFFIX


def refuse_overwrite(*paths: Path, unless: bool) -> None:
    for path in paths:
        refuse_stored(path)
        if path.is_dir():
            raise UserError(f"{path} is a folder, and the output is a file. Choose another --out.")
        if path.exists() and not unless:
            raise UserError(f"{path} exists. Choose another --out, or pass --overwrite.")


def refuse_stored(out: Path) -> None:
    """No output may be, or lie within, a part of a run or of a dataset folder.

    A part that is absent counts too, as the output would be read in its place.
    """
    # Where `out` leads; and where it and its parents lie, as a part may be a link to elsewhere.
    lies = Path(os.path.realpath(out.parent), out.name)
    for spelling in map(Path, (os.path.realpath(out), *map(os.path.abspath, (lies, out)))):
        for path in (spelling, *spelling.parents):
            if kind := stored_kind(path):
                raise UserError(
                    f"{out} cannot be an output: {path.name} belongs to the {kind} {path.parent}. "
                    "Choose another name."
                )


def stored_kind(path: Path) -> str | None:
    """The kind of folder that `path` is a part of, if any."""
    name = path.name.lower()  # as some file systems take it
    for kind, (markers, parts) in STORED_FOLDERS.items():
        is_part = name in markers or re.fullmatch(parts, name) or _is_marked(path)
        if is_part and any(_is_ours(path.parent / marker) for marker in markers):
            return kind
    return None


def _is_marked(path: Path) -> bool:
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:  # a shorter file has no mark
            file.seek(-len(RUN_MARK), os.SEEK_END)
            return file.read() == RUN_MARK
    return False


def _is_ours(marker: Path) -> bool:
    """Other tools use these names too. Not parsed, as a damaged folder may yet be restored."""
    if not marker.is_file():
        return False
    content = marker.read_bytes()
    return b'"format_version"' in content and b'"jchgen"' in content


def refuse_input(out: Path, inputs: Iterable[Path | None]) -> None:
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise UserError(f"--out {out} is an input as well, and would be lost. Choose another.")


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_json[T](path: Path, schema: type[T], format_version: int) -> T:
    """Parse a file of ours into the dataclass `schema`, unless a later release wrote it."""
    with reading(path, "jchgen's JSON"):
        content = json.loads(path.read_bytes())
        if content["format_version"] > format_version:
            raise UserError(
                f"{path} has format {content['format_version']}, and this jchgen reads up to "
                f"{format_version}. Upgrade jchgen."
            )
        try:
            return TypeAdapter(schema).validate_python(content)
        except ValidationError as error:
            first = error.errors()[0]
            raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
