//! Waiting for a running command, and signalling it.

use std::process::{Child, Command};
use std::time::Duration;

use super::Run;

/// Waits for a condition. The limit is generous, since no test is about speed.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    assert!(
        (0..12_000).any(|_| condition() || (std::thread::sleep(Duration::from_millis(10)), false).1),
        "it never came to pass"
    );
}

pub fn signal(child: &Child, name: &str) {
    Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).ok();
}
