//! The command line of carina-run, and the loop that moves a command's output.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Instant;

use carina_schemas::cli::Format;
use carina_schemas::run::{Options, Record, Stream};
use carina_schemas::{Context, Result};
use clap::{ArgGroup, Parser};
use nix::poll::PollFlags;
use rustix::buffer::spare_capacity;

use crate::lines::Lines;
use crate::report::{self, Reporter};
use crate::sandbox::Layers;
use crate::{Launch, Tree, sandbox};

const READ_SIZE: usize = 64 << 10;
/// Worth its cost only once output comes in bulk.
const LARGE_PIPE: usize = 1 << 20;

const EXAMPLES: &str = "\
Exit: the command's own code, or 128 + its signal; 124 time-out; 125 carina-run's own error;
126 cannot be executed; 127 not found.

Examples:
  carina-run --timeout-ms 60000 -- make test
  carina-run --sandbox --format text -- cargo test
  carina-run --sandbox --allow-host '*.example.com' -- npm install
  carina-run --sandbox --git-write -- git commit -am 'Fix the parser'
  carina-run --sandbox --publish 3000 --timeout-ms 0 -- npm run dev
  carina-run --probe";

/// Runs a command, streams its output as JSON Lines, and leaves none of its processes behind
#[derive(Parser)]
#[command(name = "carina-run", version, after_help = EXAMPLES)]
#[command(group = ArgGroup::new("hold").conflicts_with_all(["command", "probe"]))]
pub struct Args {
    /// The program and its arguments
    #[arg(
        value_name = "PROGRAM",
        trailing_var_arg = true,
        required_unless_present_any = ["probe", "hold"]
    )]
    command: Vec<OsString>,
    /// With text, the command's bytes pass through
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Let the command read this process's stdin
    #[arg(long)]
    stdin: bool,
    /// Print each read as one record, newlines and all, instead of a record for each line
    #[arg(long)]
    whole_reads: bool,
    /// Set the sandbox up, print what it enforces, and run nothing
    #[arg(long, conflicts_with = "command")]
    probe: bool,
    /// Make a private loopback for --join-network, and keep it until stdin closes
    #[arg(long, group = "hold")]
    hold_network: bool,
    /// Make namespaces in which what is written to the current folder goes to DIR/upper instead, and
    /// keep them until stdin closes
    #[arg(long, value_name = "DIR", group = "hold")]
    hold_overlay: Option<PathBuf>,
    /// The same, with DIR in the current folder's place
    #[arg(long, value_name = "DIR", group = "hold")]
    hold_copy: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub fn format(&self) -> Format {
        self.format
    }
}

pub fn run(mut args: Args) -> Result<u8> {
    if args.hold_network {
        let (_holder, handle) = sandbox::hold_network()?;
        return hold(&Record::NetworkHeld { handle });
    }
    let overlay = args.hold_overlay.as_deref().map(Layers::Overlay);
    if let Some(layers) = overlay.or(args.hold_copy.as_deref().map(Layers::Copy)) {
        let workspace = std::env::current_dir().context("the current directory")?;
        let holder = sandbox::hold_fork(&workspace, layers)?;
        return hold(&Record::ForkHeld { pid: holder.pid.as_raw() });
    }
    args.options.sandbox.enabled |= args.probe;
    let reporter = Reporter { program: "carina-run", format: args.format };
    let stdin = match args.stdin {
        true => io::stdin().as_fd().try_clone_to_owned(),
        false => File::open("/dev/null").map(OwnedFd::from),
    };
    let (out, out_writer) = io::pipe().context("pipe")?;
    let (err, err_writer) = io::pipe().context("pipe")?;
    let mut tree = Tree::start(Launch {
        options: &args.options,
        command: &args.command,
        stdio: [stdin.context("stdin")?, out_writer.into(), err_writer.into()],
        terminal: false,
        interactive: args.stdin,
        reporter,
    })?;

    let source = |stream, pipe| Source {
        stream,
        pipe: Some(pipe),
        lines: Lines::new(stream, args.whole_reads),
    };
    let mut sources = [source(Stream::Stdout, out), source(Stream::Stderr, err)];
    let pumped = pump(&mut tree, &mut sources, args.format);
    let outcome = tree.finish()?;
    pumped?;
    let status = outcome.status();
    match (args.format, &outcome.sandbox) {
        (_, Some(sandbox)) if args.probe => report::record(&Record::Sandbox(sandbox.clone()))?,
        (Format::Json, _) => report::record(&Record::Result(outcome))?,
        (Format::Text, _) => reporter.explain(&outcome),
    }
    Ok(status)
}

fn hold(held: &Record) -> Result<u8> {
    report::record(held)?;
    io::copy(&mut io::stdin(), &mut io::sink()).context("stdin")?;
    Ok(0)
}

struct Source {
    stream: Stream,
    /// None after its end.
    pipe: Option<PipeReader>,
    lines: Lines,
}

/// Returns once the tree has ended and its pipes are empty. A slow reader slows the command down,
/// which is what bounds the memory.
fn pump(tree: &mut Tree, sources: &mut [Source; 2], format: Format) -> Result<()> {
    let mut buffer = Vec::with_capacity(READ_SIZE);
    let mut records = Vec::new();
    let mut enlarged = false;
    loop {
        let ended = tree.has_ended();
        let due = sources.iter().filter_map(|source| source.lines.due()).min();
        let pipes = sources.each_ref().map(|s| Some((s.pipe.as_ref()?.as_fd(), PollFlags::POLLIN)));
        let ready = tree.wait(pipes, due)?.map(|events| !events.is_empty());
        let done = ended && ready == [false; 2];
        for (source, ready) in sources.iter_mut().zip(ready) {
            if let Some(pipe) = source.pipe.as_mut().filter(|_| ready) {
                buffer.clear();
                let length = rustix::io::read(&pipe, spare_capacity(&mut buffer))
                    .context("the command's output")?;
                if length == READ_SIZE && !std::mem::replace(&mut enlarged, true) {
                    let _ = rustix::pipe::fcntl_setpipe_size(io::stdout(), LARGE_PIPE);
                }
                let bytes = tree.admit(&buffer);
                match (format, source.stream) {
                    (Format::Json, _) => source.lines.push(bytes, &mut records),
                    (Format::Text, Stream::Stdout) => report::write(bytes)?,
                    (Format::Text, Stream::Stderr) => {
                        io::stderr().write_all(bytes).context("stderr")?
                    }
                }
                source.pipe.take_if(|_| length == 0);
            } else if source.lines.due().is_some_and(|due| due <= Instant::now()) {
                source.lines.flush(&mut records);
            }
            if done || source.pipe.is_none() {
                source.lines.finish(&mut records);
            }
        }
        report::write(&records)?;
        records.clear();
        if done {
            return Ok(());
        }
    }
}
