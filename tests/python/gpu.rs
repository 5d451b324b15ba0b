//! `cargo test gpu:: -- --ignored` runs the examples on this machine's GPU.

use crate::support::*;

#[test]
#[ignore = "needs a GPU"]
fn the_examples_run_and_the_verdicts_hold() {
    let mut command = Project::new("").command(venv().join("bin/python"));
    command
        .current_dir(repository())
        .env_remove("CUKILN_CACHE_DIR")
        .args(["tests/on_gpu.py", env!("CARGO_BIN_EXE_cukiln")])
        .ok();
}
