//! No network by default, and exactly what was granted otherwise. Every server is the test's own.

use std::net::{TcpListener, UdpSocket};

use carina_tests::machine::{Job, everywhere, on_both_backends, on_namespaces, stdout};
use carina_tests::{Run, binary};
use serde_json::json;

use crate::server::Server;

const CURL: &str = "curl -sSf --max-time 30";
/// Prints its port once it listens.
const DEV_SERVER: &str = "//- index.html\nserved\n//- serve.py
import http.server, sys
server = http.server.HTTPServer(('127.0.0.1', int(sys.argv[1])), http.server.SimpleHTTPRequestHandler)
print(server.server_port, flush=True)
server.serve_forever()
";

#[test]
fn the_hosts_network_is_closed_unless_opened() {
    everywhere("", |machine| {
        let server = Server::hello();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        udp.set_nonblocking(true).unwrap();
        let fetch = format!("{CURL} --noproxy '*' http://127.0.0.1:{}/", server.port);
        let send =
            format!("bash -c 'echo x > /dev/udp/127.0.0.1/{}'", udp.local_addr().unwrap().port());
        for flags in [&[][..], &["--allow-host=other.test", "--accept=network"]] {
            machine.fails(flags, &fetch);
            machine.sh(flags, &send);
        }
        assert!(server.requests().is_empty() && udp.recv(&mut [0; 8]).is_err());
        assert_eq!(machine.works(&["--open-network"], &format!("{send}; {fetch}")), "hello\n");
        assert!(udp.recv(&mut [0; 8]).is_ok());
    });
}

#[test]
fn the_proxy_reaches_listed_hosts_and_names_the_others() {
    on_both_backends("", |machine| {
        let (listed, other) = (Server::hello(), Server::hello());
        let address = format!("127.0.0.1:{}", listed.port);
        let flags = ["--allow-host", &address, "--accept=network"];
        let script = format!(
            "{CURL} -d body http://{address}/a; {CURL} -p http://{address}/b; echo piece | {CURL} -T - http://{address}/c"
        );
        let run = machine.sh(&flags, &script).exits(0);
        assert_eq!(stdout(&run), "hello\n".repeat(3));
        let decision = json!({"type": "network", "host": "127.0.0.1", "port": listed.port, "allowed": true, "reason": "it is an allowed host"});
        assert_eq!(run.of_type("network"), [decision.clone(), decision.clone(), decision]);
        let requests = listed.requests();
        assert!(
            requests[0].starts_with("POST /a ")
                && requests[0].ends_with("\r\n\r\nbody")
                && requests[2].contains("piece")
        );
        assert!(!requests.concat().contains("Proxy-"));

        for tunnel in ["", "-p"] {
            let run =
                machine.fails(&flags, &format!("{CURL} {tunnel} http://127.0.0.1:{}/", other.port));
            assert_eq!(run.of_type("network")[0]["allowed"], false);
            let denial = json!({"kind": "host", "subject": format!("127.0.0.1:{}", other.port), "hint": format!("allow it with --allow-host 127.0.0.1:{}", other.port)});
            assert_eq!(run.last()["denials"], json!([denial]));
        }
        assert!(other.requests().is_empty());
    });
}

#[test]
fn a_wildcard_opens_no_private_address() {
    on_namespaces("", |machine| {
        let server = Server::hello();
        let fetch = |host| format!("{CURL} --noproxy '' http://{host}:{}/", server.port);
        for host in ["localhost", "127.0.0.1", "[::ffff:127.0.0.1]"] {
            let run = machine.fails(&["--allow-host=*"], &fetch(host));
            assert!(run.of_type("network")[0]["reason"].as_str().unwrap().ends_with("is private"));
        }
        let unlisted = machine.fails(&[], &fetch("localhost"));
        assert_eq!(
            unlisted.of_type("network")[0]["hint"],
            format!("allow it with --allow-host localhost:{}", server.port)
        );
        assert!(server.requests().is_empty());
        machine.works(&["--allow-host=localhost"], &fetch("localhost"));
        machine.works(&["--allow-host=*", "--allow-host=127.0.0.0/8"], &fetch("localhost"));
    });
}

/// The address is one that is reserved for documentation, and only the test's proxy is told of it.
#[test]
fn the_proxy_chains_through_an_upstream_one() {
    let pipelined = r#"//- two.py
import base64, os, socket, urllib.parse
proxy = urllib.parse.urlsplit(os.environ['http_proxy'])
key = base64.b64encode(f'{proxy.username}:{proxy.password}'.encode()).decode()
link = socket.create_connection((proxy.hostname, proxy.port))
ask = lambda host: f'GET http://{host}/ HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: Basic {key}\r\n\r\n'
link.sendall((ask('192.0.2.1') + ask('other.test')).encode())
assert link.recv(12) == b'HTTP/1.1 200'
"#;
    on_both_backends(pipelined, |machine| {
        let upstream = Server::hello();
        let url = format!("http://me:p%40ss@127.0.0.1:{}", upstream.port);
        let script =
            format!("python3 two.py; {CURL} http://192.0.2.1/a; {CURL} -p http://192.0.2.1/b");
        let mut command = machine.script(&["--allow-host=192.0.2.1", "--accept=network"], &script);
        assert_eq!(
            stdout(&command.env("http_proxy", &url).env("HTTPS_PROXY", &url).run().exits(0)),
            "hello\nhello\n"
        );
        let requests = upstream.requests();
        let targets: Vec<_> =
            requests.iter().map(|request| request.split(' ').nth(1).unwrap()).collect();
        assert_eq!(targets, ["http://192.0.2.1/", "http://192.0.2.1/a", "192.0.2.1:80", "/b"]);
        assert!(requests[..3].iter().all(|request| request.contains("Basic bWU6cEBzcw==")));
        assert!(!requests.concat().contains("other.test"));
    });
}

#[test]
fn a_port_can_be_forwarded_in_and_published_out() {
    on_both_backends(DEV_SERVER, |machine| {
        let (database, other) = (Server::hello(), Server::hello());
        let flags = ["--forward", &database.port.to_string(), "--accept=network"];
        assert_eq!(
            machine.works(&flags, &format!("{CURL} http://127.0.0.1:{}/", database.port)),
            "hello\n"
        );
        machine.fails(&flags, &format!("{CURL} http://127.0.0.1:{}/", other.port));

        // Below the range from which other tests are given ports.
        let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
        let port = std::iter::repeat_with(|| fastrand::u16(10_000..30_000))
            .find(is_free)
            .unwrap()
            .to_string();
        let mut job = Job::start(&mut machine.script(
            &["--publish", &port, "--accept=network"],
            &format!("python3 serve.py {port}"),
        ));
        assert_eq!(job.line(), port);
        assert_eq!(machine.host_sh(&format!("{CURL} http://127.0.0.1:{port}/")), "served\n");
    });
}

#[test]
fn commands_share_a_held_loopback_but_not_their_hosts() {
    on_namespaces(DEV_SERVER, |machine| {
        let outside = Server::hello();
        let mut holder = Job::start(machine.host(binary("carina-run")).arg("--hold-network"));
        let join =
            format!("--join-network={}", holder.next("network_held")["handle"].as_str().unwrap());
        let allow = format!("--allow-host=127.0.0.1:{}", outside.port);
        let mut job = Job::start(
            &mut machine.script(&[&join, &allow], "echo ${http_proxy##*@}; python3 serve.py 0"),
        );
        let (proxy, port) = (job.line(), job.line());

        let fetch = format!("{CURL} http://localhost:{port}/");
        assert_eq!(machine.works(&[&join], &fetch), "served\n");
        machine.fails(&[], &fetch);

        let through = |proxy: &str| {
            format!("{CURL} --noproxy '' -x {proxy} http://127.0.0.1:{}/", outside.port)
        };
        for borrowed in [proxy.clone(), format!("${{http_proxy%@*}}@{proxy}")] {
            assert!(machine.fails(&[&join], &through(&borrowed)).text().contains("407"));
        }
        machine.fails(&[&join], &through("$http_proxy"));
        assert!(outside.requests().is_empty());
        machine.works(&[&join, &allow], &through("$http_proxy"));

        holder.child.stdin = None;
        assert!(holder.child.wait().unwrap().success());
        assert_eq!(machine.sh(&[&join], "true").exits(125).last()["code"], "network_gone");
    });
}

#[test]
fn one_granted_port_of_the_host_leaves_the_sandboxs_own_in_reach() {
    on_namespaces(DEV_SERVER, |machine| {
        let (listed, other) = (Server::hello(), Server::hello());
        let flags = ["--allow-host", &format!("localhost:{}", listed.port)];
        let fetch = format!(
            "{CURL} localhost:{}; {CURL} localhost:$port; {CURL} -p localhost:$port",
            listed.port
        );
        let script = format!("mkfifo port; python3 serve.py 0 > port & read port < port; {fetch}");
        assert_eq!(machine.works(&flags, &script), "hello\nserved\nserved\n");
        machine.fails(&flags, &format!("{CURL} localhost:{}", other.port));
        assert!(other.requests().is_empty());
    });
}
