"""Stands in for `python` in the docs' commands, and runs each at a tiny size. A sweep only checks its flags."""

import runpy
import sys
from pathlib import Path
from unittest import mock

TRAIN = "--num-envs 8 --num-steps 4 --total-timesteps 64 --eval-every 100".split()
FLAGS = {
    "xp_eval.py": ["--num-games", "4"],
    "xp_inspect.py": ["--num-games", "4"],
    "xp_plot.py": [],
    "xp_sweep.py": [] if "status" in sys.argv else ["--dry-run"],
    "reinforce_toys.py": ["--num-updates", "20", "--num-seeds", "4"],
}

if __name__ == "__main__":
    script, *flags = sys.argv[1:]
    if script == "-c":
        exec(flags[0])
    elif script != "-m":  # A benchmark is too long, or needs another project.
        is_wide = script not in FLAGS and "token_size" not in Path(script).read_text(encoding="utf-8")
        sys.argv = [script, *flags, *FLAGS.get(script, TRAIN)]
        if is_wide:
            sys.argv += ["--hidden-size", "8"]
        if "--browser" in flags:
            sys.argv += ["--port", "0"]
        with mock.patch("waitress.server.BaseWSGIServer.run"):
            runpy.run_path(script, run_name="__main__")
