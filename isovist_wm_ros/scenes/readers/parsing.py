"""Reading of JSON and XML, optionally compressed, with a size limit and file names in errors."""

import bz2
import gzip
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from isovist_wm_ros.errors import FileFormatError, InputError

MAX_TEXT_BYTES = 1 << 30
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError)

# Peak memory of loading a scene, per byte of its text.
_MEMORY_PER_JSON_BYTE = 25
_MEMORY_PER_XML_BYTE = 15
_SMALL_TEXT_BYTES = 16 << 20  # fits on any machine, so the memory limit is not queried

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_XML_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_JSON_SEPARATOR = re.compile(r"[\s\x1e]*")  # RFC 8142 starts each record with U+001E

StartHandler = Callable[[str, dict[str, str]], object]
TextHandler = Callable[[str], object]


@contextmanager
def convert_format_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert the exceptions that malformed content raises in the block to FileFormatError."""
    try:
        yield
    except InputError:
        raise
    except (*PARSE_ERRORS, expat.ExpatError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise FileFormatError(f"{path} is not valid {format_name}: {cause}") from error


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix without compression: ".osm" for "TOWN.OSM.BZ2"."""
    return (Path(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


def read_bytes(path: Path, max_byte_count: int = -1) -> bytes:
    """Return the first `max_byte_count` bytes of the decompressed file; all of them for -1."""
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        try:
            return file.read(max_byte_count)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise FileFormatError(f"{path} cannot be read: {error}") from error


def read_json_sequence(path: Path) -> list[Any]:
    """Return the JSON values in a file: one, or several as in line-delimited GeoJSON."""
    content = _read_within_limit(path, _MEMORY_PER_JSON_BYTE)
    with convert_format_errors(path, "JSON"):
        text = content.decode(json.detect_encoding(content))
        del content
        values: list[Any] = []
        decoder, end = json.JSONDecoder(), 0
        while (start := _skip_separators(text, end)) < len(text) or not values:
            value, end = decoder.raw_decode(text, start)
            values.append(value)
    return values


def read_xml(path: Path) -> Element:
    """Return the root element. As in Gazebo, leading blank lines and `--` in comments are valid."""
    content = _read_within_limit(path, _MEMORY_PER_XML_BYTE)
    content = _XML_COMMENT.sub(lambda comment: b"\n" * comment[0].count(b"\n"), content)
    tree = TreeBuilder()
    with convert_format_errors(path, "XML"):
        _create_parser(tree.start, tree.end, tree.data).Parse(content.lstrip(), True)
    return tree.close()


def stream_xml(path: Path, on_start: StartHandler, on_text: TextHandler) -> None:
    """Call the handlers for each start tag and text node, without building a tree."""
    content = _read_within_limit(path, _MEMORY_PER_XML_BYTE)
    with convert_format_errors(path, "XML"):
        _create_parser(on_start, None, on_text).Parse(content.lstrip(), True)


def _skip_separators(text: str, index: int) -> int:
    separators = _JSON_SEPARATOR.match(text, index)
    return separators.end() if separators else index


def _create_parser(
    on_start: StartHandler, on_end: TextHandler | None, on_text: TextHandler | None
) -> expat.XMLParserType:
    """Return a parser without namespace processing: Gazebo files use undeclared prefixes."""
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = on_start, on_end
    parser.CharacterDataHandler = on_text
    return parser


def _read_within_limit(path: Path, memory_per_byte: int) -> bytes:
    """Return the decompressed content, or raise InputError if its scene would exhaust memory."""
    content = read_bytes(path, _SMALL_TEXT_BYTES)
    if len(content) < min(_SMALL_TEXT_BYTES, MAX_TEXT_BYTES):
        return content
    from distributed.system import memory_limit  # includes the limit of a container

    limit = min(MAX_TEXT_BYTES, memory_limit() // memory_per_byte)
    if path.stat().st_size > limit or len(content := read_bytes(path, limit + 1)) > limit:
        raise InputError(
            f"{path} is too large: with {memory_limit() / 2**30:.1f} GiB of memory, the limit is "
            f"{limit >> 20:,} MiB of text. Cut out a district, or convert it to .osm.pbf or .gpkg"
        )
    return content
