//! The tests that need an environment with torch and pip, to install, import and run what was built.

mod advice;
mod as_cmake;
mod backend;
mod bundles;
mod converting;
mod downloads;
mod editions;
mod foreign_builds;
mod gpu;
mod guard;
mod guides;
mod host_code;
mod hub;
mod importing;
mod inputs;
mod linking;
mod loading;
mod local;
mod optional_headers;
mod ordinary;
mod private_files;
mod publishing;
mod pyproject;
mod release;
mod stale;
#[path = "../support/mod.rs"]
mod support;
mod testing;
mod tvm_ffi;
mod wheels;
mod wrapped;
