//! The command line of carina-pty.

use std::ffi::OsString;
use std::path::PathBuf;

use carina_run::report::{self, Reporter};
use carina_run::{Launch, Tree};
use carina_schemas::Result;
use carina_schemas::cli::Format;
use carina_schemas::pty::{Ending, Record};
use carina_schemas::run::Options;
use clap::Parser;

use crate::control::Control;
use crate::device::{Device, Size};
use crate::emulator::Emulator;
use crate::host::HostTerminal;
use crate::recording::Recording;
use crate::session::{Session, Terminal};

/// What the emulator behaves like.
const TERM: &str = "xterm-256color";

const EXAMPLES: &str = r#"Exit: as carina-run.

Examples:
  carina-pty --sandbox -- bash
  carina-pty --json --cols 120 -- cargo build
  carina-pty --record demo.cast -- vim notes.md
  carina-pty --control -- python3 <<'END'
  {"type":"wait","pattern":">>>"}
  {"type":"send","text":"6 * 7","keys":["Enter"]}
  {"type":"wait","pattern":"^42$"}
  END"#;

/// Runs a command in a terminal, for a person to use or for a program to drive
#[derive(Parser)]
#[command(name = "carina-pty", version, after_help = EXAMPLES)]
pub struct Args {
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, required = true)]
    command: Vec<OsString>,
    /// The width [default: the user's terminal's, else 80]
    #[arg(long, value_name = "N")]
    cols: Option<u16>,
    /// The height [default: the user's terminal's, else 24]
    #[arg(long, value_name = "N")]
    rows: Option<u16>,
    /// Print JSON Lines, instead of being a transparent terminal
    #[arg(long)]
    json: bool,
    /// The same as --json, or as leaving it out
    #[arg(long, conflicts_with_all = ["json", "control"])]
    format: Option<Format>,
    /// Read JSON commands from stdin, and hang up at its end; implies --json
    #[arg(long)]
    control: bool,
    /// Record the output to FILE, as an asciicast
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub fn format(&self) -> Format {
        self.format.unwrap_or(if self.json || self.control { Format::Json } else { Format::Text })
    }
}

pub fn run(mut args: Args) -> Result<u8> {
    let format = args.format();
    let host =
        if format == Format::Text { HostTerminal::take(args.cols, args.rows)? } else { None };
    let size = match &host {
        Some(host) => host.size(),
        None => Size::new(
            args.cols.unwrap_or(Size::DEFAULT.cols),
            args.rows.unwrap_or(Size::DEFAULT.rows),
        )?,
    };
    if host.is_some() {
        // A person decides when a session is over.
        args.options.timeout_ms.get_or_insert(0);
    } else {
        args.options.env.insert(0, format!("TERM={TERM}").into());
    }
    let (device, stdio) = Device::open(size, host.as_ref())?;
    let recording = args.record.as_deref().map(|path| Recording::create(path, size)).transpose()?;
    let reporter = Reporter { program: "carina-pty", format };
    let launch = Launch {
        options: &args.options,
        command: &args.command,
        stdio,
        terminal: true,
        interactive: true,
        reporter,
    };
    let tree = Tree::start(launch)?;

    // A real terminal answers the program's questions itself.
    let emulator = host.is_none().then(|| Emulator::new(size));
    let terminal = Terminal::new(tree, device, emulator, recording, format);
    let mut session = Session::new(terminal, host, args.control.then(Control::default));
    let pumped = session.pump();
    let Terminal { tree, device, emulator, .. } = session.close();
    let outcome = tree.finish()?;
    pumped?;

    let status = outcome.status();
    if format == Format::Json {
        let screen = emulator.filter(|_| args.control).map(|mut emulator| emulator.screen(0));
        let Size { cols, rows } = device.size;
        report::record(&Record::Result(Ending { outcome, cols, rows, screen }))?;
    } else {
        reporter.explain(&outcome);
    }
    Ok(status)
}
