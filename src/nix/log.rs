//! Turns the log of `nix-build --log-format internal-json` into events.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use serde_json::Value;

use crate::event::{Event, Events, Label};
use crate::util::redact;

/// The activity of building a derivation.
const BUILD: u64 = 105;
/// A line that a builder printed.
const LOG_LINE: u64 = 101;
const ERROR_LEVEL: u64 = 0;
/// What the progress display expects of any derivation.
const DERIVATION_SECONDS: f32 = 10.0;

/// What Nix has said so far.
pub(super) struct Log<'a> {
    group: String,
    events: &'a Events,
    /// The paths of all derivations that were begun.
    started: HashSet<String>,
    /// The derivations that are being built, by the number of their activity.
    running: HashMap<u64, (Label, Instant)>,
    /// What each builder printed, likewise.
    printed: HashMap<u64, String>,
    errors: Vec<String>,
    built: usize,
}

impl<'a> Log<'a> {
    pub fn new(group: String, events: &'a Events) -> Self {
        Self {
            group,
            events,
            started: HashSet::new(),
            running: HashMap::new(),
            printed: HashMap::new(),
            errors: Vec::new(),
            built: 0,
        }
    }

    pub fn read_line(&mut self, line: &str) {
        let Some(entry) = line.strip_prefix("@nix ").and_then(|json| serde_json::from_str::<Value>(json).ok()) else {
            return self.errors.push(line.to_owned());
        };
        let activity = entry["id"].as_u64().unwrap_or(0);
        let field = |index: usize| entry["fields"][index].as_str().unwrap_or_default();
        match (entry["action"].as_str(), entry["type"].as_u64()) {
            (Some("start"), Some(BUILD)) => self.start(activity, field(0), field(1)),
            (Some("stop"), _) => self.stop(activity),
            (Some("result"), Some(LOG_LINE)) => {
                *self.printed.entry(activity).or_default() += &format!("{}\n", field(0))
            }
            (Some("msg"), _) => self.message(entry["msg"].as_str().unwrap_or_default(), entry["level"].as_u64()),
            _ => {}
        }
    }

    fn start(&mut self, activity: u64, derivation: &str, host: &str) {
        // An `ssh-ng://` builder reports what it builds too.
        if !self.started.insert(derivation.to_owned()) {
            return;
        }
        let name = derivation.split_once('-').map_or(derivation, |(_, name)| name).trim_end_matches(".drv");
        let subject = if host.is_empty() { name.to_owned() } else { format!("{name} on {}", redact(host)) };
        let label = Label { kind: "derivation", group: self.group.clone(), subject };
        (self.events)(Event::Started(label.clone()));
        self.running.insert(activity, (label, Instant::now()));
    }

    fn stop(&mut self, activity: u64) {
        let Some((label, start)) = self.running.remove(&activity) else { return };
        self.built += 1;
        let why = "it is not in the Nix store".to_owned();
        (self.events)(Event::Finished { label, took: start.elapsed(), peak_memory: 0, why });
        (self.events)(Event::Work { group: self.group.clone(), seconds: -DERIVATION_SECONDS });
    }

    fn message(&mut self, text: &str, level: Option<u64>) {
        let text = console::strip_ansi_codes(text);
        if level == Some(ERROR_LEVEL) {
            self.errors.push(text.into_owned());
        } else if text.starts_with("  /") && text.ends_with(".drv") {
            // It is in the list of what will be built.
            (self.events)(Event::Work { group: self.group.clone(), seconds: DERIVATION_SECONDS });
        }
    }

    /// Shows what the builders printed. Gives how many derivations were built, or else the text of the failure.
    pub fn finish(self, succeeded: bool) -> Result<usize, String> {
        let mut failures = Vec::new();
        for text in self.printed.into_values() {
            if !succeeded && text.lines().any(|line| line.starts_with("error")) {
                failures.push(text);
            } else {
                (self.events)(Event::CompilerOutput(text));
            }
        }
        if succeeded {
            return Ok(self.built);
        }
        // A builder is cukiln, whose own error says more than the few lines that Nix repeats.
        Err(failures.into_iter().min().unwrap_or(self.errors.join("\n")))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_derivation_that_the_builder_reports_too_counts_once() {
        let events: Events = Arc::new(|_| ());
        let mut log = Log::new(String::new(), &events);
        for (id, host) in [(1, "ssh-ng://big"), (2, "")] {
            let start = serde_json::json!({"action": "start", "id": id, "type": BUILD, "fields": ["/a-b.drv", host]});
            log.read_line(&format!("@nix {start}"));
        }
        for id in [2, 1] {
            log.read_line(&format!(r#"@nix {{"action": "stop", "id": {id}}}"#));
        }
        assert_eq!(log.finish(true), Ok(1));
    }
}
