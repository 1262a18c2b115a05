fn main() -> std::process::ExitCode {
    optrace::coverage_main(None)
}
