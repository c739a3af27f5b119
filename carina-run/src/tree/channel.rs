//! The socket between the tool and its keeper. Its closing tells each that the other has died.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use carina_schemas::run::{Stop, Usage};
use carina_schemas::{Context, Error, Result};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, socketpair,
};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use crate::sys;

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// To the keeper: its user namespace has its ids.
    Mapped,
    /// To the keeper: the tool got this signal.
    Signal(i32),
    /// To the keeper.
    Stop(Stop),
    /// To the keeper: end the tree as a closed terminal would.
    HangUp,
    /// To the keeper: connect to this port of the private loopback.
    Dial(u16),
    /// Carries the connection, if there is one.
    Dialled,
    /// Carries the listeners on the private loopback.
    Started {
        notes: Vec<String>,
        ports: Vec<u16>,
    },
    /// To another command: carries a mount, a lock and a handle for each of these overlays.
    Lent(Vec<String>),
    Failed(Error),
    Ended(Ending),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ending {
    pub exit_code: i32,
    pub signal: Option<i32>,
    pub stopped: Option<Stop>,
    pub duration_ms: u64,
    pub usage: Usage,
}

impl Ending {
    /// For a keeper that died without a word.
    pub fn killed() -> Self {
        Self { exit_code: -1, signal: Some(Signal::SIGKILL as i32), ..Self::default() }
    }
}

pub struct Channel(OwnedFd);

/// Where other keepers reach this one.
pub struct Listener(OwnedFd);

impl Listener {
    /// Replaces what is at `path`.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let (socket, _) = (new_socket(SocketFlags::NONBLOCK)?, std::fs::remove_file(path));
        net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        Ok(net::listen(&socket, libc::SOMAXCONN).map(|()| Self(socket))?)
    }

    pub fn accept(&self) -> io::Result<Channel> {
        Ok(Channel(net::accept_with(&self.0, SocketFlags::CLOEXEC)?))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn new_socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    let flags = flags | SocketFlags::CLOEXEC;
    Ok(net::socket_with(net::AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
}

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)
            .map(|(a, b)| (Self(a), Self(b)))
            .context("socketpair")
    }

    /// A peer that is silent for longer than `patience` counts as gone.
    pub fn connect(path: &Path, patience: Duration) -> io::Result<Self> {
        let socket = new_socket(SocketFlags::empty())?;
        set_socket_timeout(&socket, Timeout::Recv, Some(patience))?;
        Ok(net::connect(&socket, &SocketAddrUnix::new(path)?).map(|()| Self(socket))?)
    }

    /// A peer that has gone is noticed by the next [`Self::receive`].
    pub fn send(&self, message: &Message, descriptors: &[BorrowedFd]) {
        let bytes = serde_json::to_vec(message).expect("messages are plain data");
        let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&numbers)];
        let (data, flags) = ([IoSlice::new(&bytes)], MsgFlags::MSG_NOSIGNAL);
        let _ = socket::sendmsg::<()>(self.0.as_raw_fd(), &data, &rights, flags, None);
    }

    /// None once the peer has gone.
    pub fn receive(&self) -> Option<(Message, Vec<OwnedFd>)> {
        let (message, descriptors) = loop {
            match sys::process::receive(self.as_fd()) {
                // A peer that left orders unread resets the socket, ahead of its last message.
                Err(Errno::EINTR | Errno::ECONNRESET) => {}
                other => break other.ok()?,
            }
        };
        match &message[..] {
            // All that a signal handler can safely write.
            [signal] => Some((Message::Signal((*signal).into()), descriptors)),
            json => Some((serde_json::from_slice(json).ok()?, descriptors)),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
