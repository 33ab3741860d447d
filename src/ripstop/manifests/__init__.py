"""Files in, model out, with a file and line on everything; and back to YAML."""

from ripstop.manifests.document import Document
from ripstop.manifests.kinds import KINDS, Kind, find_kinds
from ripstop.manifests.loading import Manifests, ReadOptions, load, loads
from ripstop.manifests.problems import ManifestError, Problem
from ripstop.manifests.references import missing_references
from ripstop.manifests.yaml_writer import to_yaml

__all__ = [
    "KINDS",
    "Document",
    "Kind",
    "ManifestError",
    "Manifests",
    "Problem",
    "ReadOptions",
    "find_kinds",
    "load",
    "loads",
    "missing_references",
    "to_yaml",
]
