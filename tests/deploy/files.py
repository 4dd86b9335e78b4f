"""The deployment files, as their own tools read them."""

import json
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import yaml

from tests.support.server_process import find_program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def check(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@cache
def compose_services():
    """`config` needs no Docker engine."""
    plugin = not shutil.which("docker-compose") and shutil.which("docker")
    tool = [plugin, "compose"] if plugin else [find_program("docker-compose", "docker-compose")]
    env = os.environ | {"POSTGRES_PASSWORD": "", "CONSOLE_PASSWORD": ""}
    shown = check(*tool, "--profile", "monitoring", "config", cwd=ROOT, env=env).stdout
    return yaml.safe_load(shown)["services"]


def manifests():
    folder = DEPLOY / "kubernetes"
    names = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    found = [each for name in names for each in yaml.safe_load_all((folder / name).read_text())]
    return {(each["kind"], each["metadata"]["name"]): each for each in found}


def entry_point():
    """The image's, with this checkout in place of what the image holds."""
    words = json.loads(re.search("^ENTRYPOINT (.*)", (DEPLOY / "Dockerfile").read_text(), re.M)[1])
    here = {
        "python": sys.executable,
        "/opt/elasticpy/init.py": str(DEPLOY / "init.py"),
        "elasticpy": str(Path(sys.executable).with_name("elasticpy")),
    }
    return [here.get(word, word) for word in words]
