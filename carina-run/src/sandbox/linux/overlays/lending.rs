//! Commands that run at the same time share their overlays. Two mounts of the same folders would
//! see neither each other's files nor each other's locks, on which package managers rely.
//!
//! So the keeper of a running command lends copies of its mounts to one that is starting, through a
//! socket in its slot: a numbered folder that it locks, and that also holds its work folders.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::mount::{FsPickFlags, OpenTreeFlags, fsconfig_reconfigure, fspick, open_tree};

use super::by_descriptor;
use crate::tree::channel::{Channel, Listener, Message};

const SOCKET: &str = "lender";
/// For a keeper that has been stopped.
const PATIENCE: Duration = Duration::from_secs(5);

struct Loan {
    key: String,
    mount: OwnedFd,
    /// The lock on the slot of its work folder, which another mount would empty.
    slot: OwnedFd,
}

/// With a handle for reconfiguring the overlay.
type Received = (Loan, OwnedFd);

pub struct Lender {
    pub slot: File,
    /// Commands set up one at a time, or two could each find nobody to borrow from.
    turn: Option<File>,
    listener: Listener,
    /// The slots of the running commands that have not been asked yet.
    unasked: Vec<File>,
    received: Vec<Loan>,
    offered: Vec<Loan>,
}

impl Lender {
    pub fn take_turn(folder: &Path) -> io::Result<Self> {
        let turn = File::open(folder)?;
        turn.lock()?;
        let (mut free, mut unasked) = (None, Vec::new());
        let mut number = 0;
        let slot = loop {
            let path = slot_path(folder, number);
            let slot = match File::open(&path) {
                Ok(slot) => slot,
                Err(_) => match free {
                    Some(slot) => break slot,
                    None => fs::create_dir(&path).and(File::open(&path))?,
                },
            };
            match slot.try_lock() {
                Ok(()) => free = free.or(Some(slot)),
                Err(TryLockError::WouldBlock) => unasked.insert(0, slot),
                Err(TryLockError::Error(cause)) => return Err(cause),
            }
            number += 1;
        };
        let listener = Listener::bind(&by_descriptor(&slot).join(SOCKET))?;
        let (received, offered) = (Vec::new(), Vec::new());
        Ok(Self { slot, turn: Some(turn), listener, unasked, received, offered })
    }

    /// The overlay `key`, if a running command has it.
    pub fn borrow(&mut self, key: &str) -> io::Result<Option<OwnedFd>> {
        loop {
            if let Some(loan) = self.received.extract_if(.., |loan| loan.key == key).next() {
                return self.offered.push_mut(loan).mount.try_clone().map(Some);
            }
            let Some(slot) = self.unasked.pop() else { return Ok(None) };
            self.received.extend(ask(&slot).into_iter().flatten().map(|(loan, _)| loan));
        }
    }

    pub fn offer(&mut self, key: String, mount: &OwnedFd) -> io::Result<()> {
        let slot = self.slot.try_clone()?.into();
        self.offered.push(Loan { key, mount: mount.try_clone()?, slot });
        Ok(())
    }

    pub fn end_turn(&mut self) {
        (self.turn, self.unasked, self.received) = Default::default();
    }

    /// Serves one command, once [`Self::as_fd`] is readable.
    pub fn lend(&self) {
        let Ok(borrower) = self.listener.accept() else { return };
        let flags = OpenTreeFlags::AT_EMPTY_PATH
            | OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let pick = FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC;
        let prepare = |loan: &Loan| {
            // Without what this command has mounted in it.
            let copy = open_tree(&loan.mount, "", flags).ok()?;
            let descriptors =
                [copy, loan.slot.try_clone().ok()?, fspick(&loan.mount, "", pick).ok()?];
            Some((loan.key.clone(), descriptors))
        };
        let (keys, descriptors): (_, Vec<_>) = self.offered.iter().filter_map(prepare).unzip();
        let descriptors = descriptors.iter().flatten().map(AsFd::as_fd);
        borrower.send(&Message::Lent(keys), &Vec::from_iter(descriptors));
    }
}

impl AsFd for Lender {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// An overlay that is in use remembers what it has looked up, whatever the host has downloaded since.
/// Any reconfiguring makes it forget. That takes rights in the user namespace which mounted it, and
/// the tool has those until it enters one of its own.
pub fn refresh(folder: &Path) {
    let mut slots = (0..).map_while(|number| File::open(slot_path(folder, number)).ok());
    for (_, handle) in slots.find_map(|slot| ask(&slot)).unwrap_or_default() {
        let _ = fsconfig_reconfigure(handle);
    }
}

fn slot_path(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("work-{number}"))
}

/// `None` if the slot's command has ended.
fn ask(slot: &File) -> Option<Vec<Received>> {
    let lender = Channel::connect(&by_descriptor(slot).join(SOCKET), PATIENCE).ok()?;
    let (Message::Lent(keys), descriptors) = lender.receive()? else { return None };
    let mut rest = descriptors.into_iter();
    let loan = |key| Some((Loan { key, mount: rest.next()?, slot: rest.next()? }, rest.next()?));
    keys.into_iter().map(loan).collect()
}
