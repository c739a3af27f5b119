fn main() -> std::process::ExitCode {
    carina_broker::main()
}
