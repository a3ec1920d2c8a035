"""The container of an index: a versioned JSON document with a checksum, written atomically."""

import hashlib
import json
import os
import shutil
import uuid
from functools import partial
from pathlib import Path
from typing import Any

from proxsurr.errors import ProxsurrError

FORMAT = "proxsurr-index"
MAX_BYTES = 4 * 2**30


def write_document(content: dict[str, Any], version: int, path: str | os.PathLike[str]) -> None:
    """Write a file beside the target, then put it in the target's place."""
    document = {"format": FORMAT, "version": version, "sha256": digest(content), "index": content}
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        replacing = target.exists()
        # Whoever opens the file while it is readable can go on reading, so it starts private.
        opener = partial(os.open, mode=0o600 if replacing else 0o666)
        with open(temporary, "x", encoding="utf-8", opener=opener) as file:
            if replacing:
                _copy_access(target, temporary)
            json.dump(document, file, ensure_ascii=False, allow_nan=False, indent=1)
            file.flush()
            os.fsync(file.fileno())
        if temporary.stat().st_size > MAX_BYTES:
            raise ProxsurrError(
                f"The index takes more than the {MAX_BYTES // 2**30} GiB that a file may hold. "
                "Use fewer design columns or proxies."
            )
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def read_document(path: Path, newest: int) -> tuple[Any, int]:
    """Give a file's content and version. Malformed files raise whatever error they cause."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES // 2**30} GiB")
    document = json.loads(path.read_bytes())
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("it was not written by FittedIndex.save")
    version = document["version"]
    if type(version) not in (int, float) or version < 1 or version != int(version):
        raise ValueError(f"its version is {version!r}")
    if version > newest:
        raise ProxsurrError(
            f"{path} has format version {version}, and this release reads up to "
            f"version {newest}. Upgrade proxsurr."
        )
    if document["sha256"] != digest(document["index"]):
        raise ValueError("its content does not match its checksum")
    return document["index"], int(version)


def digest(content: dict[str, Any]) -> str:
    """Hash the values and not their spelling, which JSON tools may change (1.0 to 1)."""
    hashed = hashlib.sha256()
    for piece in json.JSONEncoder(sort_keys=True).iterencode(_with_floats(content)):
        hashed.update(piece.encode())
    return hashed.hexdigest()


def _with_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_floats(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [_with_floats(own) for own in value]
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value) + 0  # Adding zero turns -0.0 into 0.0.
    return value


def _copy_access(source: Path, copy: Path) -> None:
    """Give a private file the group, mode and access list of another."""
    group = source.stat().st_gid
    try:
        if copy.stat().st_gid != group:
            os.chown(copy, -1, group)
    except PermissionError:
        return  # The same mode under another group would let other people in.
    shutil.copystat(source, copy)
