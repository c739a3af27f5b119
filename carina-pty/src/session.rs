//! The loop between the program's terminal and whoever uses it.

use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use carina_run::{Tree, report, whole_characters};
use carina_schemas::Result;
use carina_schemas::cli::Format;
use carina_schemas::pty::{Chunk, Record, Stream};
use carina_schemas::text::to_wire;
use nix::errno::Errno;
use nix::poll::PollFlags;

use crate::control::Control;
use crate::device::{Device, Size};
use crate::emulator::Emulator;
use crate::host::HostTerminal;
use crate::recording::Recording;

const READ_SIZE: usize = 64 << 10;
/// How much may wait for a program that does not read its input.
pub const MAX_BACKLOG: usize = 4 << 20;

/// The program, and everything that follows its output.
pub struct Terminal<'a> {
    pub tree: Tree<'a>,
    pub device: Device,
    pub emulator: Option<Emulator>,
    /// When something was last printed or typed.
    pub last_activity: Instant,
    recording: Option<Recording>,
    format: Format,
    /// The start of a character whose rest has not arrived.
    unfinished: Vec<u8>,
}

impl<'a> Terminal<'a> {
    pub fn new(
        tree: Tree<'a>,
        device: Device,
        emulator: Option<Emulator>,
        recording: Option<Recording>,
        format: Format,
    ) -> Self {
        Self {
            tree,
            device,
            emulator,
            last_activity: Instant::now(),
            recording,
            format,
            unfinished: Vec::new(),
        }
    }

    pub fn resize(&mut self, size: Size) -> Result<()> {
        self.device.resize(size)?;
        self.last_activity = Instant::now();
        self.emulator.iter_mut().for_each(|emulator| emulator.resize(size));
        self.recording.iter_mut().try_for_each(|recording| recording.resize(size))
    }

    fn show(&mut self, output: &[u8]) -> Result<()> {
        let output = self.tree.admit(output);
        self.last_activity = Instant::now();
        let answers = self.emulator.as_mut().map(|emulator| emulator.show(output));
        if self.device.backlog() < MAX_BACKLOG {
            self.device.type_in(&answers.unwrap_or_default());
        }
        if self.format == Format::Text {
            report::write(output)?;
        }
        self.unfinished.extend(output);
        self.emit(whole_characters(&self.unfinished))
    }

    fn emit(&mut self, length: usize) -> Result<()> {
        let bytes: Vec<_> = self.unfinished.drain(..length).collect();
        if bytes.is_empty() {
            return Ok(());
        }
        if self.format == Format::Json {
            let (chunk, chunk_base64) = to_wire(&bytes);
            report::record(&Record::Output(Chunk {
                stream: Stream::Pty,
                chunk: chunk.into(),
                chunk_base64,
            }))?;
        }
        self.recording.iter_mut().try_for_each(|recording| recording.output(&bytes))
    }
}

pub struct Session<'a> {
    /// First, so that a panic restores it before anything else.
    host: Option<HostTerminal>,
    terminal: Terminal<'a>,
    control: Option<Control>,
    stdin_open: bool,
    mid_line: bool,
}

impl<'a> Session<'a> {
    pub fn new(
        terminal: Terminal<'a>,
        host: Option<HostTerminal>,
        control: Option<Control>,
    ) -> Self {
        Self { host, terminal, control, stdin_open: true, mid_line: false }
    }

    /// Returns once the tree has ended and its last output has been shown.
    pub fn pump(&mut self) -> Result<()> {
        self.host.iter().try_for_each(HostTerminal::make_raw)?;
        let mut buffer = vec![0; READ_SIZE];
        let stdin = io::stdin();
        loop {
            let Terminal { tree, device, .. } = &mut self.terminal;
            let ended = tree.has_ended();
            let has_room =
                self.control.as_ref().map_or(device.backlog() == 0 && !ended, Control::is_idle);
            let writing =
                if device.backlog() > 0 { PollFlags::POLLOUT } else { PollFlags::empty() };
            let interests = [
                Some((device.as_fd(), PollFlags::POLLIN | writing)),
                (self.stdin_open && has_room).then(|| (stdin.as_fd(), PollFlags::POLLIN)),
                self.host.as_ref().map(|host| (host.resizes(), PollFlags::POLLIN)),
            ];
            let [output, input, resized] =
                tree.wait(interests, self.control.as_ref().and_then(Control::wakes_at))?;

            if output.contains(PollFlags::POLLOUT) {
                device.write_backlog()?;
            }
            let length = device.read(&mut buffer)?;
            if length > 0 {
                self.terminal.show(&buffer[..length])?;
            }
            if let Some(host) = self.host.as_ref().filter(|_| !resized.is_empty()) {
                self.terminal.resize(host.size())?;
            }
            if !input.is_empty() {
                match nix::unistd::read(&stdin, &mut buffer) {
                    Err(Errno::EINTR | Errno::EAGAIN) => {}
                    read => self.receive(&buffer[..read.unwrap_or(0)]),
                }
            }
            let exited = ended && length == 0;
            if exited {
                self.terminal.emit(self.terminal.unfinished.len())?;
            }
            if let Some(control) = &mut self.control {
                control.advance(&mut self.terminal, exited)?;
            }
            if exited {
                return Ok(());
            }
        }
    }

    /// `input` is empty at the end of stdin.
    fn receive(&mut self, input: &[u8]) {
        self.stdin_open = !input.is_empty();
        match (&mut self.control, input.last()) {
            (Some(control), _) => control.receive(input),
            (None, Some(last)) => {
                self.terminal.device.type_in(input);
                self.mid_line = !b"\r\n".contains(last);
            }
            (None, None) => self.terminal.device.end_input(self.mid_line),
        }
    }

    /// Gives the user's terminal back.
    pub fn close(self) -> Terminal<'a> {
        if !self.terminal.tree.has_exited_by_itself() {
            self.host.inspect(HostTerminal::reset_screen);
        }
        self.terminal
    }
}
