//! The tests that need Nix, or a remote cache or executor on loopback.

mod credentials;
mod nix;
mod remote_cache;
mod remote_execution;
#[path = "../support/mod.rs"]
mod support;
