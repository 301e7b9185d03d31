"""Reads the manual's pages. docs/contributing.md describes the comments that steer their tests."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import require

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("sdk/*/README.md")), *sorted((ROOT / "docs").rglob("*.md"))]

PIECE = re.compile(
    r"^(?P<indent> *)(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<code>.*?)^ *(?P=fence)$"
    r"|^<!--(?P<comment>.*?)-->$"
    r"|^#+ (?P<heading>[^\n]+)",
    re.MULTILINE | re.DOTALL,
)
SPAN = re.compile(r"(`+)(.+?)(?<!`)\1(?!`)", re.DOTALL)


@dataclass
class Block:
    place: str
    section: str
    language: str
    code: str
    file: str = ""
    """Where the reader is told to save it."""
    excuse: str = ""
    """Why it is not run."""
    soon: bool = False
    """It looks at something that happens in the background, so it is repeated until it holds."""
    output: str = ""

    @property
    def is_run(self) -> bool:
        return not self.file and not self.excuse


def blocks(page: Path) -> list[Block]:
    """In the order in which they are run, with those that are hidden and those of other pages."""
    text, section = page.read_text(), ""
    found: list[Block] = []
    marks: dict[str, str] = {}
    for piece in PIECE.finditer(text):
        line = text.count("\n", 0, piece.start()) + 1
        place = f"{page.name}:{line}"
        if piece["heading"]:
            section = anchor(piece["heading"])
        elif piece["comment"]:
            kind, _, value = (part.strip() for part in piece["comment"].partition(":"))
            if kind == "run":
                found.append(Block(place, section, "sh", value + "\n"))
            elif kind == "after":
                path, _, wanted = value.partition("#")
                earlier = [block for block in blocks(page.parent / path) if block.section == wanted]
                require(earlier, f"{place}: {value} has no example")
                found += earlier
            else:
                known = kind == "soon" or (kind in ("file", "not run") and value)
                require(known, f"{place}: write `run:`, `after:`, `file:`, `not run: REASON` or `soon`")
                require(re.match(r"\s*(```|~~~)", text[piece.end() :]), f"{place}: no block follows")
                marks = {kind: value}
        else:
            code = re.sub(f"(?m)^{piece['indent']}", "", piece["code"])
            block = Block(place, section, piece["language"], code)
            block.file, block.excuse = marks.get("file", ""), marks.get("not run", "")
            block.soon, marks = "soon" in marks, {}
            if block.is_run and block.language == "text":
                follows = found and found[-1].is_run and not found[-1].output
                require(follows, f"{place}: it is the output of no block that is run")
                found[-1].output = code
                continue
            runnable = block.language in ("sh", "python", "ts")
            require(runnable or not block.is_run, f"{place}: mark it with `file:` or `not run:`")
            racing = block.is_run and re.search(r" &(?: +#.*)?\n\s*\S", code)
            require(not racing, f"{place}: pasted whole, it would not wait; end the block at `&`")
            found.append(block)
    return found


def shows(output: str, printed: str) -> bool:
    """Whether `printed` has these lines, one after another. `…` is any text, and alone any lines."""
    lines = (
        r"(?:.*\n)*?" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
        for line in output.splitlines()
    )
    return bool(re.search(f"(?m)^{''.join(lines)}", printed))


def prose(page: Path) -> str:
    return PIECE.sub(lambda piece: piece[0] if piece["heading"] else "", page.read_text())


def anchor(heading: str) -> str:
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def anchors(page: Path) -> set[str]:
    return {anchor(piece["heading"]) for piece in PIECE.finditer(page.read_text()) if piece["heading"]}


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each relative link."""
    text = SPAN.sub("", prose(page))
    targets = (target.partition("#") for target in re.findall(r"\]\(([^):]+)\)", text))
    return [((page.parent / path).resolve() if path else page, part) for path, _, part in targets]


def spans(text: str) -> list[str]:
    """What is in backticks."""
    return [" ".join(span.split()) for _, span in SPAN.findall(text)]


def rows(page: Path) -> Iterator[tuple[str, list[str]]]:
    """Each row of each table, with the title of that table's first column."""
    for table in re.findall(r"(?m)(?:^\|.*\n)+", prose(page)):
        head, _, *body = (re.split(r"(?<!\\)\|", line)[1:-1] for line in table.splitlines())
        for row in body:
            yield head[0].strip(), [cell.strip() for cell in row]
