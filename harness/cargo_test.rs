fn main() -> std::process::ExitCode {
    optrace::coverage_main(Some(env!("CARGO_BIN_EXE_optrace").as_ref()))
}
