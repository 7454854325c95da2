"""The file that a report is written to."""

import os
import re
from pathlib import Path
from typing import Any

from mixclust_spark.errors import MixClustError
from mixclust_spark.io.atomic import write_atomically


def check_report_path(path: Any, overwrite: bool) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise MixClustError("The report's path comes first: report(path, df).")
    if re.match(r"[a-z][a-z0-9+]+:/", str(path)):
        raise MixClustError(
            f"The report goes to a file on this machine, and {str(path)!r} is a URI. Pass a "
            "local or mounted path, or take the text from report() and store it yourself."
        )
    target = Path(path).expanduser()
    if target.is_dir():
        raise MixClustError(f"{str(path)!r} is a directory. Name a file, such as report.html.")
    if target.exists() and not overwrite:
        raise MixClustError(f"{str(path)!r} exists. Pass overwrite=True, or choose another path.")
    return target


def write_report(target: Path, page: str) -> None:
    try:
        write_atomically(target, page.encode())
    except OSError as error:
        raise MixClustError(
            f"Cannot write {str(target)!r}: {error.strerror}. Choose another path."
        ) from error
