//! Built-in and custom profiles, and a workspace's own settings.

use carina_tests::Broker;
use serde_json::{Value, json};

use crate::reading::column;

const TREE: &str =
    "//- src/a.txt\nword\n//- src/private/b.txt\nword\n//- docs/c.txt\nword\n//- d.txt\nword\n";

fn edit(path: &str) -> Value {
    json!({"path": path, "old": "word", "new": "word word"})
}

#[test]
fn read_only_denies_changes_and_tools_says_why() {
    let broker = Broker::new(TREE).under("read-only");
    broker.output("read", json!({"path": "d.txt"}));
    broker.refused("edit", edit("d.txt"), "denied", "capability_denied");
    broker.refused(
        "memory",
        json!({"action": "add", "content": "x"}),
        "denied",
        "capability_denied",
    );
    let tools = broker.cli(&["tools"]).exits(0).records();
    let tool = |name: &str| tools.iter().find(|tool| tool["name"] == name).unwrap();
    assert_eq!(
        (&tool("read")["callable"], &tool("edit")["callable"]),
        (&json!(true), &json!(false))
    );
    assert_eq!(tool("edit")["reason"], "may not call edit: read-only denies PatchApply");
    assert_eq!(broker.events().last().unwrap()["type"], "ToolCallDenied");
}

#[test]
fn a_custom_profile_limits_what_is_read_and_written() {
    let broker = Broker::new(TREE).under_custom(
        "read = ['src', 'docs']\nhide = ['private']\nwrite = ['./src/**']\nprotect = ['*.lock']\n",
    );
    let visible = ["docs/c.txt", "src/a.txt"];
    assert_eq!(column(&broker.output("list", json!({}))["files"], "path"), visible);
    assert_eq!(
        column(&broker.output("search", json!({"pattern": "word"}))["matches"], "file"),
        visible
    );
    for path in ["d.txt", "src/private/b.txt"] {
        broker.refused("read", json!({"path": path}), "denied", "path_hidden");
        broker.refused("edit", edit(path), "denied", "path_hidden");
    }
    broker.refused("edit", edit("docs/c.txt"), "denied", "path_read_only");
    broker.held("patch", json!({"path": "src/x.lock", "content": ""}));
    broker.output("edit", edit("src/a.txt"));
}

#[test]
fn an_empty_allowlist_allows_nothing() {
    let broker = Broker::new(TREE).under_custom("read = []");
    assert_eq!(broker.output("list", json!({}))["files"], json!([]));
    broker.configure("profiles/custom.toml", "write = []");
    broker.refused("edit", edit("d.txt"), "denied", "path_read_only");
    broker.configure("profiles/custom.toml", "tools = []");
    broker.refused("list", json!({}), "denied", "tool_not_allowed");
}

#[test]
fn a_mistake_in_a_profile_names_its_line_and_allows_nothing() {
    let broker = Broker::new(TREE).under_custom("");
    broker.output("list", json!({}));
    let mistakes = [
        ("extends = 'lenient'", "unknown variant `lenient`"),
        ("wirte = ['src']", "unknown field `wirte`"),
        ("write = 'src'", "invalid type"),
        ("hide = ['a{']", "a{"),
        ("hide = ['!src']", "not a glob"),
        ("tools = ['raed']", "no tool is named raed"),
        ("hosts = ['https://example.com']", "not a host name"),
        ("sandbox.read = ['tools']", "must start with"),
        ("commands.deny = ['a | b']", "without shell syntax"),
        ("commands.run_up_to = 5", "0 to 4"),
        ("limits.timeout_ms = 0", "nonzero"),
        ("capabilities.Everything = 'allow'", "unknown variant"),
        (&format!("hide = ['{}/src']", broker.root.display()), "must be relative"),
        ("version = 2", "version 1"),
        ("write = [", "array"),
    ];
    for (line, words) in mistakes {
        broker.configure("profiles/custom.toml", format!("# A profile\n\n{line}"));
        let message =
            broker.refused("list", json!({}), "failed", "invalid_settings")["message"].to_string();
        assert!(message.contains("custom.toml, line 3: ") && message.contains(words), "{message}");
    }
}

#[test]
fn a_pasted_space_or_quote_is_named() {
    for (text, named) in [("hide\u{a0}= []", "U+00A0"), ("hide = [“a”]", "U+201C")] {
        let printed = Broker::new("").under_custom(text).cli(&["tools"]).exits(2).stderr;
        assert!(printed.contains(named), "{printed}");
    }
}

#[test]
fn a_profile_may_be_saved_by_windows() {
    let broker = Broker::new(TREE).under_custom("");
    let text = "\u{feff}# Profil für Tests\r\nextends = 'read-only'\r\n";
    for saved in
        [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        broker.configure("profiles/custom.toml", saved);
        broker.refused("edit", edit("d.txt"), "denied", "capability_denied");
    }
}

#[test]
fn a_workspaces_settings_only_narrow_until_that_content_is_trusted() {
    let broker = Broker::new(TREE);
    let settings = "hide = ['docs']\n[capabilities]\nMemoryWrite = 'allow'\nPatchApply = 'allow'\n";
    let remember =
        || broker.call("memory", json!({"action": "add", "content": "x"}))["status"].clone();
    broker.write(".carina/profile.toml", settings);
    broker.refused("read", json!({"path": "docs/c.txt"}), "denied", "path_hidden");
    assert_eq!(remember(), "approval_required");

    broker.cli(&["trust"]).exits(0);
    assert_eq!(remember(), "completed");
    broker.cli(&["--profile=read-only", "call", "edit", &edit("d.txt").to_string()]).exits(3);

    broker.write(".carina/profile.toml", format!("{settings}# changed\n"));
    assert_eq!(remember(), "approval_required");
    std::fs::remove_file(broker.root.join(".carina/profile.toml")).unwrap();
    broker.cli(&["trust", "--revoke"]).exits(0);
    broker.write(".carina/profile.toml", settings);
    assert_eq!(remember(), "approval_required");
}

#[test]
fn a_session_cannot_rewrite_the_profile_that_it_runs_under() {
    let broker = Broker::new("//- my profile.toml\nhide = ['word']\n").under("my profile.toml");
    broker.output("edit", edit("my profile.toml"));
    broker.refused("list", json!({}), "failed", "untrusted_settings");
    broker.cli(&["trust", "my profile.toml"]).exits(0);
    broker.output("list", json!({}));
}

#[test]
fn config_names_the_default_profile() {
    let broker = Broker::new(TREE);
    broker.configure("config.toml", "profile = 'read-only'");
    broker.refused("edit", edit("d.txt"), "denied", "capability_denied");
    broker.configure("config.toml", "\nprofil = 'read-only'");
    assert!(
        broker
            .cli(&["call", "list"])
            .exits(2)
            .stderr
            .contains("config.toml, line 2: unknown field `profil`")
    );
}
