"""An agent that leaves a daemon, tells the test what it was given, and exits when told to."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
me = folder / str(len(list(folder.glob("*.json"))))
subprocess.run(["setsid", "--fork", "sleep", "300"], check=True)
found = subprocess.run(["grep", "-rsh", "", *sys.argv[2:]], capture_output=True, text=True).stdout
me.write_text(json.dumps({"env": dict(os.environ), "prompt": sys.stdin.read(), "files": found}))
me.rename(me.with_suffix(".json"))
for _ in range(6000):
    if me.with_suffix(".exit").exists():
        sys.exit(int(me.with_suffix(".exit").read_text()))
    time.sleep(0.05)
sys.exit(1)
