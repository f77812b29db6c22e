"""What differs between S3 and Google Cloud Storage: credentials, conditions and errors."""

import os
from functools import cache
from typing import Any, Protocol

from recsys.errors import InputError

INSTANCE_CREDENTIALS = "RECSYS_INSTANCE_CREDENTIALS"
"""Set to 1, it lets the libraries ask the cloud's metadata address for the machine's role."""
CONNECT_TIMEOUT, READ_TIMEOUT, TRIES = 5, 15, 3

_UNCACHED = {"skip_instance_cache": True, "use_listings_cache": False}
_ON_INSTANCE = f"To use the role of this cloud machine, set {INSTANCE_CREDENTIALS}=1."


class Cloud(Protocol):
    """One kind of object store. A path is `bucket/key`."""

    fs: Any
    """Its fsspec file system."""
    credentials: str
    endpoint: str
    """The variables that a message tells the user to check."""
    one_request: dict[str, int]
    """Options that make a download one request, so that it cannot mix versions."""

    def tag(self, info: dict[str, Any]) -> str:
        """What differs after every change of an object."""

    def put_if(self, path: str, content: bytes, tag: str | None) -> bool:
        """Write only if the object has this tag or, given None, does not exist."""

    def is_refusal(self, error: Exception) -> bool:
        """Whether credentials or rights are at fault."""

    def lacks_bucket(self, error: FileNotFoundError, bucket: str) -> bool: ...


def cloud_of(scheme: str) -> Cloud:
    """One client for each process and set of credentials."""
    prefixes = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_", INSTANCE_CREDENTIALS)
    settings = frozenset(pair for pair in os.environ.items() if pair[0].startswith(prefixes))
    return _connect(scheme, os.getpid(), settings)


@cache
def _connect(scheme: str, process: int, settings: object) -> Cloud:
    try:
        return S3() if scheme == "s3" else GoogleStorage()
    except ImportError:
        raise InputError(
            f"{scheme}:// needs the `cloud` extra. In a clone, run: pip install '.[cloud]'"
        ) from None


def _may_ask_instance() -> bool:
    return os.environ.get(INSTANCE_CREDENTIALS, "").lower() in ("1", "true")


class S3:
    """Amazon's, and every server that speaks its protocol."""

    credentials = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
    endpoint = "AWS_ENDPOINT_URL"

    def __init__(self) -> None:
        from aiobotocore.session import AioSession
        from botocore.exceptions import BotoCoreError
        from fsspec.asyn import get_loop, sync
        from s3fs import S3FileSystem

        session = AioSession()
        try:
            if not _may_ask_instance():
                session.get_component("credential_provider").remove("iam-role")
            found = sync(get_loop(), session.get_credentials)
        except BotoCoreError as error:
            raise InputError(f"s3:// cannot be used: {error}. Check {self.credentials}.") from None
        if found is None:
            raise InputError(f"s3:// needs credentials. Set {self.credentials}. {_ON_INSTANCE}")
        config = {
            "connect_timeout": CONNECT_TIMEOUT,
            "read_timeout": READ_TIMEOUT,
            "retries": {"mode": "standard", "total_max_attempts": TRIES},
            # botocore itself reads only AWS_DEFAULT_REGION.
            "region_name": os.environ.get("AWS_REGION") or None,
        }
        self.fs = S3FileSystem(session=session, config_kwargs=config, **_UNCACHED)
        self.fs.retries = 1  # Its tries would multiply botocore's.
        self.one_request = {"max_concurrency": 1}

    def tag(self, info: dict[str, Any]) -> str:
        return str(info["ETag"])

    def put_if(self, path: str, content: bytes, tag: str | None) -> bool:
        try:
            self.fs.pipe_file(path, content, **{"IfMatch": tag} if tag else {"mode": "create"})
        except OSError as error:
            if _code(error) in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                return False
            raise
        return True

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, PermissionError) or "Token" in _code(error)

    def lacks_bucket(self, error: FileNotFoundError, bucket: str) -> bool:
        return _code(error) == "NoSuchBucket"


def _code(error: Exception) -> str:
    """s3fs keeps botocore's error as the cause of its own."""
    response = getattr(error.__cause__, "response", None) or {}
    return str(response.get("Error", {}).get("Code"))


class GoogleStorage:
    """Google's, or an emulator of it."""

    credentials = "GOOGLE_APPLICATION_CREDENTIALS, or `gcloud auth application-default login`"
    endpoint = "STORAGE_EMULATOR_HOST"

    def __init__(self) -> None:
        from aiohttp import ClientTimeout
        from gcsfs.core import GCSFileSystem
        from google.auth.exceptions import GoogleAuthError

        timeout = ClientTimeout(sock_connect=CONNECT_TIMEOUT, sock_read=READ_TIMEOUT)
        token = self._token()
        try:
            # The class at gcsfs's top level would also call a second service, over gRPC.
            self.fs = GCSFileSystem(token=token, requests_timeout=timeout, **_UNCACHED)
        except (GoogleAuthError, ValueError) as error:
            raise InputError(f"gs:// cannot be used: {error} Check {self.credentials}.") from None
        self.one_request = {"concurrency": 1}

    def _token(self) -> str:
        if os.environ.get(self.endpoint):
            return "anon"
        gcloud = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
        logged_in = os.path.isfile(os.path.join(gcloud, "application_default_credentials.json"))
        # Google's search ends at these two, before it would come to the metadata address.
        if logged_in or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS") or _may_ask_instance():
            return "google_default"
        raise InputError(f"gs:// needs credentials. Use {self.credentials}. {_ON_INSTANCE}")

    def tag(self, info: dict[str, Any]) -> str:
        return str(info["generation"])

    def put_if(self, path: str, content: bytes, tag: str | None) -> bool:
        from gcsfs.core import GenerationMismatchError

        try:
            self.fs.pipe_file(path, content, if_generation_match=int(tag or 0))
        except (FileExistsError, GenerationMismatchError):
            return False
        return True

    def is_refusal(self, error: Exception) -> bool:
        from google.auth.exceptions import RefreshError

        is_unknown = isinstance(error, RefreshError) or getattr(error, "code", None) == 401
        return is_unknown or str(error).startswith("Forbidden")

    def lacks_bucket(self, error: FileNotFoundError, bucket: str) -> bool:
        try:
            self.fs.call("GET", "b/{}/o", bucket, maxResults=1)
        except FileNotFoundError:
            return True
        return False
