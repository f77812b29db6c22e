"""Run with `python -m`: a job on a Dask cluster whose two workers share no folder.

The arguments are a folder with `bundle`, `events.csv` and `items.csv`, and the job's options.
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from recsys.storage import copy_file, mirror
from tests import cli
from tests.namespaces import UNSHARE
from tests.services import make_bucket, moto_server, s3_settings

SCHEDULER = "tcp://127.0.0.1:23786"
DASK = [sys.executable, "-m", "dask"]
LOCAL = ["--host", "127.0.0.1", "--no-dashboard"]
# Each worker sees an empty disk of its own in place of the folder, and keeps its files there.
ALONE = 'mount -t tmpfs none "$0" && cd "$0" && TMPDIR="$0" exec "$@"'


def main(folder, *options):
    with moto_server() as endpoint, ExitStack() as stack:

        def start(*command):
            stack.callback(subprocess.Popen(command).kill)

        os.environ |= s3_settings(endpoint) | {"RECSYS_CACHE": f"{folder}/cache"}
        bucket = make_bucket(endpoint)
        mirror(Path(folder), bucket)
        start(*DASK, "scheduler", "--port", "23786", "--dashboard-address", "127.0.0.1:0", *LOCAL)
        for _ in range(2):
            worker = [*DASK, "worker", SCHEDULER, "--nthreads", "1", "--no-nanny", *LOCAL]
            start(*UNSHARE, "--mount", "sh", "-c", ALONE, folder, *worker)
        from distributed import Client

        with Client(SCHEDULER, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        inputs = "--events", bucket / "events.csv", "--items", bucket / "items.csv"
        beam = "--runner", "DaskRunner", "--", f"--dask_client_address={SCHEDULER}"
        job = "recommend", bucket / "bundle", *inputs, "--out", bucket / "out/lists.parquet"
        subprocess.run(cli.command(*job, *options, *beam), check=True)
        copy_file(bucket / "out/lists.parquet", Path(folder, "beam.parquet"))
        print(*(bucket / "out").tags())


if __name__ == "__main__":
    main(*sys.argv[1:])
