"""Postgres, Redis and MinIO, on loopback."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

import botocore.session

from litmus_pipeline_tests.orchestration.deployment import free_port, listens, running, until
from litmus_pipeline_tests.support import unavailable


def program(name):
    debians = os.pathsep.join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    return shutil.which(name) or shutil.which(name, path=debians) or unavailable(f"{name} is not installed")


@contextmanager
def postgres(logs):
    initdb, server, is_ready, port = (
        program("initdb"),
        program("postgres"),
        program("pg_isready"),
        free_port(),
    )
    with TemporaryDirectory() as data:
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if user:
            shutil.chown(data, "nobody")
        setup = [initdb, "-D", data, "-U", "dagster", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, check=True, capture_output=True, cwd=data, **user)
        command = [server, "-D", data, "-h", "127.0.0.1", "-p", port, "-k", data, "-F"]
        with running(command, logs / "postgres.log", cwd=data, **user) as process:
            until(lambda: subprocess.call([is_ready, "-q", "-h", "127.0.0.1", "-p", str(port)]) == 0)
            try:
                yield f"postgresql+psycopg2://dagster@127.0.0.1:{port}/postgres"
            finally:
                process.send_signal(3)  # at once, but it frees its shared memory
                process.wait()


@contextmanager
def redis(logs):
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with running(command, logs / "redis.log", cwd=logs):
        until(lambda: listens(port))
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def s3(logs):
    """Gives the variables that put the store in MinIO's bucket, and keep a client from looking elsewhere."""
    port = free_port()
    variables = {
        "LITMUS_STORE": "s3://evidence/litmus",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    settings = {
        "HOME": str(logs),
        "MINIO_ROOT_USER": variables["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": variables["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    command = [program("minio"), "server", "--address", f"127.0.0.1:{port}", logs / "minio"]
    with running(command, logs / "minio.log", env=os.environ | settings) as process:

        def is_ready():
            assert process.poll() is None, (logs / "minio.log").read_text()
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/minio/health/cluster"):
                return True
            return False

        until(is_ready, pause=0.1)
        aws_client("s3", variables).create_bucket(Bucket="evidence")
        yield variables


def aws_client(service, variables):
    return botocore.session.get_session().create_client(
        service,
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        region_name=variables["AWS_DEFAULT_REGION"],
        aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
    )
