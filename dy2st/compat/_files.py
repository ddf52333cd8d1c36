"""Paddle's downloads, as far as they find a file that is there already."""

from __future__ import annotations

import hashlib
import os

_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".zip")


def md5file(fname: str) -> str:
    with open(fname, "rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()


def is_url(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def get_path_from_url(
    url: str,
    root_dir: str,
    md5sum: str | None = None,
    check_exist: bool = True,
    decompress: bool = True,
    method: str = "get",
) -> str:
    """Where Paddle would have put this file, if it is there."""
    path = os.path.join(root_dir, url.rpartition("/")[2])
    if decompress and path.endswith(_ARCHIVES):
        raise NotImplementedError(
            f"dy2st neither downloads nor unpacks archives. Unpack {url} in {root_dir} yourself."
        )
    if not os.path.isfile(path):
        raise FileNotFoundError(f"dy2st downloads nothing. Fetch {url} yourself, as {path}.")
    if md5sum is not None and md5file(path) != md5sum:
        raise ValueError(f"{path} does not have the MD5 sum {md5sum}. Fetch {url} again.")
    return path


def get_weights_path_from_url(url: str, md5sum: str | None = None) -> str:
    return get_path_from_url(url, os.path.expanduser("~/.cache/paddle/hapi/weights"), md5sum)
