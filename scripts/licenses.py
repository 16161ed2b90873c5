"""scripts/licenses.py PACKAGE: prints the licences of the outside code in a build of that package.

Most of them require their text to go with a binary, so the archive and the wheel carry this output.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

LICENSE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
NOT_TEXT = {".c", ".cc", ".go", ".h", ".py", ".rs", ".sh", ".toml", ".yml"}
PREFACE = """\
fencekv is built with Rust's standard library (MIT OR Apache-2.0) and the components below. Their
texts follow as each ships them, so some are for files that are not linked, such as LZ4's programs.
Where code offers Apache-2.0 beside the GPL or the AGPL, as RocksDB does, fencekv takes Apache-2.0.
"""


@dataclass
class Component:
    name: str
    version: str
    spdx: str
    files: list[Path]


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked", "--quiet"], encoding="utf-8")


def license_files(directory: Path) -> list[Path]:
    """Looks in subdirectories too, where crates keep the C libraries that they bundle."""
    named = (path for path in directory.rglob("*") if LICENSE_FILE.match(path.name))
    return sorted(path for path in named if path.is_file() and path.suffix not in NOT_TEXT)


def crates(package: str) -> Iterator[Component]:
    # `cargo metadata` knows each crate's directory, but merges the features of the whole workspace.
    tree = cargo("tree", "--package", package, "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = subprocess.check_output(["rustc", "--print=host-tuple"], encoding="utf-8").strip()
    metadata = json.loads(cargo("metadata", "--format-version=1", "--filter-platform", host))
    for crate in metadata["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked:
            files = license_files(Path(crate["manifest_path"]).parent)
            yield Component(crate["name"], crate["version"], crate["license"], files)


def conda_packages() -> Iterator[Component]:
    """RocksDB and the libraries that came with it. There are none if set-up compiled RocksDB."""
    prefix = Path(os.environ["ROCKSDB_LIB_DIR"]).parent
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_bytes())
        unpacked = Path(package["extracted_package_dir"])
        if not unpacked.is_dir():
            sys.exit(f"licenses: {unpacked} is gone; remove {prefix}, and set-up fetches it again")
        files = [*unpacked.glob("info/licenses/**/*"), *unpacked.glob("share/licenses/**/*")]
        files = sorted(path for path in files if path.is_file())
        yield Component(package["name"], package["version"], package["license"], files)


def main(package: str) -> None:
    print(PREFACE)
    users: defaultdict[bytes, set[str]] = defaultdict(set)
    for component in [*crates(package), *conda_packages()]:
        print(f"{component.name} {component.version}: {component.spdx}")
        for file in component.files:
            users[file.read_bytes().strip()].add(component.name)
    sys.stdout.flush()
    for text, names in users.items():
        heading = f"\n{'=' * 80}\nFrom {', '.join(sorted(names))}:\n\n"
        sys.stdout.buffer.write(heading.encode() + text + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
