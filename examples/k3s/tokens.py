#!/usr/bin/env python3
"""The `secrets` hook. It passes on the join tokens that the pool's `hook_env` lets it see."""

import json
import os

print(json.dumps({name: os.environ[name].strip() for name in ("K3S_TOKEN", "K3S_AGENT_TOKEN") if name in os.environ}))
