"""A key's record as lua/records.lua lays it out."""

from struct import Struct

#: A record up to its texts.
HEAD = Struct(">qBdddIIIH")
UNFINISHED, DONE, FAILED = range(3)
