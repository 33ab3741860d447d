"""The GitHub action and the pre-commit hook."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from ripstop.cli.main import cli
from tests.support.manifests import doc, pod
from tests.support.peers import CACHE, ROOT, missing

PODS = pod("shop/web") + "---\n" + pod("shop/db")
CLOSED = doc("KubernetesNetworkPolicy", "shop/closed", "podSelector: {}")


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / "repository").mkdir()
    monkeypatch.chdir(tmp_path / "repository")
    Path("pods.yaml").write_text(PODS)
    Path("policy.yaml").write_text(CLOSED)
    git("init")
    git("add", ".")
    git("commit", "-m", "Start")


def test_actionlint_accepts_the_action_in_the_manuals_workflow():
    actionlint = CACHE / "renderers/actionlint"
    if not actionlint.exists():
        missing("actionlint; ./dev setup --all installs it")
    manual = (ROOT / "docs/pull-requests.md").read_text()
    [workflow] = [each for each in re.findall("```yaml\n(.*?)```", manual, re.S) if "jobs:" in each]
    workflow = workflow.replace("OWNER/ripstop@COMMIT", "./action")
    Path("action").mkdir()
    shutil.copy(ROOT / "action.yml", "action")
    (file := Path(".github/workflows/policy.yml")).parent.mkdir(parents=True)
    for text, status in ((workflow, 0), (workflow.replace("expectations:", "expected:"), 1)):
        file.write_text(text)
        done = subprocess.run([actionlint], capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout


@pytest.mark.parametrize(("verdict", "status"), [("allow", 0), ("deny", 1)])
def test_the_action_shows_what_opens_and_fails_on_an_expectation(tmp_path, verdict, status):
    Path("policy.yaml").unlink()
    rows = f"source,destination,protocol,port,verdict\nshop/web,shop/db,tcp,80,{verdict}\n"
    Path("expected.csv").write_text(rows)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "src"),
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_OUTPUT": str(tmp_path / "output"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        "FOLDER": ".",
        "OPTIONS": "--exclude junk",
        "EXPECTATIONS": "expected.csv",
        "BASE": "HEAD",
        "STRICT": "true",
    }
    done = subprocess.run(["bash", ROOT / "tools/review.sh"], env=environment, check=False)
    assert done.returncode == status
    assert "`shop/*` | `all`" in (tmp_path / "summary").read_text()
    outputs = dict(line.split("=") for line in (tmp_path / "output").read_text().splitlines())
    assert outputs["changed"] == "true"
    assert Path(outputs["sarif"]).exists()


def test_the_hook_stops_a_mistake():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    arguments = [*shlex.split(hook["entry"])[1:], *hook["args"]]
    assert re.search(hook["files"], "policy.yaml")
    assert CliRunner().invoke(cli, arguments).exit_code == 0
    Path("policy.yaml").write_text(CLOSED.replace("{}", "{matchLabels: {app: none}}"))
    assert CliRunner().invoke(cli, arguments).exit_code == 1
