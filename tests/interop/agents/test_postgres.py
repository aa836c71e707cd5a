"""`hosts` on a postgres:// URL: real clients reach a real PostgreSQL with a placeholder."""

from . import database
from .box import Box
from .internet import Internet

QUERY = "select current_user || ' ' || ssl from pg_stat_ssl where pid = pg_backend_pid()"
PSQL = f'psql "$DB" -Atc "{QUERY}"'
NODE = f"""node -e '
const pg = require("module").createRequire(process.argv[1] + "/clients/")("pg");
const pool = new pg.Pool({{ connectionString: process.env.DB }});
pool.query(process.argv[2]).then(got => console.log(...Object.values(got.rows[0])) || pool.end());
' "$TOOLS" "{QUERY}" """
PSYCOPG = f"""$TOOLS/venvs/clients/bin/python -c '
import os, psycopg, sys
print(*psycopg.connect(os.environ["DB"]).execute(sys.argv[1]).fetchone())
' "{QUERY}" """


def agent(box: Box, url: str, script: str, network: str = "network = []") -> str:
    place = url.rpartition("@")[2].partition("/")[0]
    box.write(
        "valet.toml",
        f"""
        secrets.db = {{ env = "URL", hosts = ["{place}"] }}
        [agent]
        {network}
        env = {{ DB = "${{secret:db}}", TOOLS = "{box.tools}" }}
        """,
    )
    script = f"exec 2>&1; {script}; true"
    output = box.run("mcp-valet", "run", "--", "sh", "-c", script, env={"URL": url}).stdout
    assert "5b1e7c" not in output
    return output


def test_psql_pg_and_psycopg_log_in_by_scram_and_by_md5(new_box, plain_user):
    box = new_box(plain_user)
    database.start(box)
    for user in ["scram", "md5"]:
        output = agent(box, database.url(user), f'echo "$DB"; {PSQL}; {NODE}; {PSYCOPG}')
        url, *answers = output.splitlines()
        assert url.startswith(f"postgres://{user}:") and url.endswith("@localhost:5544/postgres")
        assert answers == [f"{user} false"] * 3

    assert "in the clear" in agent(box, database.url("clear"), PSQL)
    assert "offers no TLS" in agent(box, database.url(query="?sslmode=require"), PSQL)
    wrong = database.url().replace("made-up", "wrong")
    assert 'password authentication failed for user "scram"' in agent(box, wrong, PSQL)
    cancelled = agent(box, database.url(), "timeout -s INT 3 psql $DB -c 'select pg_sleep(100)'")
    assert "canceling statement due to user request" in cancelled

    # The program's own logins work where its network reaches the database.
    place = f"-h localhost -p {database.PORT} postgres -Atc 'select current_user'"
    own = f"psql -U owner {place}; PGPASSWORD='{database.PASSWORD}' psql -U md5 {place}"
    assert agent(box, database.url(), own, 'network = ["localhost:5544"]') == "owner\nmd5\n"
    assert agent(box, database.url(), own).count("mcp-valet refused") >= 2


def test_tls_to_the_database_follows_sslmode(new_box, plain_user):
    box = new_box(plain_user)
    Internet(box)
    database.start(box, tls=True)
    ca, other = box.env["SSL_CERT_FILE"], "/etc/ssl/certs/ca-certificates.crt"
    for user, host, query, expected in [
        ("scram", "localhost", "", "scram true"),
        ("scram", "localhost", "?sslmode=disable", "scram false"),
        ("scram", "localhost", "?sslmode=require&channel_binding=require", "scram true"),
        ("md5", "localhost", "?sslmode=require&channel_binding=require", "no channel binding"),
        ("clear", "acme.example", "?sslmode=require", "clear true"),
        ("clear", "localhost", "?sslmode=require", "needs sslmode=verify-ca"),
        ("clear", "localhost", f"?sslmode=verify-ca&sslrootcert={ca}", "clear true"),
        ("scram", "localhost", f"?sslmode=verify-ca&sslrootcert={ca}", "scram true"),
        ("scram", "localhost", f"?sslmode=verify-full&sslrootcert={ca}", "not valid for name"),
        ("scram", "acme.example", f"?sslmode=require&sslrootcert={other}", "UnknownIssuer"),
    ]:
        assert expected in agent(box, database.url(user, host, query), PSQL), query

    verified = database.url(host="acme.example", query=f"?sslmode=verify-full&sslrootcert={ca}")
    assert agent(box, verified, f"{PSQL}; {NODE}; {PSYCOPG}").count("scram true\n") == 3
