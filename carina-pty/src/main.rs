use std::process::ExitCode;

fn main() -> ExitCode {
    carina_run::report::main(carina_pty::command::Args::format, carina_pty::command::run)
}
