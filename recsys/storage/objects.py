"""An object or a prefix in a bucket, with the methods of `Path` that make sense there."""

import errno
import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self

from recsys.errors import InputError, RecsysError
from recsys.storage.clouds import Cloud, cloud_of

_LOCAL_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True, order=True)
class ObjectPath:
    """A missing object raises `FileNotFoundError`, and any other failure a `RecsysError`.

    So no caller can take a dropped connection for a missing or damaged file. This is no
    `os.PathLike`, so that it can never be used as a local path by mistake.
    """

    scheme: str
    bucket: str
    key: str = ""

    @classmethod
    def parse(cls, scheme: str, text: str) -> Self:
        """Read what follows `s3://`."""
        bucket, _, key = text.partition("/")
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII) or {".", ".."} & set(key.split("/")):
            raise InputError(
                f"An address must have the form {scheme}://bucket/key, without . or .. in the key. "
                "Credentials and endpoints come from environment variables."
            )
        return cls(scheme, bucket, key.strip("/"))

    def __str__(self) -> str:
        return f"{self.scheme}://{self._path}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}".strip("/"))

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Self:
        return replace(self, key=self.key.rpartition("/")[0])

    def absolute(self) -> Self:
        return self

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A prefix needs no making, and a bucket is never made."""

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        return self.tag() is not None

    def is_dir(self) -> bool:
        return bool(self.iterdir())

    def tag(self) -> str | None:
        """What differs after every change of the object; None if there is none."""
        with suppress(FileNotFoundError), self._request("read") as cloud:
            if self.key and (info := cloud.fs.info(self._path))["type"] == "file":
                return cloud.tag(info)
        return None

    def size(self) -> int:
        with self._request("read") as cloud:
            return int(cloud.fs.size(self._path))

    def iterdir(self) -> list[Self]:
        with suppress(FileNotFoundError), self._request("list") as cloud:
            return [self / name for name in self._below(cloud.fs.ls(self._path, detail=True))]
        return []

    def tags(self) -> dict[str, str]:
        """The tag of every object below this prefix, by its relative name."""
        with suppress(FileNotFoundError), self._request("list") as cloud:
            found = self._below(list(cloud.fs.find(self._path, detail=True).values()))
            return {
                name: cloud.tag(info)
                for name, info in found.items()
                if info["type"] == "file" and not info["name"].endswith("/")
            }
        return {}

    def read_bytes(self, start: int | None = None) -> bytes:
        """All of the object, or what follows `start`. A negative one counts from the end."""
        with self._request("read") as cloud:
            return bytes(cloud.fs.cat_file(self._path, start=start, **cloud.one_request))

    def open(self, mode: Literal["rb"]) -> io.BufferedReader:
        """A temporary copy, so that a connection cannot drop while a reader is at work."""
        with tempfile.TemporaryDirectory(prefix="recsys-") as folder:
            self.download(Path(folder, "object"))
            return Path(folder, "object").open(mode)

    def download(self, target: Path) -> None:
        with self._request("read") as cloud:
            cloud.fs.get_file(self._path, str(target), **cloud.one_request)

    def upload(self, source: Path) -> None:
        """The object changes only when all of the file has arrived."""
        source.stat()  # A missing file must not pass for a fault of the store.
        with self._request("write") as cloud:
            cloud.fs.put_file(str(source), self._path)

    def write_bytes(self, content: bytes) -> None:
        with self._request("write") as cloud:
            cloud.fs.pipe_file(self._path, content)

    def write_if(self, content: bytes, tag: str | None) -> bool:
        """Write only if the object still has this tag or, given None, does not exist."""
        with self._request("write") as cloud:
            if cloud.put_if(self._path, content, tag):
                return True
        # If the answer to a write was lost, the library's second try was refused.
        with suppress(FileNotFoundError):
            return self.read_bytes() == content
        return False

    def copy_to(self, target: "ObjectPath") -> None:
        """Within one cloud, on its servers."""
        with target._request("write") as cloud:
            cloud.fs.cp_file(self._path, target._path)

    def unlink(self, missing_ok: bool = True) -> None:
        with suppress(FileNotFoundError), self._request("delete") as cloud:
            cloud.fs.rm_file(self._path)

    @property
    def _path(self) -> str:
        return f"{self.bucket}/{self.key}".rstrip("/")

    def _below(self, listed: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        prefix = self._path + "/"
        inside = (info for info in listed if info["name"].startswith(prefix))
        return {name: info for info in inside if (name := info["name"][len(prefix) :].strip("/"))}

    @contextmanager
    def _request(self, action: str) -> Iterator[Cloud]:
        cloud = cloud_of(self.scheme)
        try:
            yield cloud
        except FileNotFoundError as error:
            if cloud.lacks_bucket(error, self.bucket):
                raise InputError(
                    f"Cannot {action} {self}: there is no bucket {self.bucket!r}. "
                    f"Create it, or check its name and {cloud.endpoint}."
                ) from None
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self)) from None
        except MemoryError:
            raise
        except Exception as error:
            # The libraries let the errors of three layers through, with no common base.
            if isinstance(error, OSError) and error.errno in _LOCAL_FAULTS:
                raise RecsysError(
                    f"Cannot {action} {self}: the local disk is full. Free some space, or set "
                    "TMPDIR and RECSYS_CACHE to a larger one."
                ) from None
            cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
            if cloud.is_refusal(error):
                raise InputError(
                    f"Cannot {action} {self}: access is refused ({cause}). "
                    f"Check {cloud.credentials}, and their rights to the bucket."
                ) from None
            raise RecsysError(
                f"Cannot {action} {self}: {cause}. Check the connection and {cloud.endpoint}, "
                "and run the command again."
            ) from None
