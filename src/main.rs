fn main() -> std::process::ExitCode {
    optrace::main()
}
