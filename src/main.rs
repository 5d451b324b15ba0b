//! The `cukiln` command.

fn main() -> std::process::ExitCode {
    cukiln::cli::main()
}
