"""`sign = "aws"`: real SDKs sign with a placeholder, and the mock accepts only the real key."""

import json
import shutil
from pathlib import Path

import pytest

from . import sigv4
from .box import Box
from .services import (
    AWS,
    AWS_KEY,
    AWS_KEY_ID,
    REGION,
    SECRETS,
    SESSION_KEY,
    SESSION_KEY_ID,
    SESSION_TOKEN,
    Services,
)


@pytest.fixture
def box(new_box, plain_user: str) -> Box:
    return new_box(plain_user)


@pytest.fixture
def services(box: Box) -> Services:
    return Services(box)


def run(box: Box, *command: str, session: bool = False) -> str:
    """The output of a program that has only placeholders."""
    key_id, key = (SESSION_KEY_ID, SESSION_KEY) if session else (AWS_KEY_ID, AWS_KEY)
    box.write(
        "valet.toml",
        f"""
        secrets.key = {{ env = "KEY", hosts = ["*.amazonaws.com"], sign = "aws" }}
        secrets.token = {{ env = "SESSION", hosts = ["*.amazonaws.com"] }}
        [agent]
        # A wildcard does not lead to loopback, where the mocks are.
        network = {json.dumps(AWS)}
        env.AWS_ACCESS_KEY_ID = "{key_id}"
        env.AWS_SECRET_ACCESS_KEY = "${{secret:key}}"
        env.AWS_DEFAULT_REGION = "{REGION}"
        env.AWS_REGION = "{REGION}"
        {'env.AWS_SESSION_TOKEN = "${secret:token}"' * session}
        """,
    )
    env = {"KEY": key, "SESSION": SESSION_TOKEN}
    output = box.run("mcp-valet", "run", "--", *command, env=env).stdout
    assert not any(secret in output for secret in SECRETS)
    return output


def python(box: Box, script: str, session: bool = False) -> str:
    return run(box, f"{box.tools}/venvs/clients/bin/python", "-c", script, session=session)


BOTO = """
import boto3, botocore.config, os, urllib.request
print(os.environ)
print(boto3.client("sts").get_caller_identity())
print(boto3.client("dynamodb").list_tables())
print(boto3.client("lambda").get_function(FunctionName="arn:aws:lambda:eu-west-1:1:function:boil"))
def s3(**config):
    return boto3.client("s3", config=botocore.config.Config(signature_version="s3v4", **config))
plain = {"request_checksum_calculation": "when_required"}
s3().put_object(Bucket="reports", Key="a b+c/../ü", Body=b"x" * (40 << 20))
s3(**plain, s3={"payload_signing_enabled": False}).put_object(Bucket="reports", Key="b", Body=b"b")
signing = s3(**plain, s3={"payload_signing_enabled": True})
signing.put_object(Bucket="reports", Key="c", Body=b"abcd")
print(s3().get_object(Bucket="reports", Key="c", Range="bytes=1-2")["Body"].read())
print(s3().list_buckets(Prefix="r e+p/*")["Buckets"][0]["Name"])
try:
    url = s3(s3={"addressing_style": "virtual"}).generate_presigned_url
    urllib.request.urlopen(url("get_object", {"Bucket": "reports", "Key": "b"}))
except urllib.error.HTTPError as error:
    print(error.read())
"""


@pytest.mark.parametrize("session", [False, True], ids=["key", "session"])
def test_boto3_signs_through_us(box, services, session):
    output = python(box, BOTO, session)

    for expected in ["123456789012", "orders", "boil", "b'bc'", "reports\n", "presigned"]:
        assert expected in output
    assert sorted(map(len, services.objects.values())) == [1, 4, 40 << 20]
    kinds = {"hashed", "UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"}
    assert services.payload_kinds == kinds
    assert not any("X-Amz-Signature" in request.path for request in services.requests)


NODE = """
const load = require("module").createRequire(process.argv[1] + "/clients/");
const { STS } = load("@aws-sdk/client-sts"), { S3 } = load("@aws-sdk/client-s3");
(async () => {
    console.log(await new STS().getCallerIdentity());
    const s3 = new S3(), piece = Buffer.alloc(1 << 16);
    await s3.putObject({ Bucket: "reports", Key: "a (1)!*", Body: "small" });
    const Body = require("stream").Readable.from(Array(64).fill(piece));
    await s3.putObject({ Bucket: "reports", Key: "large", Body, ContentLength: 4 << 20 });
    const got = await s3.getObject({ Bucket: "reports", Key: "a (1)!*" });
    console.log(await got.Body.transformToString());
})();
"""


def test_the_javascript_sdk_signs_through_us(box, services):
    output = run(box, "node", "-e", NODE, str(box.tools), session=True)

    assert "123456789012" in output and output.endswith("small\n")
    assert len(services.objects["/large"]) == 4 << 20


# Neither SDK above signs its chunks, as those for Java and MinIO do.
CHUNKS = f"""
import http.client, os, time
from sigv4 import Signer
host, now = "reports.s3.{REGION}.amazonaws.com", time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
for name, kind in [("plain", "PAYLOAD"), ("trailer", "PAYLOAD-TRAILER"), ("forged", "PAYLOAD")]:
    scope, kind = now[:8] + "/{REGION}/s3/aws4_request", "STREAMING-AWS4-HMAC-SHA256-" + kind
    signer = Signer(os.environ["AWS_SECRET_ACCESS_KEY"], scope, now)
    headers = {{"host": host, "x-amz-content-sha256": kind, "x-amz-date": now}}
    signature = signer.head("PUT", "/" + name, headers, kind)
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={AWS_KEY_ID}/{{scope}},"
        f"SignedHeaders={{';'.join(headers)}},Signature={{signature}}"
    )
    body = b"\\r\\n".join(
        b"%x;chunk-signature=%s\\r\\n%s" % (len(data), signer.chunk(data).encode(), data)
        for data in [b"x" * 70000, b"yz", b""]
    )
    if name == "trailer":
        line = b"x-amz-checksum-crc32:AAAAAA=="
        body += b"%s\\r\\nx-amz-trailer-signature:%s\\r\\n" % (line, signer.trailer(line).encode())
    connection = http.client.HTTPSConnection(host)
    body = body.replace(b"yz", b"zy") if name == "forged" else body
    connection.request("PUT", "/" + name, body + b"\\r\\n", headers)
    reply = connection.getresponse()
    print(reply.status, reply.read().decode())
"""


def test_each_chunk_of_a_streamed_payload_is_checked_and_signed_again(box, services):
    shutil.copy(Path(sigv4.__file__), box.work)

    plain, trailer, forged = python(box, CHUNKS).split("\n", 2)

    assert plain == trailer == "200 "
    assert forged.startswith("403") and "chunks is not signed with the placeholder" in forged
    assert services.objects == dict.fromkeys(["/plain", "/trailer"], b"x" * 70000 + b"yz")
