//! The `cukiln` command.

fn main() -> std::process::ExitCode {
    cukiln::internals::main()
}
