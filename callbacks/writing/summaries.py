"""Numbers, text and pictures as the protocol buffers that TensorBoard's dashboards read."""

import io
import re
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tensorboard.compat.proto import summary_pb2, types_pb2
from tensorboard.plugins.hparams import plugin_data_pb2

Value = Any  # A `Summary.Value`.

_MARKUP = re.compile(
    r"""[\\`*\[\]<>&|#~]          # special anywhere
      | (?<![^\W_])_ | _(?![^\W_])  # an underscore, unless it is inside a word
      | ^[-+=:\ ] | (?<=\d)\.(?!\d) # what would start a list, a rule or a code block
    """,
    re.VERBOSE,
)


def escape_markdown(text: str) -> str:
    """Make text show as typed, on one line, anywhere in Markdown, table cells included.

    >>> escape_markdown("a|b *c*")
    'a&#124;b &#42;c&#42;'
    """
    one_line = re.sub(r"[\s\x00-\x1f\x7f-\x9f]", " ", text)
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", one_line)


def summary(values: list[Value]) -> Any:
    return summary_pb2.Summary(value=values)


def scalar(tag: str, number: float) -> Value:
    value = _value(tag, "scalars", types_pb2.DT_FLOAT)
    value.tensor.float_val.append(float(number))
    return value


def text(tag: str, markdown: str) -> Value:
    value = _value(tag, "text", types_pb2.DT_STRING)
    value.tensor.string_val.append(encode(markdown))
    return value


def histogram(tag: str, buckets: NDArray[np.float64]) -> Value:
    """Take one `(left edge, right edge, count)` row per bucket."""
    value = _value(tag, "histograms", types_pb2.DT_DOUBLE, buckets.shape)
    value.tensor.double_val.extend(buckets.ravel().tolist())
    return value


def image(tag: str, grey: NDArray[np.uint8]) -> Value:
    (height, width), png = grey.shape, io.BytesIO()
    Image.fromarray(grey).save(png, "PNG")
    value = _value(tag, "images", types_pb2.DT_STRING, (3,))
    value.tensor.string_val.extend([b"%d" % width, b"%d" % height, png.getvalue()])
    return value


def keras_model(config_json: str) -> Value:
    value = _value("keras", "graph_keras_model", types_pb2.DT_STRING)
    value.metadata.plugin_data.content = b"1"  # The dashboard's format version.
    value.tensor.string_val.append(encode(config_json))
    return value


def hparams(settings: Mapping[str, bool | float | str]) -> Value:
    """A row of the HParams table, under the run's name.

    TensorBoard's own function for it takes most of a second to import where boto3 is installed.
    """
    start = plugin_data_pb2.SessionStartInfo(start_time_secs=time.time())
    for name, setting in settings.items():
        if isinstance(setting, bool):
            start.hparams[name].bool_value = setting
        elif isinstance(setting, str):
            start.hparams[name].string_value = setting
        else:
            start.hparams[name].number_value = setting
    value = _value("_hparams_/session_start_info", "hparams", types_pb2.DT_FLOAT)
    value.tensor.float_val.append(0)
    content = plugin_data_pb2.HParamsPluginData(session_start_info=start)
    value.metadata.plugin_data.content = content.SerializeToString()
    return value


def encode(words: str) -> bytes:
    """Encode as UTF-8, spelling out the lone surrogates that undecodable file names leave."""
    return words.encode("utf-8", "backslashreplace")


def _value(tag: str, plugin: str, dtype: int, shape: tuple[int, ...] = ()) -> Value:
    value = summary_pb2.Summary.Value(tag=encode(tag))
    value.metadata.plugin_data.plugin_name = plugin
    value.tensor.dtype = dtype
    value.tensor.tensor_shape.SetInParent()
    for length in shape:
        value.tensor.tensor_shape.dim.add(size=length)
    return value
