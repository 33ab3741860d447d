"""Finds and parses firewalld's XML files: zones, services, IP sets and policies."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from ripstop.manifests.importing.firewall import read_text, refusal
from ripstop.manifests.problems import quoted
from ripstop.plumbing.cure_marks import DESCRIPTION
from ripstop.policy.base import Origin
from ripstop.policy.spelling import did_you_mean

_FOLDERS = {"zone": "zones", "service": "services", "ipset": "ipsets", "policy": "policies"}


@dataclass
class Element:
    tag: str
    attributes: dict[str, str]
    origin: Origin
    children: list["Element"] = field(default_factory=list)
    text: list[str] = field(default_factory=list)

    def get(self, name: str, default: str = "") -> str:
        return self.attributes.get(name, default).strip()

    def required(self, name: str) -> str:
        if not self.get(name):
            raise refusal(self.origin, f"<{self.tag}> has no {name}", f'add {name}="..."')
        return self.get(name)

    def each(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]

    @property
    def is_cure(self) -> bool:
        """`doctor --fix` wrote it for Ripstop's own traffic, so it is not the user's policy."""
        return any("".join(each.text) == DESCRIPTION for each in self.each("description"))


class Configuration:
    """A file in a later folder replaces one of the same name in an earlier folder."""

    def __init__(self, *folders: Path) -> None:
        self._folders = folders
        self.paths = {
            kind: {path.stem: path for top in folders for path in sorted(top.glob(f"{name}/*.xml"))}
            for kind, name in _FOLDERS.items()
        }
        self._parsed: dict[Path, Element] = {}

    def get(self, kind: str, name: str, asked_at: Origin) -> Element:
        if not (path := self.paths[kind].get(name)):
            places = " or ".join(str(folder / _FOLDERS[kind]) for folder in self._folders)
            cure = did_you_mean(name, list(self.paths[kind])) or f"put its file in {places}"
            raise refusal(asked_at, f"there is no {kind} {quoted(name)}", cure)
        if path not in self._parsed:
            self._parsed[path] = parse(path, kind)
        return self._parsed[path]


def parse(path: Path, kind: str) -> Element:
    """ElementTree would keep no line numbers."""
    parser = expat.ParserCreate()
    open_elements = [Element("", {}, Origin(str(path)))]

    def here() -> Origin:
        return Origin(str(path), parser.CurrentLineNumber)

    def start(tag: str, attributes: dict[str, str]) -> None:
        open_elements[-1].children.append(element := Element(tag, attributes, here()))
        open_elements.append(element)

    def refuse_doctype(*_: object) -> None:
        raise refusal(here(), "has a DOCTYPE, which firewalld never writes", "remove it")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.CharacterDataHandler = lambda text: open_elements[-1].text.append(text)
    parser.StartDoctypeDeclHandler = refuse_doctype
    cure = f"give one of firewalld's {kind} files"
    try:
        parser.Parse(read_text(path), True)
    except expat.ExpatError as error:
        message = f"not well-formed XML: {expat.ErrorString(error.code)}"
        raise refusal(Origin(str(path), error.lineno), message, f"mend it, or {cure}") from None
    top = open_elements[0].children[0]
    if top.tag != kind:
        raise refusal(top.origin, f"expected <{kind}>, not {quoted(top.tag)}", cure)
    return top
