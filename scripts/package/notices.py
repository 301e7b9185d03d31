"""The licences of the code that is linked into the binary, most of which ask to be passed on with it."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

NAMES = re.compile(r"(licen[cs]e|copying|notice|copyright).*", re.IGNORECASE)


def notices(root: Path) -> str:
    def cargo(*arguments: str) -> str:
        return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=root, text=True)

    tree = cargo("tree", "--package=keryx", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))
    index, users = [], defaultdict(list)
    for package in metadata["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name not in linked or not package["source"]:
            continue
        index.append(f"{name}: {package['license']}, {package['repository'] or 'crates.io'}")
        folder = Path(package["manifest_path"]).parent
        # A level down are those of bundled C and C++: RocksDB, QuickJS and AWS-LC.
        for file in sorted([*folder.glob("*"), *folder.glob("*/*")]):
            if NAMES.fullmatch(file.name) and file.is_file():
                users[file.read_text(errors="replace").strip()].append(f"{name} ({file.relative_to(folder)})")
    vendor = root / "gateway/console/vendor"
    preact = (vendor / "VERSION").read_text().strip().replace("@", " v")
    index.append(f"\nThe console includes {preact}: MIT, https://github.com/preactjs/preact")
    users[(vendor / "LICENSE").read_text().strip()].append(f"{preact} (LICENSE)")
    texts = [f"\n{'=' * 79}\n{', '.join(names)}\n\n{text}" for text, names in users.items()]
    heading = "Keryx includes these crates, unchanged. Their source is on crates.io.\n"
    return "\n".join([heading, *index, *texts]) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(notices(Path(__file__).resolve().parents[2]).encode())
