"""A real PostgreSQL on a box's loopback, with TLS if it is given a certificate."""

import shutil
import subprocess
from urllib.parse import quote

from .box import Box, until

PORT = 5544
PASSWORD = "made-up p@ss:word/5b1e7c"
# Each user but `owner` has the password, and logs in by the method that it is named after.
ACCESS = """
host all owner all trust
host all md5 all md5
host all clear all password
host all all all scram-sha-256
"""
USERS = f"""
create role scram login password '{PASSWORD}';
create role clear login password '{PASSWORD}';
set password_encryption = md5;
create role md5 login password '{PASSWORD}';
"""


def url(user: str = "scram", host: str = "localhost", query: str = "") -> str:
    return f"postgres://{user}:{quote(PASSWORD, safe='')}@{host}:{PORT}/postgres{query}"


def start(box: Box, tls: bool = False) -> None:
    """For TLS the box needs an `Internet`, whose certificate the database then shows."""
    box.env["PATH"] += f":{box.tools}/network/bin"
    programs, data = box.tools / "network/bin", box.root / "database"
    data.mkdir()
    shutil.chown(data, box.user)
    box.run(f"{programs}/initdb", "--no-sync", "-U", "owner", str(data))
    (data / "pg_hba.conf").write_text(ACCESS)
    for ours, its in [("leaf", "server.crt"), ("leaf.key", "server.key")] * tls:
        shutil.chown(shutil.copy(box.root / ours, data / its), box.user)
    options = ["-D", str(data), "-p", str(PORT), "-k", "", "-h", "*", "-F", *["-l"] * tls]
    server = box.start(f"{programs}/postgres", *options, stderr=subprocess.DEVNULL)
    box.callback(server.wait)
    box.callback(server.send_signal, 2)
    place = ["-h", "localhost", "-p", str(PORT)]
    until("PostgreSQL is up", lambda: box.start(f"{programs}/pg_isready", *place).wait() == 0, str)
    box.run(f"{programs}/psql", *place, "-U", "owner", "postgres", "-c", USERS)
