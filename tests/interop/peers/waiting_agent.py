"""An agent that leaves a daemon, hands its environment to the test, and exits when told to."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
me = folder / str(len(list(folder.glob("*.json"))))
subprocess.run(["setsid", "--fork", "sleep", "300"], check=True)
me.write_text(json.dumps(dict(os.environ)))
me.rename(me.with_suffix(".json"))
for _ in range(6000):
    if me.with_suffix(".exit").exists():
        sys.exit(int(me.with_suffix(".exit").read_text()))
    time.sleep(0.05)
sys.exit(1)
