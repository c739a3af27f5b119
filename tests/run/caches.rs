//! Package caches: the host's downloads below, and the workspace's own changes above them.

use carina_tests::machine::{Job, Machine, on_namespaces, stdout};
use carina_tests::{Run, binary};

/// A shell in the sandbox, which runs the lines that it is sent.
fn shell(machine: &Machine) -> Job {
    let mut shell = Job::start(&mut machine.script(&["--stdin"], "echo ready; exec sh"));
    assert_eq!(shell.line(), "ready");
    shell
}

fn ask(shell: &mut Job, line: &str) -> String {
    shell.send(line);
    shell.line()
}

#[test]
fn caches_show_nothing_else_of_home_wherever_they_lie() {
    on_namespaces("", |machine| {
        machine.host_sh(
            "cd; mkdir -p .npm .cache/pip .cache/other ../disk; ln -s ../disk .m2
            for cache in .npm .cache/pip .cache/other .m2 .; do echo host > $cache/old; done",
        );
        let caches = "for cache in .npm .cache/pip .m2; do";
        machine.works(&[], &format!("{caches} echo own > ~/$cache/new; done"));
        let both = machine.works(&[], &format!("{caches} cat ~/$cache/old ~/$cache/new; done"));
        assert_eq!(both, "host\nown\n".repeat(3));
        for hidden in ["old", ".npm/../old", ".cache/pip/../other/old"] {
            machine.fails(&[], &format!("cat ~/{hidden}"));
        }
        assert_eq!(machine.host_sh("find -L ~ -path '*/carina' -prune -o -name new -print"), "");

        // The first layout kept each cache's changes under a name of its own.
        let state = carina_workspace::state::workspace_dir_in(&machine.state, &machine.root);
        let overlays = state.join("sandbox/overlays");
        machine.host_sh(&format!("cd {}; mv home/.cache/pip cache-pip", overlays.display()));
        assert_eq!(machine.works(&[], "cat ~/.cache/pip/new"), "own\n");
    });
}

#[test]
fn commands_that_run_together_share_files_and_locks() {
    on_namespaces("", |machine| {
        machine.host_sh("cd; mkdir -p .npm/old; touch .npm/lock");
        let is_locked = || machine.sh(&[], "flock -n ~/.npm/lock true").code != 0;
        let mut first = shell(machine);
        assert_eq!(ask(&mut first, "cd ~/.npm; ls new later 2> /dev/null | wc -l"), "0");
        machine.host_sh("echo host > ~/.npm/later");
        assert_eq!(machine.works(&[], "cd ~/.npm; echo own > new; cat later"), "host\n");
        assert_eq!(ask(&mut first, "cat new"), "own");

        // A borrower lends in turn, once the command that mounted the cache has gone.
        let mut second = shell(machine);
        assert_eq!(ask(&mut second, "ls /proc/self/fd | xargs"), "0 1 2 3");
        first.send("exit");
        first.next("result");
        assert!(!is_locked());
        assert_eq!(ask(&mut second, "ls ~/.npm/last ~/.npm/.env 2> /dev/null | wc -l"), "0");
        machine.host_sh("echo host | tee ~/.npm/last ~/.npm/.env");
        assert_eq!(machine.works(&[], "cat ~/.npm/last; cat ~/.npm/.env || :"), "host\n");
        assert_eq!(ask(&mut second, "exec 9< ~/.npm/lock; flock 9; echo $?"), "0");
        assert!(is_locked());

        // One more overlay leaves the work folder of the first alone.
        machine.host_sh("mkdir ~/.m2");
        machine.works(&[], "touch ~/.m2/new");
        assert_eq!(ask(&mut second, "touch ~/.npm/old/copied-up; echo $?"), "0");
    });
}

#[test]
fn commands_that_start_together_lose_no_write() {
    on_namespaces("", |machine| {
        machine.host_sh("cd; mkdir .npm; echo 0 > .npm/count; touch .npm/lock");
        let step = "echo $(($(cat count) + 1)) > next; mv next count";
        let script = format!("cd ~/.npm; for i in 1 2 3 4 5; do flock lock sh -c '{step}'; done");
        std::thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| machine.works(&[], &script));
            }
        });
        assert_eq!(machine.works(&[], "cat ~/.npm/count"), "40\n");
    });
}

#[test]
fn the_newer_of_the_hosts_file_and_the_workspaces_shows() {
    on_namespaces("", |machine| {
        machine.host_sh("cd; mkdir -p .npm/index .npm/files; echo host > .npm/index/b");
        let own = "cd ~/.npm; echo own | tee index/a index/b; rm -r files; mkdir files ~/.cache/uv";
        machine.works(&[], &format!("{own}; echo own > ~/.cache/uv/kept"));
        machine.host_sh(
            "sleep 0.03; cd; echo host | tee .npm/index/a .npm/files/c; mkdir -p .cache/uv",
        );
        let seen =
            machine.works(&[], "cd; cat .npm/index/a .npm/index/b .npm/files/c .cache/uv/kept");
        assert_eq!(seen, "host\nown\nhost\nown\n");

        machine.host_sh("cd; mkdir -p .m2/package; touch .m2/package/old; sleep 0.03");
        machine.works(&[], "cd ~/.m2; rm -r package; mkdir package; echo own > settings.xml");
        machine.host_sh("sleep 0.03; echo host > ~/.m2/settings.xml");
        assert_eq!(machine.works(&[], "cd ~/.m2; ls package; cat settings.xml"), "own\n");
    });
}

#[test]
fn hidden_paths_and_credentials_stay_hidden_in_a_cache() {
    on_namespaces("", |machine| {
        let files = ".m2/settings.xml .m2/settings.xml.bak .m2/.env .m2/notes .m2/repository/a .npm/_logs/a";
        machine
            .host_sh(&format!("cd; mkdir -p .m2/repository .npm/_logs; echo host | tee {files}"));
        let shown =
            |flags: &[&str]| stdout(&machine.sh(flags, &format!("cd; grep -sl host {files}")));
        let path = |name: &str| format!("{}/.m2/{name}", machine.home.display());
        machine.works(&[], "mkdir ~/.npm/_logs; touch ~/.npm/_logs/own");
        machine.host_sh("touch ~/.npm/changed");
        assert_eq!(shown(&[]), ".m2/notes\n.m2/repository/a\n");
        assert_eq!(shown(&["--hide", &path("notes"), "--hide", &path("repository")]), "");
        assert!(shown(&["--allow-read", &path("settings.xml")]).starts_with(".m2/settings.xml\n"));
        machine.works(&[], "test ! -e ~/.m2/settings.xml -a -e ~/.npm/_logs/own");
    });
}

#[test]
fn downloads_can_lie_behind_a_link_or_on_a_volume() {
    on_namespaces("", |machine| {
        machine.host_sh("cd; mkdir -p .m2 .npm/_cacache ../disk ../volume; ln -s $PWD/../disk .m2/repository; echo host | tee ../disk/old ../volume/old");
        let script = "for part in ~/.m2/repository ~/.npm/_cacache; do echo own >> $part/old; cat $part/old; done";
        let mut command = machine.host("unshare");
        let mount = r#"mount --bind ~/../volume ~/.npm/_cacache; exec "$@""#;
        command.args(["--map-root-user", "--mount", "sh", "-ec", mount, "sh"]);
        command.arg(binary("carina-run")).args(["--sandbox", "--", "sh", "-ec", script]);
        assert_eq!(stdout(&command.run().exits(0)), "host\nown\n".repeat(2));
        assert_eq!(machine.host_sh("cd; cat ../disk/old ../volume/old"), "host\n".repeat(2));
    });
}

#[test]
fn a_cache_that_a_variable_moves_has_changes_of_its_own() {
    on_namespaces("", |machine| {
        machine.host_sh("cd; mkdir .npm ../other; touch .npm/host ../other/host");
        machine.works(&[], "rm ~/.npm/host; touch ~/.npm/own");
        let mut moved = machine.script(&[], "ls $npm_config_cache");
        assert_eq!(stdout(&moved.env("npm_config_cache", machine.path("other")).run()), "host\n");
    });
}

#[test]
fn linked_settings_show_without_their_token() {
    on_namespaces("", |machine| {
        let settings = "[net]\nretry = 7\n[registry]\ntoken = 'sesame'\n";
        machine.write(machine.home.join(".cargo/work.toml"), settings);
        machine.host_sh("ln -s work.toml ~/.cargo/config.toml");
        let seen = machine.works(&[], "cat ~/.cargo/*.toml || :");
        assert!(seen.contains("retry") && !seen.contains("sesame"), "{seen}");
        machine.host_sh("mv ~/.cargo/work.toml ~/.cargo/config.toml");
        let hide = format!("--hide={}/.cargo/config.toml", machine.home.display());
        machine.fails(&[&hide], "grep -rs retry ~/.cargo /run");
    });
}
