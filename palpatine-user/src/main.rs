fn main() -> std::process::ExitCode {
    palpatine::main()
}
