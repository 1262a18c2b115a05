fn main() -> std::process::ExitCode {
    optrace::profiler_main()
}
