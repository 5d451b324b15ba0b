//! Shows events: as bars on a terminal, and as plain lines elsewhere.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde_json::json;

use super::terminal::{duration, say, screen};
use crate::event::{Event, Label};
use crate::util::{bytes, locked};

/// More running steps than this would push the bars off the screen.
const SHOWN_STEPS: usize = 8;
/// Without bars, a step gets a line of its own if it took this long.
const NOTABLE_STEP_SECONDS: f32 = 1.0;
/// Without bars, a download gets a line of its own if it is larger than this.
const NOTABLE_DOWNLOAD_BYTES: u64 = 1 << 20;
/// A bar counts in whole numbers, and work is in fractions of seconds.
const BAR_UNITS_PER_SECOND: f32 = 100.0;
/// Less work than this is only a rounding error.
const NEGLIGIBLE_SECONDS: f32 = 0.01;
/// How often the clock of a running step is redrawn.
const TICK: Duration = Duration::from_millis(500);

const GROUP_TEMPLATE: &str = "{prefix:41!} [{bar:16}] {msg}";
const DOWNLOAD_TEMPLATE: &str = "  {prefix:40!} {bytes:>11} {binary_bytes_per_sec:>13} {msg}";
const STEP_TEMPLATE: &str = "  {elapsed:>4} {wide_msg}";

/// How much is shown while a command works.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Display {
    /// Bars on a terminal, and elsewhere [`Self::Lines`].
    Bars,
    /// Notes, and a line for each long step.
    Lines,
    /// Notes alone, since another program has the terminal.
    Notes,
    /// Warnings alone.
    Quiet,
}

/// One command's display.
pub(super) struct Progress {
    bars: Option<MultiProgress>,
    pub quiet: bool,
    names_long_steps: bool,
    start: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    finished: bool,
    explain: bool,
    jobs: usize,
    said: HashSet<String>,
    /// By variant.
    groups: BTreeMap<String, Group>,
    /// By file name.
    downloads: HashMap<String, Download>,
    /// A running step keeps its place, which is its lane in the trace.
    running: Vec<Option<RunningStep>>,
    trace: Vec<serde_json::Value>,
}

/// The work of one variant, in expected seconds.
struct Group {
    bar: Option<ProgressBar>,
    known: f32,
    done: f32,
}

struct Download {
    bar: Option<ProgressBar>,
    start: Instant,
    bytes: u64,
}

struct RunningStep {
    label: Label,
    bar: Option<ProgressBar>,
}

impl Group {
    fn seconds_left(&self) -> f32 {
        self.known - self.done
    }
}

impl State {
    /// The first lane that is free, which is a new one if all are taken.
    fn free_lane(&mut self) -> usize {
        if let Some(lane) = self.running.iter().position(Option::is_none) {
            return lane;
        }
        self.running.push(None);
        self.running.len() - 1
    }

    /// Takes a step off the list of running ones, and returns its lane.
    fn end_step(&mut self, label: &Label) -> usize {
        let is_step = |slot: &Option<RunningStep>| slot.as_ref().is_some_and(|step| step.label == *label);
        let Some(lane) = self.running.iter().position(is_step) else { return 0 };
        if let Some(RunningStep { bar: Some(bar), .. }) = self.running[lane].take() {
            bar.finish_and_clear();
        }
        lane
    }
}

/// A variant's name without its system, and without the `torch-` that some begin with.
fn short_variant(name: &str) -> &str {
    let trimmed = name.trim_start_matches("torch-").trim_end_matches("-linux");
    trimmed.rsplit_once('-').map_or("", |(short, _machine)| short)
}

impl Progress {
    pub fn new(display: Display) -> Self {
        let terminal = console::Term::stderr().is_term() && crate::util::env("TERM").is_some_and(|name| name != "dumb");
        let has_bars = terminal && display == Display::Bars;
        Self {
            bars: has_bars.then(|| MultiProgress::with_draw_target(screen())),
            quiet: display == Display::Quiet,
            names_long_steps: !has_bars && matches!(display, Display::Bars | Display::Lines),
            start: Instant::now(),
            state: Mutex::default(),
        }
    }

    /// `jobs` turns seconds of work into an estimate; `explain` prints why each step ran.
    pub fn configure(&self, jobs: usize, explain: bool) {
        let mut state = locked(&self.state);
        state.jobs = jobs;
        state.explain = explain;
    }

    pub fn elapsed(&self) -> f32 {
        self.start.elapsed().as_secs_f32()
    }

    fn bar(&self, template: &str, at: Option<usize>) -> Option<ProgressBar> {
        let bars = self.bars.as_ref()?;
        let style = ProgressStyle::with_template(template).ok()?.progress_chars("=> ");
        let bar = ProgressBar::no_length().with_style(style);
        Some(match at {
            Some(at) => bars.insert(at, bar),
            None => bars.add(bar),
        })
    }

    fn line(&self, text: &str) {
        match &self.bars {
            Some(bars) => bars.suspend(|| say(text)),
            None => say(text),
        }
    }

    fn once(&self, state: &mut State, text: String) {
        if !state.said.contains(&text) {
            self.line(&text);
            state.said.insert(text);
        }
    }

    fn compiler_output(&self, state: &mut State, text: &str) {
        // nvcc's front ends part their messages with empty lines, and each architecture may add its own to the common ones.
        for block in text.split("\n\n").filter(|block| !block.trim().is_empty()) {
            self.once(state, block.trim_end().to_owned());
        }
    }

    fn work(&self, state: &mut State, name: String, seconds: f32) {
        let position = state.groups.len();
        let group = state.groups.entry(name.clone()).or_insert_with(|| {
            let bar = self.bar(GROUP_TEMPLATE, Some(position)).map(|bar| bar.with_prefix(name.clone()));
            Group { bar, known: 0.0, done: 0.0 }
        });
        if seconds > 0.0 {
            group.known += seconds;
        } else {
            group.done += seconds.abs();
        }

        let group = &state.groups[&name];
        let Some(bar) = &group.bar else { return };
        let all_left: f32 = state.groups.values().map(Group::seconds_left).sum();
        bar.set_length((group.known * BAR_UNITS_PER_SECOND) as u64);
        bar.set_position((group.done * BAR_UNITS_PER_SECOND) as u64);
        // It ends when its own work is done on one core, or with everything else on all of them.
        let left = group.seconds_left().min(all_left / state.jobs.max(1) as f32);
        let message = if left < NEGLIGIBLE_SECONDS { "done".to_owned() } else { format!("~{} left", duration(left)) };
        bar.set_message(message);
    }

    fn download_progressed(&self, state: &mut State, name: String, bytes: u64, total: Option<u64>) {
        let download = state.downloads.entry(name.clone()).or_insert_with(|| {
            let bar = self.bar(DOWNLOAD_TEMPLATE, None).map(|bar| bar.with_prefix(name));
            Download { bar, start: Instant::now(), bytes: 0 }
        });
        download.bytes = bytes;
        if let Some(bar) = &download.bar {
            let percentage = total.map(|total| format!("{}%", bytes * 100 / total.max(1)));
            bar.set_position(bytes);
            bar.set_message(percentage.unwrap_or_default());
        }
    }

    fn download_ended(&self, state: &mut State, name: &str) {
        let Some(download) = state.downloads.remove(name) else { return };
        if let Some(bar) = download.bar {
            bar.finish_and_clear();
        } else if !self.quiet && download.bytes > NOTABLE_DOWNLOAD_BYTES {
            let seconds = download.start.elapsed().as_secs_f32().max(NEGLIGIBLE_SECONDS);
            let rate = (download.bytes as f32 / seconds) as u64;
            say(&format!("  fetched {name}: {} at {}/s", bytes(download.bytes), bytes(rate)));
        }
    }

    fn step_started(&self, state: &mut State, label: Label) {
        let lane = state.free_lane();
        let bar = if lane < SHOWN_STEPS { self.bar(STEP_TEMPLATE, None) } else { None };
        if let Some(bar) = &bar {
            bar.set_message(format!("{} {}", label.kind, label.subject));
            bar.enable_steady_tick(TICK);
        }
        state.running[lane] = Some(RunningStep { label, bar });
    }

    fn step_finished(&self, state: &mut State, label: &Label, took: Duration, peak_memory: u64, why: &str) {
        let lane = state.end_step(label);
        let name = format!("{} {}", label.kind, label.subject);
        let seconds = took.as_secs_f32();
        let is_notable = self.names_long_steps && seconds >= NOTABLE_STEP_SECONDS;
        if state.explain || is_notable {
            // The steps of another build system's call have their toolkit's path in place of a variant.
            let variant = if label.group.starts_with('/') {
                String::new()
            } else {
                format!(" ({})", short_variant(&label.group))
            };
            let why = if state.explain { format!(": {why}") } else { String::new() };
            self.line(&format!("{:>8} {name}{variant}{why}", duration(seconds)));
        }
        let begin = self.start.elapsed().saturating_sub(took).as_micros() as u64;
        let details = json!({"variant": label.group, "peak_memory": peak_memory, "why": why});
        state.trace.push(json!({
            "name": name,
            "cat": label.kind,
            "ph": "X",
            "ts": begin,
            "dur": took.as_micros() as u64,
            "pid": 1,
            "tid": lane,
            "args": details,
        }));
    }

    pub fn handle(&self, event: Event) {
        let state = &mut *locked(&self.state);
        if state.finished {
            return;
        }
        match event {
            Event::Warning(warning) => self.once(state, warning.render(true, console::colors_enabled_stderr())),
            Event::CompilerOutput(text) => self.compiler_output(state, &text),
            Event::Status(_) | Event::Note(_) if self.quiet => {}
            Event::Status(text) => self.once(state, text),
            Event::Note(text) => self.once(state, format!("note: {text}")),
            Event::Work { group, seconds } => self.work(state, group, seconds),
            Event::Download { name, bytes, total } => self.download_progressed(state, name, bytes, total),
            Event::Downloaded { name } => self.download_ended(state, &name),
            Event::Started(label) => self.step_started(state, label),
            Event::Failed(label) => {
                state.end_step(&label);
            }
            Event::Finished { label, took, peak_memory, why } => {
                self.step_finished(state, &label, took, peak_memory, &why)
            }
        }
    }

    /// How many steps have run to their end.
    pub fn finished_steps(&self) -> usize {
        locked(&self.state).trace.len()
    }

    /// The steps that ran, in Chrome's trace format.
    pub fn trace(&self) -> serde_json::Value {
        json!({"traceEvents": locked(&self.state).trace})
    }

    /// Clears the bars, and ignores all later events.
    pub fn finish(&self) {
        let mut state = locked(&self.state);
        state.finished = true;
        let group_bars = state.groups.values().flat_map(|group| &group.bar);
        let download_bars = state.downloads.values().flat_map(|download| &download.bar);
        let step_bars = state.running.iter().flatten().flat_map(|step| &step.bar);
        for bar in group_bars.chain(download_bars).chain(step_bars) {
            bar.finish_and_clear();
        }
    }
}
