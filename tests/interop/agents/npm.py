"""What a mock of npm's registry answers."""

import io
import json
import tarfile

NPM = "registry.npmjs.org"


def answer(path: str, manifest: dict, files: dict[str, str]) -> bytes:
    """The tarball, the index or the clean audit of a package that has one version."""
    name, version = manifest["name"], manifest["version"]
    if path.startswith("/-/"):
        return b"{}"
    if not path.endswith(".tgz"):
        release = manifest | {"dist": {"tarball": f"https://{NPM}/{version}.tgz"}}
        release["hasInstallScript"] = "scripts" in manifest
        index = {"name": name, "dist-tags": {"latest": version}, "versions": {version: release}}
        return json.dumps(index).encode()
    with io.BytesIO() as packed:
        with tarfile.open(fileobj=packed, mode="w:gz") as tar:
            for name, text in (files | {"package.json": json.dumps(manifest)}).items():
                entry = tarfile.TarInfo(f"package/{name}")
                entry.size = len(text)
                tar.addfile(entry, io.BytesIO(text.encode()))
        return packed.getvalue()
