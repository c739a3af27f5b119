use std::process::ExitCode;

fn main() -> ExitCode {
    carina_schemas::cli::main(2, carina_diff::command::run)
}
