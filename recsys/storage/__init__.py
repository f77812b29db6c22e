"""Where things are kept: on a local disk, in an object store or in PostgreSQL.

`parse_location` turns what the user typed into a `Path` or an `ObjectPath`. The functions here take
either, so the rest of the package need not know which it has.
"""

from recsys.storage.files import (
    LOCK,
    copy_file,
    files_in,
    mirror,
    move,
    read_tagged,
    remove,
    replacing,
    sole_writer,
    stamp_of,
    sweep,
    sync,
    write_if,
)
from recsys.storage.local import BusyError, is_draft, writing_to
from recsys.storage.locations import Location, Place, parse_location, parse_place
from recsys.storage.objects import ObjectPath
from recsys.storage.patterns import Listing, list_matches
from recsys.storage.tables import DatabaseTable

__all__ = [
    "LOCK",
    "BusyError",
    "DatabaseTable",
    "Listing",
    "Location",
    "ObjectPath",
    "Place",
    "copy_file",
    "files_in",
    "is_draft",
    "list_matches",
    "mirror",
    "move",
    "parse_location",
    "parse_place",
    "read_tagged",
    "remove",
    "replacing",
    "sole_writer",
    "stamp_of",
    "sweep",
    "sync",
    "write_if",
    "writing_to",
]
