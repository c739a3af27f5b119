//! Ordinary development works in the sandbox with no settings.

use std::fs;

use carina_schemas::text::to_base64;
use carina_tests::Run;
use carina_tests::machine::{Machine, everywhere, on_both_backends, on_namespaces};
use serde_json::json;
use sha2::{Digest, Sha256, Sha512};

use crate::server::Server;

/// Packs the workspace's folder `name`, and takes it away.
fn pack(machine: &Machine, name: &str) -> Vec<u8> {
    machine.host_sh(&format!("tar czf ../package.tgz {name}; rm -r {name}"));
    fs::read(machine.path("package.tgz")).unwrap()
}

/// Runs `script`, and checks that the host's `cache` is as it was, whatever the script did to it.
fn leaves_cache_alone(machine: &Machine, cache: &str, script: &str) -> String {
    let fingerprint =
        || machine.host_sh(&format!("cd; find {cache} -type f -exec cksum {{}} + | sort"));
    let before = fingerprint();
    let printed = machine.works(&[], script);
    machine.works(&[], &format!("echo kept > ~/{cache}/note"));
    assert_eq!(machine.works(&[], &format!("cat ~/{cache}/note")), "kept\n");
    machine.sh(&[], &format!("for file in $(find -L ~/{cache} -type f); do echo x >> $file || :; done; rm -rf ~/{cache}/*"));
    assert_eq!(fingerprint(), before);
    assert!(!before.is_empty());

    machine.host_sh("mkdir ../second");
    machine.fails(&["--cwd", &machine.path("second")], &format!("cat ~/{cache}/note"));
    printed
}

#[test]
fn cargo_tests_with_a_cached_dependency() {
    let tree = r#"//- Cargo.toml
[package]
name = "app"
edition = "2021"
[lib]
doctest = false
[dependencies]
answer = { version = "1", registry = "local" }
//- src/lib.rs
#[test]
fn answers() { assert_eq!(answer::ANSWER, 42) }
//- answer-1.0.0/Cargo.toml
[package]
name = "answer"
version = "1.0.0"
//- answer-1.0.0/src/lib.rs
pub const ANSWER: u8 = 42;
"#;
    on_both_backends(tree, |machine| {
        let package = pack(machine, "answer-1.0.0");
        let checksum = hex::encode(Sha256::digest(&package));
        let registry = Server::start(move |path, port| {
            match path {
            "/config.json" => json!({"dl": format!("http://127.0.0.1:{port}/files")}).to_string().into(),
            "/an/sw/answer" => json!({"name": "answer", "vers": "1.0.0", "deps": [], "cksum": checksum, "features": {}}).to_string().into(),
            _ => package.clone(),
        }
        });
        let settings =
            format!("[registries.local]\nindex = 'sparse+http://127.0.0.1:{}/'\n", registry.port);
        machine.write(machine.home.join(".cargo/config.toml"), settings);
        machine.host_sh("cargo fetch");
        assert!(
            leaves_cache_alone(machine, ".cargo", "cargo test").contains("test answers ... ok")
        );
    });
}

#[test]
fn npm_tests_with_a_cached_dependency() {
    let tree = r#"//- package.json
{"name": "app", "scripts": {"test": "node -p \"'answer ' + require('answer')\""}, "dependencies": {"answer": "1"}}
//- package/package.json
{"name": "answer", "version": "1.0.0"}
//- package/index.js
module.exports = 42
"#;
    on_both_backends(tree, |machine| {
        let package = pack(machine, "package");
        let integrity = format!("sha512-{}", to_base64(&Sha512::digest(&package)));
        let registry = Server::start(move |path, port| {
            let dist = json!({"tarball": format!("http://127.0.0.1:{port}/answer.tgz"), "integrity": integrity});
            let versions = json!({"1.0.0": {"name": "answer", "version": "1.0.0", "dist": dist}});
            if path == "/answer" {
                json!({"name": "answer", "versions": versions}).to_string().into()
            } else {
                package.clone()
            }
        });
        let settings = format!(
            "registry=http://127.0.0.1:{}/\naudit=false\nupdate-notifier=false\n",
            registry.port
        );
        machine.write(machine.home.join(".npmrc"), settings);
        machine.host_sh("npm install; rm -r node_modules");
        assert!(
            leaves_cache_alone(machine, ".npm", "npm ci --offline; npm test").contains("answer 42")
        );
    });
}

#[test]
fn pytest_runs_with_a_cached_dependency() {
    // The package builds only outside the sandbox, so inside its wheel must come from pip's cache.
    let tree = r#"//- test_app.py
import answer
def test_answer(tmp_path):
    (tmp_path / 'scratch').write_text('x')
    assert answer.ANSWER == 42
//- answer-1.0/pyproject.toml
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
//- answer-1.0/backend.py
import os, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = os.environ['WHEEL']
    with zipfile.ZipFile(f'{folder}/{name}', 'w') as wheel:
        wheel.writestr('answer.py', 'ANSWER = 42')
        wheel.writestr('answer-1.0.dist-info/METADATA', 'Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n')
        wheel.writestr('answer-1.0.dist-info/WHEEL', 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n')
        wheel.writestr('answer-1.0.dist-info/RECORD', '')
    return name
"#;
    on_both_backends(tree, |machine| {
        machine.write("answer-1.0.tar.gz", pack(machine, "answer-1.0"));
        let install = "python -m pip install -q --no-index --no-build-isolation --disable-pip-version-check --target deps answer@file://$PWD/answer-1.0.tar.gz";
        machine.host_sh(&format!("WHEEL=answer-1.0-py3-none-any.whl {install}; rm -r deps"));
        let script = format!("{install}; PYTHONPATH=deps python -m pytest -q");
        assert!(leaves_cache_alone(machine, ".cache/pip", &script).contains("1 passed"));
    });
}

#[test]
fn git_works_in_a_linked_worktree() {
    everywhere("//- file\none\n", |machine| {
        machine.host_sh("git init -q --bare ../remote; git remote add origin $PWD/../remote; git worktree add -q ../linked -b topic; git commit -q --allow-empty -m Later");
        let (linked, remote) = (machine.path("linked"), machine.path("remote"));
        assert_eq!(
            machine.works(&["--cwd", &linked], "echo two >> file; git status -s"),
            " M file\n"
        );
        machine.fails(&["--cwd", &linked], "git commit -qam Two");
        machine.fails(&["--cwd", &linked, "--git-write"], "cat ../work/file");
        let script = "git stash -q; git rebase -q main; git stash pop -q; git commit -qam Two; git push -qu origin topic";
        machine.works(&["--cwd", &linked, "--git-write", "--allow-write", &remote], script);
        assert_eq!(
            machine.host_sh("git log --format='%s %ae' -2 topic@{upstream}"),
            "Two test@example.com\nLater test@example.com\n"
        );
        assert_eq!(machine.host_sh("git -C ../linked status -s --ignored"), "");
    });
}

#[test]
fn python_has_processes_shared_memory_and_socket_pairs() {
    let tree = "//- parallel.py
import asyncio, multiprocessing, socket
with multiprocessing.get_context('fork').Pool(2) as pool:
    print(pool.map(abs, [-1, -2]))
asyncio.run(asyncio.sleep(0))
a, b = socket.socketpair()
a.send(b'pair')
print(b.recv(4).decode(), file=open('/dev/stdout', 'w'))
";
    everywhere(tree, |machine| {
        assert_eq!(machine.works(&[], "python3 -u parallel.py"), "[1, 2]\npair\n")
    });
}

#[test]
fn tests_can_listen_on_loopback_and_on_sockets_and_open_terminals() {
    let tree = "//- listen.py
import os, socket
for family, address in (socket.AF_INET, ('localhost', 0)), (socket.AF_UNIX, 'own.sock'):
    server = socket.socket(family)
    server.bind(address)
    server.listen()
    socket.socket(family).connect(server.getsockname())
print(os.isatty(os.openpty()[1]))
";
    on_namespaces(tree, |machine| assert_eq!(machine.works(&[], "python3 listen.py"), "True\n"));
}

#[test]
fn a_user_without_an_entry_or_a_home_is_told_so() {
    on_namespaces("", |machine| {
        let mut command = machine.host("unshare");
        command.env_remove("HOME").env_remove("XDG_CONFIG_HOME").arg("--map-user=54321");
        command.arg(carina_tests::binary("carina-run")).args(["--sandbox", "--", "true"]);
        assert!(command.run().exits(125).text().contains("no home directory"));
    });
}
