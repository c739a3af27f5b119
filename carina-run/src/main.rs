use std::process::ExitCode;

fn main() -> ExitCode {
    carina_run::report::main(carina_run::command::Args::format, carina_run::command::run)
}
