//! Progress on a terminal: a bar for each variant, and a line for each download and running step.

use std::collections::HashMap;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::workload::{NEGLIGIBLE_SECONDS, Work};
use crate::cli::terminal::{duration, say, screen};
use crate::event::Label;

/// More running steps than this would push the bars off the screen.
const SHOWN_STEPS: usize = 8;
/// A bar counts in whole numbers, and work is in fractions of seconds.
const BAR_UNITS_PER_SECOND: f32 = 100.0;
/// How often the clock of a running step is redrawn.
const TICK: Duration = Duration::from_millis(500);

const VARIANT_TEMPLATE: &str = "{prefix:41!} [{bar:16}] {msg}";
const DOWNLOAD_TEMPLATE: &str = "  {prefix:40!} {bytes:>11} {binary_bytes_per_sec:>13} {msg}";
const STEP_TEMPLATE: &str = "  {elapsed:>4} {wide_msg}";

/// All that is being redrawn at the foot of the terminal.
pub(super) struct Bars {
    screen: MultiProgress,
    /// By the variant's name.
    variants: HashMap<String, ProgressBar>,
    /// By the file's name.
    downloads: HashMap<String, ProgressBar>,
    /// By the step's lane.
    steps: HashMap<usize, ProgressBar>,
}

fn new_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style.progress_chars("=> "))
}

impl Bars {
    pub fn new() -> Self {
        let screen = MultiProgress::with_draw_target(screen());
        Self { screen, variants: HashMap::new(), downloads: HashMap::new(), steps: HashMap::new() }
    }

    /// Prints a line that stays, above the bars.
    pub fn say(&self, text: &str) {
        self.screen.suspend(|| say(text));
    }

    pub fn show_work(&mut self, variant: &str, work: Work, seconds_left: f32) {
        let position = self.variants.len();
        let new = || self.screen.insert(position, new_bar(VARIANT_TEMPLATE)).with_prefix(variant.to_owned());
        let bar = self.variants.entry(variant.to_owned()).or_insert_with(new);
        bar.set_length((work.known * BAR_UNITS_PER_SECOND) as u64);
        bar.set_position((work.done * BAR_UNITS_PER_SECOND) as u64);
        let is_done = seconds_left < NEGLIGIBLE_SECONDS;
        bar.set_message(if is_done { "done".to_owned() } else { format!("~{} left", duration(seconds_left)) });
    }

    pub fn show_download(&mut self, name: &str, bytes: u64, total: Option<u64>) {
        let new = || self.screen.add(new_bar(DOWNLOAD_TEMPLATE)).with_prefix(name.to_owned());
        let bar = self.downloads.entry(name.to_owned()).or_insert_with(new);
        let percentage = total.map(|total| format!("{}%", bytes * 100 / total.max(1)));
        bar.set_position(bytes);
        bar.set_message(percentage.unwrap_or_default());
    }

    pub fn end_download(&mut self, name: &str) {
        if let Some(bar) = self.downloads.remove(name) {
            bar.finish_and_clear();
        }
    }

    pub fn show_step(&mut self, lane: usize, label: &Label) {
        if lane < SHOWN_STEPS {
            let bar = self.screen.add(new_bar(STEP_TEMPLATE));
            bar.set_message(format!("{} {}", label.kind, label.subject));
            bar.enable_steady_tick(TICK);
            self.steps.insert(lane, bar);
        }
    }

    pub fn end_step(&mut self, lane: usize) {
        if let Some(bar) = self.steps.remove(&lane) {
            bar.finish_and_clear();
        }
    }

    /// Takes all bars off the screen.
    pub fn clear(&self) {
        for bar in self.variants.values().chain(self.downloads.values()).chain(self.steps.values()) {
            bar.finish_and_clear();
        }
    }
}
