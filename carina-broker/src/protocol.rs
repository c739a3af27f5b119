//! What a client and the daemon say to each other over the daemon's socket.
//!
//! A frame is two little-endian `u32` lengths, a JSON header and a raw body, so that bulk bytes are
//! never escaped on the way. A connection opens with a [`Hello`] and then carries one request at a
//! time. Anything that the client sends during a call, its hanging up included, cancels the call.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use carina_policy::Access;
use carina_schemas::Error;
use carina_schemas::call::{CallResult, Pending};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::approvals::Settlement;

/// Raised whenever a message changes. [`Greeting`] and [`Reply::Restarting`] never do.
pub const VERSION: u32 = 1;
/// The most that one call's arguments may take.
pub const MAX_ARGUMENT_BYTES: usize = 64 << 20;
const MAX_FRAME_BYTES: usize = 512 << 20;
pub const SOCKET_NAME: &str = "daemon.sock";

/// The header of a connection's first frame, whose body is the [`Hello`].
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    pub build: Build,
}

/// Tells which of two executables is newer: by release, then by when it was built or installed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Build(Vec<u64>, Option<std::time::SystemTime>);

impl Build {
    pub fn current() -> Self {
        let release = env!("CARGO_PKG_VERSION").split('.').filter_map(|number| number.parse().ok());
        Self(
            release.collect(),
            Path::new("/proc/self/exe").metadata().and_then(|exe| exe.modified()).ok(),
        )
    }
}

/// Who is calling. The daemon takes nothing from the process that happened to start it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    pub session_id: String,
    pub profile: String,
    /// Whether the session ends when its last connection does.
    pub transient: bool,
    pub config_dir: PathBuf,
    pub environment: BTreeMap<String, String>,
    pub umask: u32,
}

impl Hello {
    pub fn home(&self) -> Option<&Path> {
        self.environment.get("HOME").map(Path::new)
    }

    /// With the caller's HOME for a leading `~`.
    pub fn expand(&self, path: &Path) -> PathBuf {
        let below_home = path.strip_prefix("~").ok().zip(self.home());
        below_home.map_or_else(|| path.into(), |(rest, home)| home.join(rest))
    }
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The body is the arguments, as JSON.
    Call(CallRequest),
    Cancel,
    /// What each tool offers. A guest asks, since it cannot read the settings.
    Tools,
    /// Starts the session without making a call.
    Join,
    Pending,
    Settle {
        decision_id: String,
        settlement: Settlement,
        via: String,
    },
    Rules,
    Revoke {
        rule_id: String,
    },
    Seal {
        session_id: String,
    },
    EndSession {
        session_id: String,
    },
    Status,
    Stop,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CallRequest {
    pub tool: String,
    /// Which forms of the output to produce: the JSON one, and the text for a model.
    pub json: bool,
    pub text: bool,
    /// Send a command's output as it comes, instead of keeping it for the result.
    pub live: bool,
    /// Give the command one stream for both, which keeps their order.
    pub merge_stderr: bool,
    pub progress: bool,
    /// How long to wait for the operator.
    pub wait_ms: u64,
    /// What the operator grants to this one call.
    pub access: Vec<Access>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Nothing was done: this daemon is making way, and the request is for the next one.
    Restarting,
    Failed(Error),
    Done(Value),
    Update(Update),
    /// The body is the text for a model.
    Finished(Box<Finished>),
}

/// News of a call that is still under way.
#[derive(Serialize, Deserialize)]
pub enum Update {
    Held(Box<Pending>),
    Progress(String),
    /// For these two, the body is the output.
    Stdout,
    Stderr,
}

#[derive(Serialize, Deserialize)]
pub struct Finished {
    pub result: CallResult,
    /// What to ask the operator, if the call was held.
    pub pending: Option<Pending>,
    pub images: Vec<Image>,
    #[serde(skip)]
    pub text: String,
}

#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Image {
    pub mime_type: String,
    /// In base64.
    pub data: String,
}

pub struct Frame<T> {
    pub header: T,
    pub body: Vec<u8>,
    /// With a call: the stdin for its command.
    pub descriptor: Option<OwnedFd>,
}

/// A socket's address holds 108 bytes, and the state folder's path may be longer.
pub fn socket_address(state_dir: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET_NAME}", state_dir.as_raw_fd()).into()
}

pub fn send(
    mut socket: &UnixStream,
    header: &impl Serialize,
    body: &[u8],
    descriptor: Option<BorrowedFd>,
) -> io::Result<()> {
    let mut front = vec![0; 8];
    serde_json::to_writer(&mut front, header)?;
    let lengths = [front.len() - 8, body.len()];
    check_size(lengths, MAX_FRAME_BYTES)?;
    front[..8].copy_from_slice(lengths.map(|length| (length as u32).to_le_bytes()).as_flattened());

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    let parts = [IoSlice::new(&front), IoSlice::new(body)];
    let sent = rustix::io::retry_on_intr(|| {
        net::sendmsg(socket, &parts, &mut control, net::SendFlags::NOSIGNAL)
    })?;
    socket.write_all(front.get(sent..).unwrap_or_default())?;
    socket.write_all(&body[sent.saturating_sub(front.len())..])
}

/// Reads no further than the frame's end, so that a readable socket always means another frame.
pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<Frame<T>> {
    receive_within(socket, MAX_FRAME_BYTES)
}

pub fn receive_within<T: DeserializeOwned>(
    mut socket: &UnixStream,
    limit: usize,
) -> io::Result<Frame<T>> {
    let mut prefix = [[0; 4]; 2];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut into = [IoSliceMut::new(prefix.as_flattened_mut())];
    let received = rustix::io::retry_on_intr(|| {
        net::recvmsg(socket, &mut into, &mut control, net::RecvFlags::CMSG_CLOEXEC)
    })?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    socket.read_exact(&mut prefix.as_flattened_mut()[received.bytes..])?;
    let lengths = prefix.map(|bytes| u32::from_le_bytes(bytes) as usize);
    check_size(lengths, limit)?;

    let [mut header, mut body] = lengths.map(|length| vec![0; length]);
    socket.read_exact(&mut header)?;
    socket.read_exact(&mut body)?;
    Ok(Frame {
        header: serde_json::from_slice(&header).map_err(io::Error::other)?,
        body,
        descriptor,
    })
}

fn check_size([header, body]: [usize; 2], limit: usize) -> io::Result<()> {
    if header + body > limit {
        Err(io::Error::other(format!("a message is over {} MiB", limit >> 20)))
    } else {
        Ok(())
    }
}
