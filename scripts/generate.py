"""Write the files that follow from the source: typing stubs and the API reference.

With `--check`, write nothing, and fail if any is out of date. A public name with no docstring
always fails.
"""

import sys
from pathlib import Path

import reference
import stubs

ROOT = Path(__file__).parents[1]


def main(check):
    files = {ROOT / path: text for path, text in (*stubs.files(), *reference.files())}
    stale = [path for path in files if not path.exists() or path.read_text("utf-8") != files[path]]
    if undocumented := sorted(reference.undocumented()):
        sys.exit(f"These public names need a docstring: {', '.join(undocumented)}")
    if check and stale:
        sys.exit(f"Run `make generated`. Out of date: {', '.join(map(str, stale))}")
    for path in stale:
        path.parent.mkdir(exist_ok=True)
        path.write_text(files[path], "utf-8")


if __name__ == "__main__":
    main(check="--check" in sys.argv)
