//! `servers import`, and mistakes in a declaration.

use carina_tests::{Broker, project_root};
use serde_json::json;

use crate::support::{ALLOW_ALL, assert_has, broker, said, scripted_http};

const CONFIG: &str = "../home/.config/carina/config.toml";

#[test]
fn a_clients_servers_are_added_and_work() {
    let (mut broker, server) =
        (broker("").under_custom(ALLOW_ALL), scripted_http(&["--token=sesame"]));
    broker.variables.push(("TOKEN", "sesame".into()));
    let old = "\u{feff}# mine\r\n[daemon]\r\nidle_seconds = 60 # short";
    broker.configure("config.toml", old);
    let script = std::fs::read_to_string(project_root().join("tests/outside/server.py")).unwrap();
    let servers = json!({
        "s": {"type": "http", "url": format!("http://127.0.0.1:{}/mcp", server.port), "headers": {"Authorization": "Bearer ${env:TOKEN}"}},
        "my tools": {"command": "python3", "args": ["-c", script], "env": {"PORT": 80, "API_KEY": "sk-0123456789abcdefghijklmn"}},
        "files": {"command": "npx", "args": ["-y", "files", ".", "my settings.json"]},
        "carina": {"command": "/usr/bin/carina-broker", "args": ["mcp"]},
        "old": {"type": "sse", "url": "https://example.com/sse"},
    });
    broker.write(
        "my settings.json",
        format!("\u{feff}{{ // a comment\r\n\"mcpServers\": {servers},\r\n}}"),
    );

    let shown = broker.cli(&["servers", "import", "--dry-run", "my settings.json"]).exits(0);
    assert!(shown.text().contains("+[mcp_servers.my-tools]") && !shown.text().contains("sk-0123"));
    assert_eq!(broker.read(CONFIG), old);
    let records = broker.cli(&["servers", "import", "my settings.json"]).exits(0).of_type("server");
    assert_has(&records[0]["skipped"], "the broker itself");
    assert_has(&records[1]["advice"][0], "add \"${workspace}\" to its `read`");
    assert_has(&records[1]["advice"][1], "${workspace}/my settings.json");
    let new = broker.read(CONFIG);
    assert!(new.starts_with(old) && new.matches('\n').count() == new.matches("\r\n").count());

    assert_eq!(said(&broker, "echo", json!({"text": "hi"})), "hi");
    let environment = broker.output("mcp", json!({"mcp_server": "my-tools", "mcp_tool": "env"}));
    assert_has(&environment["content"][0]["text"], r#""PORT": "80""#);
    let listed = broker.cli(&["servers", "list"]).exits(0).records();
    assert!(listed.len() == 3 && listed.iter().all(|server| server["read"] == json!([])));
    assert_eq!(
        broker.cli(&["servers", "import", "my settings.json"]).exits(0).last()["written"],
        false
    );
}

#[test]
fn a_mistake_names_its_line() {
    let broker = Broker::new("");
    for (declaration, cause) in [
        ("[mcp_servers.a]\nargs = []", "line 1: a server has either"),
        ("[mcp_servers.a]\ncommand = 'x'\nreads = []", "line 3: unknown field `reads`"),
        ("[mcp_servers.a]\nurl = 'https://example.com'\nwrite = ['.']", "takes only"),
        ("[mcp_servers.'a/b']\ncommand = 'x'", "cannot be a name"),
        ("[mcp_servers.a]\ncommand = 'x'\nsecrets = ['KEY=sesame']", "names of variables"),
    ] {
        broker.configure("config.toml", declaration);
        assert_has(&broker.cli(&["servers", "list"]).exits(2).last()["error"], cause);
    }
}
