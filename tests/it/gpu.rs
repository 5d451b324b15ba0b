//! With `CUKILN_TEST_GPU=1`, runs the examples on this machine's GPU.

use crate::support::*;

#[test]
fn the_examples_run_and_the_verdicts_hold() {
    if std::env::var_os("CUKILN_TEST_GPU").is_none() {
        return eprintln!("not run: set CUKILN_TEST_GPU=1 on a machine with a GPU");
    }
    let mut command = Project::new("").command(venv().join("bin/python"));
    command
        .current_dir(repository())
        .env_remove("CUKILN_CACHE_DIR")
        .args(["tests/on_gpu.py", env!("CARGO_BIN_EXE_cukiln")])
        .ok();
}
