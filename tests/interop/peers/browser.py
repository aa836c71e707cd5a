#!/usr/bin/env python3
"""A browser whose owner agrees to everything: it follows the redirects of one URL."""

import sys
import urllib.request

urllib.request.urlopen(sys.argv[1], timeout=60).close()
