//! The one process for each workspace that owns its logs, approvals and jobs.

mod connection;
pub mod detach;
mod heap;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use carina_schemas::{Context, Error, Result};
use parking_lot::Mutex;

use crate::broker::Broker;
use crate::cancel::{Cancel, Trigger};
use crate::protocol::{self, Build};
use crate::workspace::Workspace;

pub const LOG_NAME: &str = "daemon.log";
const LOCK_NAME: &str = "daemon.lock";
/// New events go unsigned for at most this long.
const TIDY_INTERVAL: Duration = Duration::from_millis(250);
/// Longer than a cancelled command is given to end.
const LAST_REPLY_PATIENCE: Duration = Duration::from_secs(4);

struct Daemon {
    broker: Arc<Broker>,
    build: Build,
    started: Instant,
    stop: Trigger,
    /// Set before `stop` is pulled. No request is taken up once it is.
    stopping: AtomicBool,
    /// A newer build has called: stop as soon as no work would be lost.
    superseded: AtomicBool,
    connections: Mutex<HashMap<u64, Connected>>,
    last_request: Mutex<Instant>,
}

struct Connected {
    socket: Arc<UnixStream>,
    session_id: Option<String>,
}

/// Returns at once if the workspace has a daemon. Until this one listens, errors go to stdout.
pub fn run(workspace: Workspace) -> Result<()> {
    detach::from_client()?;
    let heap = heap::Heap::bounded();
    let state = workspace.state.clone();
    let lock = File::options()
        .append(true)
        .create(true)
        .open(state.join(LOCK_NAME))
        .context(state.display())?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    // On a full disk this fails, and the daemon must still serve the logs that it has.
    let _ = lock.set_len(0).and_then(|()| write!(&lock, "{}", std::process::id()));
    crate::tools::command::clear_scratch(&workspace);
    let broker = Broker::open(workspace)?;
    let state_dir = File::open(&state).context(state.display())?;
    let address = protocol::socket_address(&state_dir);
    // A daemon that was killed leaves its socket behind.
    let _ = fs::remove_file(&address);
    let listener = UnixListener::bind(&address).context(state.display())?;
    let daemon = Daemon {
        broker,
        build: Build::current(),
        started: Instant::now(),
        stop: Trigger::new()?,
        stopping: AtomicBool::new(false),
        superseded: AtomicBool::new(false),
        connections: Mutex::default(),
        last_request: Mutex::new(Instant::now()),
    };
    detach::from_pipes(&state.join(LOG_NAME))?;

    thread::scope(|threads| {
        threads.spawn(|| daemon.keep_house(&lock, heap));
        daemon.accept(threads, &listener);
        let _ = fs::remove_file(&address);
        drop(listener);
        daemon.broker.open_sessions().iter().for_each(|session| session.ended.pull());
        daemon.hang_up(Shutdown::Read);
        // A client that has stopped reading would keep its call's thread writing for ever.
        let asked = Instant::now();
        while !daemon.connections.lock().is_empty() && asked.elapsed() < LAST_REPLY_PATIENCE {
            thread::sleep(Duration::from_millis(2));
        }
        daemon.hang_up(Shutdown::Both);
    });
    daemon.broker.close();
    Ok(())
}

/// Returns once the daemon `pid` has let go of the workspace. Its lock file holds its id.
pub fn await_exit(workspace: &Workspace, pid: u32) -> Result<()> {
    let (path, asked) = (workspace.state.join(LOCK_NAME), Instant::now());
    let lock = File::open(&path).context(path.display())?;
    // Another client may start a successor at once.
    let is_holder = || fs::read_to_string(&path).is_ok_and(|holder| holder == pid.to_string());
    while lock.try_lock_shared().is_err() && is_holder() {
        if asked.elapsed() > Duration::from_secs(30) {
            return Err(Error::new("daemon_stuck", format!("daemon {pid} has not stopped"))
                .with_hint("it is safe to kill"));
        }
        thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

impl Daemon {
    fn accept<'scope>(
        &'scope self,
        threads: &'scope thread::Scope<'scope, '_>,
        listener: &UnixListener,
    ) {
        let stop = Cancel::default().or(&self.stop);
        for number in 0.. {
            if stop.wait(Some(listener.as_fd()), None).is_err() {
                return;
            }
            let served = listener.accept().and_then(|(socket, _)| {
                let socket = Arc::new(socket);
                self.connections
                    .lock()
                    .insert(number, Connected { socket: socket.clone(), session_id: None });
                thread::Builder::new()
                    .spawn_scoped(threads, move || connection::serve(self, number, &socket))
            });
            if let Err(cause) = served {
                // Out of descriptors or threads: the clients that are connected go on, and make room.
                self.connections.lock().remove(&number);
                eprintln!("cannot take a connection: {cause}");
                thread::sleep(TIDY_INTERVAL);
            }
        }
    }

    fn keep_house(&self, lock: &File, mut heap: heap::Heap) {
        self.broker.recover_logs();
        let stop = Cancel::default().or(&self.stop);
        while stop.sleep(TIDY_INTERVAL).is_ok() {
            self.broker.tidy();
            crate::launch::reap();
            heap.trim_if_quiet(self.broker.work_ended());
            let working = self.broker.work() > 0;
            if working || !self.connections.lock().is_empty() {
                *self.last_request.lock() = Instant::now();
            }
            let patience =
                Duration::from_secs(self.broker.idle_seconds.load(Ordering::Relaxed).into());
            let idle = self.last_request.lock().elapsed() > patience;
            let state_deleted = lock.metadata().is_ok_and(|file| file.nlink() == 0);
            if idle
                || state_deleted
                || self.root_is_gone()
                || (!working && self.superseded.load(Ordering::SeqCst))
            {
                self.begin_stop();
            }
        }
    }

    /// Whether the workspace was deleted, or its path now names another folder.
    fn root_is_gone(&self) -> bool {
        let root = &self.broker.workspace.root;
        let held = nix::sys::stat::fstat(root).map(|stat| (stat.st_dev, stat.st_ino)).ok();
        root.path().metadata().map(|named| (named.dev(), named.ino())).ok() != held
    }

    fn hang_up(&self, how: Shutdown) {
        for connected in self.connections.lock().values() {
            let _ = connected.socket.shutdown(how);
        }
    }

    fn begin_stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.stop.pull();
    }
}
