"""The MCP server, as the official Python client sees it."""

import anyio
import jsonschema
import pytest
from mcp.types import ElicitResult

pytestmark = pytest.mark.anyio

HOOK = {"path": ".githooks/pre-commit", "content": "make lint\n"}


async def text(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.content[0].text


def answering(*responses):
    """An elicitation callback that gives these responses in turn, and keeps what it was asked."""
    remaining = list(responses)

    async def callback(_context, params):
        callback.asked.append(params)
        action, content = remaining.pop(0)
        return ElicitResult(action=action, content=content)

    callback.asked = []
    return callback


async def test_the_main_job(workspace):
    (workspace.root / "a.py").write_text("value = 1\n")
    async with workspace.client() as client:
        assert (client.protocol_version == "2026-07-28") == (workspace.mode == "auto")
        for tool in (await client.list_tools()).tools:
            jsonschema.Draft202012Validator.check_schema(tool.input_schema)
            assert tool.input_schema["type"] == "object" and "." not in tool.name
        assert await text(client, "search", pattern="value") == "a.py\n1:value = 1\n"
        assert "+value = 2" in await text(client, "edit", path="a.py", old="1", new="2")
        await text(client, "undo")
        assert await text(client, "read", path="a.py") == "value = 1\n"
        assert (await client.call_tool("read", {"path": "../home"})).is_error
        memory = await client.read_resource("carina://memory/project")
        assert memory.contents[0].text == "No entries."
    assert workspace.cli("audit", "verify", "--all")[0]["type"] == "verified"


async def test_structured_results(workspace):
    async with workspace.client("--structured") as client:
        result = await client.call_tool("list", {})
    assert result.structured_content["status"] == "completed"
    assert result.structured_content["output"]["files"] == []


async def test_calls_run_at_the_same_time(workspace):
    async with workspace.client("--profile=full-workspace") as client:
        # Each command ends only once the other has begun.
        async def meet(mine, theirs):
            command = f"touch {mine}; until [ -e {theirs} ]; do sleep 0.02; done"
            assert "[exit 0]" in await text(client, "run", command=command)

        async with anyio.create_task_group() as calls:
            calls.start_soon(meet, "a", "b")
            calls.start_soon(meet, "b", "a")


async def test_progress_and_cancellation(workspace):
    async with workspace.client() as client:
        with anyio.CancelScope() as call:

            async def on_progress(_progress, _total, message):
                assert message.startswith("running for")
                call.cancel()

            await client.call_tool("run", {"command": "sleep 300"}, progress_callback=on_progress)
        assert call.cancelled_caught
        with anyio.fail_after(30):
            while not workspace.events("ToolCallCancelled"):
                await anyio.sleep(0.05)
        assert await text(client, "list") == "[no files]\n"


async def test_an_approval_is_asked_in_the_client(workspace):
    user = answering(
        ("accept", {"decision": "deny", "reason": "no hooks"}), ("accept", {"decision": "once"})
    )
    async with workspace.client(elicitation_callback=user) as client:
        assert "no hooks" in (await client.call_tool("patch", HOOK)).content[0].text
        assert not (workspace.root / HOOK["path"]).exists()
        await text(client, "patch", **HOOK)
    assert (workspace.root / HOOK["path"]).read_text() == HOOK["content"]
    assert "+make lint" in user.asked[1].message
    assert [event["payload"]["via"] for event in workspace.events("OperatorDecision")] == [
        "mcp"
    ] * 2


async def test_a_dismissed_question_stays_for_the_command_line(workspace):
    async with workspace.client(elicitation_callback=answering(("cancel", None))) as client:
        held = await client.call_tool("patch", HOOK)
        (pending,) = workspace.cli("pending")
        assert held.is_error and pending["decision_id"] in held.content[0].text
        workspace.cli("approve", pending["decision_id"])
        await text(client, "patch", **HOOK)


async def test_ask_user_takes_the_same_route(workspace):
    user = answering(("accept", {"value": "pg"}), ("accept", {"value": "free words"}))
    options = [{"label": "PostgreSQL", "value": "pg"}, {"label": "SQLite", "value": "sqlite"}]
    async with workspace.client(elicitation_callback=user) as client:
        assert await text(client, "ask_user", prompt="Which?", options=options) == "pg"
        assert await text(client, "ask_user", prompt="Why?") == "free words"
    assert user.asked[0].requested_schema["properties"]["value"]["enum"] == ["pg", "sqlite"]
