import os
import subprocess
import sys
from pathlib import Path


def call(*words):
    """Run `rs-plugins` in this process, which saves importing the stack again."""
    from rs_plugins.cli import main

    return main(list(map(str, words)))


def run_command(*words, **environment):
    """Run a program of the tests' own Python environment, as a user who has activated it would."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path} | environment
    return subprocess.run(
        list(map(str, words)), env=env, capture_output=True, text=True, check=False
    )
