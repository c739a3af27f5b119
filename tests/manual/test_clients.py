"""Claude Code and Codex, set up as the manual says, with a scripted model and no network."""

import json
import sys

import pytest
from scripted_model import ANSWER, PORT

MODEL = f"127.0.0.1:{PORT}"
CALLS = [
    ["edit", {"path": "a.txt", "old": "teh", "new": "the"}],
    ["run", {"command": "tr a-z A-Z < a.txt"}],
    ["run", {"command": "git push"}],
]
CLAUDE = {
    "ANTHROPIC_API_KEY": "the-scripted-models-key",
    "ANTHROPIC_BASE_URL": f"http://{MODEL}",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}
CODEX = f"""model_provider = "scripted"
model_providers.scripted = {{ name = "scripted", base_url = "http://{MODEL}/v1" }}
"""


@pytest.fixture
def project(machine):
    for package in ["@anthropic-ai+claude-code", "@openai+codex"]:
        folder = max((machine.project / ".cache/npm").glob(f"{package}@*"))
        machine.env["PATH"] += f":{folder}/node_modules/.bin"
    machine.env |= CLAUDE
    save(machine.home / ".codex/config.toml", CODEX)
    machine.sh("git init -q . && echo teh cat > a.txt && git add . && git commit -qm Start")
    return machine


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def converse(machine, script):
    """The first request to the model, once the last has shown what became of the calls."""
    log, model = machine.scratch / "requests", machine.project / "tests/manual/scripted_model.py"
    offline = ["unshare", "--map-root-user", "--net", sys.executable, model, json.dumps(CALLS), log]
    # The daemon has to start in that network.
    machine.sh("carina-broker stop")
    assert ANSWER in machine.sh(script, offline)
    requests = log.read_text().splitlines()
    assert (machine.root / "a.txt").read_text() == "the cat\n"
    assert "THE CAT" in requests[-1]
    # No client answers for the operator.
    assert "approval_required" in requests[-1] or "denied (" in requests[-1]
    machine.sh("carina-broker audit verify --all")
    return requests[0]


def test_claude_code_works_through_the_broker_alone(project):
    project.sh("carina-broker setup claude")
    settings = project.blocks("docs/mcp.md", "json")[1]
    save(project.root / ".claude/settings.json", settings)
    trusted = {"projects": {str(project.root): {"hasTrustDialogAccepted": True}}}
    save(project.home / ".claude.json", json.dumps(trusted))
    offered = json.loads(converse(project, "claude --print Go"))["tools"]
    names = {tool["name"] for tool in offered}
    assert "Read" in names and names.isdisjoint(["Bash", "Edit", "Write"])


def test_codex_works_through_the_broker_alone(project):
    save(project.root / ".codex/config.toml", project.blocks("docs/mcp.md", "toml")[0])
    project.sh("carina-broker setup codex")
    trusted = f'projects."{project.root}".trust_level = "trusted"\n'
    save(project.home / ".codex/config.toml", CODEX + trusted)
    offered = converse(project, "codex exec Go")
    assert "### `apply_patch`" in offered and "### `exec_command`" not in offered


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_declared_client_works_as_a_child(project, agent):
    # Only what names the model's host and the program's place differs from the manual.
    own = f"""hosts = ["{MODEL}"]
settings = ["~/.codex/config.toml"]
read = ["{project.project}/.cache/npm"]
env = {{ {", ".join(f'{name} = "{CLAUDE[name]}"' for name in list(CLAUDE)[1:])} }}
"""
    declared = project.blocks("docs/agents.md", "toml")[1].splitlines(keepends=True)
    kept = [line for line in declared if not line.startswith(("hosts", "settings", "read"))]
    config = "".join(line + own if line.startswith("[agents.") else line for line in kept)
    save(project.home / ".config/carina/config.toml", config)
    spawn = f"carina-broker call spawn agent={agent} task=Go"
    converse(project, f'carina-broker approve "$({spawn} | jq -r .decision_id)"; {spawn}')
