//! The processes below this one. As a subreaper or an init it adopts every orphan among them, so
//! no way of detaching hides a process from here.

use std::collections::HashMap;
use std::fs;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};
use rustix::process::{WaitOptions, WaitStatus, wait};

pub struct Process {
    pub pid: Pid,
    pub resident_bytes: u64,
}

impl Process {
    /// Counts a shared page in part, so that a sum is right. Much slower than `resident_bytes`.
    pub fn proportional_bytes(&self) -> u64 {
        let read = || {
            let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.pid)).ok()?;
            let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:"))?;
            line.split_whitespace().next()?.parse::<u64>().ok()
        };
        read().map_or(self.resident_bytes, |kib| kib << 10)
    }
}

/// Parents come before their children.
pub fn list() -> Vec<Process> {
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = entry.file_name().to_str().and_then(|name| name.parse().ok());
        if let Some((parent, process)) = pid.and_then(read) {
            children.entry(parent).or_default().push(process);
        }
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

fn read(pid: i32) -> Option<(Pid, Process)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before the last parenthesis is the process's to choose.
    let after_name = &stat[memchr::memrchr(b')', &stat)? + 1..];
    let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
    let parent = Pid::from_raw(fields.nth(1)?.parse().ok()?);
    let pages: u64 = fields.nth(19)?.parse().ok()?;
    let resident_bytes = pages * rustix::param::page_size() as u64;
    Some((parent, Process { pid: Pid::from_raw(pid), resident_bytes }))
}

/// Returns whether any process could be sent `signal`.
pub fn signal(signal: Signal) -> bool {
    list().iter().filter(|process| kill(process.pid, signal).is_ok()).count() > 0
}

/// Collects the children that have exited. Returns whether any other is left.
pub fn reap(mut exited: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => exited(Pid::from_raw(pid.as_raw_pid()), status),
            Ok(None) => return true,
            Err(errno) if errno.raw_os_error() == Errno::EINTR as i32 => {}
            Err(_) => return false,
        }
    }
}

/// Kills until nothing is left, or nothing that this user may signal. One pass would miss a process
/// that is forked during it.
pub fn kill_all(mut exited: impl FnMut(Pid, WaitStatus)) {
    while reap(&mut exited) && signal(Signal::SIGKILL) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}
