"""Looks for a user in every file, as somebody would who knows each format."""

import html
import io
import re
from urllib.parse import unquote

import numpy as np
import pyarrow.parquet as pq

from recsys.storage import files_in


def decoded(name, content):
    yield content.decode(errors="replace")
    if name.endswith(".parquet"):
        file = pq.ParquetFile(io.BytesIO(content))
        yield str(file.metadata.to_dict())
        for column in file.read().columns:
            if "string" in str(column.type):
                yield "\n".join(map(str, column.to_pylist()))
    elif name.endswith(".npz"):
        arrays = np.load(io.BytesIO(content)).values()
        yield from (str(each.tolist()) for each in arrays if each.dtype.kind in "US")
    elif name.endswith((".html", ".csv")) or "tfevents" in name:
        yield unquote(html.unescape(content.decode(errors="replace")))


def files_naming(user, folder):
    word = re.compile(rf"(?<![A-Za-z0-9]){re.escape(user)}(?![A-Za-z0-9])")
    return {
        name
        for name in files_in(folder)
        for text in decoded(name, (folder / name).read_bytes())
        if user in text and word.search(text)
    }
