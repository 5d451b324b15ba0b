//! Shows events: as bars on a terminal, and as plain lines elsewhere.

mod bars;
mod log;
mod similar_notes;
mod trace;
mod workload;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use self::bars::Bars;
use self::log::{Status, next_line, step_name};
use self::similar_notes::SimilarNotes;
use self::trace::{Span, Trace};
use self::workload::Workload;
use super::terminal::{duration, say};
use crate::event::{Event, Label};
use crate::util::locked;

/// How much is shown while a command works.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Display {
    /// Bars on a terminal, and elsewhere status lines. Of many similar notes, only a few are shown.
    Bars,
    /// All notes, and a status line now and then.
    Lines,
    /// Notes alone, since another program has the terminal.
    Notes,
    /// Warnings alone.
    Quiet,
}

/// One command's display.
pub(super) struct Progress {
    pub quiet: bool,
    start: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    finished: bool,
    explain: bool,
    said: HashSet<String>,
    /// `None` where every note is shown.
    similar_notes: Option<SimilarNotes>,
    workload: Workload,
    trace: Trace,
    bars: Option<Bars>,
    /// It takes the place of the bars where there is no terminal.
    status: Option<Status>,
}

impl State {
    fn line(&self, text: &str) {
        match &self.bars {
            Some(bars) => bars.say(text),
            None => say(text),
        }
    }

    fn once(&mut self, text: String) {
        if !self.said.contains(&text) {
            self.line(&text);
            self.said.insert(text);
        }
    }

    fn note(&mut self, text: &str) {
        let line = format!("note: {text}");
        if self.said.insert(line.clone()) && self.similar_notes.as_mut().is_none_or(|notes| notes.admit(text)) {
            self.line(&line);
        }
    }

    fn compiler_output(&mut self, text: &str) {
        // nvcc's front ends part their messages with empty lines, and each architecture may add its own to the common ones.
        for block in text.split("\n\n").filter(|block| !block.trim().is_empty()) {
            self.once(block.trim_end().to_owned());
        }
    }

    fn work(&mut self, variant: &str, seconds: f32) {
        let work = self.workload.add(variant, seconds);
        if let Some(bars) = &mut self.bars {
            bars.show_work(variant, work, self.workload.seconds_until_end_of(work));
        }
    }

    fn download_progressed(&mut self, name: &str, bytes: u64, total: Option<u64>) {
        if let Some(bars) = &mut self.bars {
            bars.show_download(name, bytes, total);
        }
    }

    fn download_ended(&mut self, name: &str) {
        if let Some(bars) = &mut self.bars {
            bars.end_download(name);
        }
    }

    fn step_started(&mut self, label: &Label, now: Duration) {
        let lane = self.trace.start(label.clone(), now);
        if let Some(bars) = &mut self.bars {
            bars.show_step(lane, label);
        }
    }

    /// Gives the lane that the step had.
    fn step_stopped(&mut self, label: &Label) -> Option<usize> {
        let lane = self.trace.stop(label)?;
        if let Some(bars) = &mut self.bars {
            bars.end_step(lane);
        }
        Some(lane)
    }

    fn step_finished(&mut self, label: &Label, span: Span, peak_memory: u64, why: &str) {
        let lane = self.step_stopped(label).unwrap_or(0);
        if self.explain {
            self.line(&format!("{:>8} {}: {why}", duration(span.took.as_secs_f32()), step_name(label)));
        }
        self.trace.record(label, lane, span, peak_memory, why);
    }
}

impl Progress {
    pub fn start(display: Display) -> Arc<Self> {
        let terminal = console::Term::stderr().is_term() && crate::util::env("TERM").is_some_and(|name| name != "dumb");
        let has_bars = terminal && display == Display::Bars;
        let has_status_lines = !has_bars && matches!(display, Display::Bars | Display::Lines);
        let state = State {
            bars: has_bars.then(Bars::new),
            status: has_status_lines.then(Status::default),
            similar_notes: (display == Display::Bars).then(SimilarNotes::default),
            ..State::default()
        };
        let progress =
            Arc::new(Self { quiet: display == Display::Quiet, start: Instant::now(), state: Mutex::new(state) });
        if has_status_lines {
            let progress = progress.clone();
            // A command that cannot have one more thread can still do its work.
            let _ = std::thread::Builder::new().spawn(move || progress.print_status_lines());
        }
        progress
    }

    /// Prints each status line when it is due, until the command has finished.
    fn print_status_lines(&self) {
        loop {
            let now = self.start.elapsed();
            std::thread::sleep(next_line(now).saturating_sub(now));
            let State { finished: false, status: Some(status), workload, trace, .. } = &mut *locked(&self.state) else {
                return;
            };
            let seconds_left = workload.seconds_until_end(trace.running_steps().count());
            if let Some(line) = status.line(trace, self.start.elapsed(), seconds_left) {
                say(&line);
            }
        }
    }

    /// `jobs` turns seconds of work into an estimate; `explain` prints why each step ran.
    pub fn configure(&self, jobs: usize, explain: bool) {
        let mut state = locked(&self.state);
        state.workload.jobs = jobs;
        state.explain = explain;
    }

    pub fn elapsed(&self) -> f32 {
        self.start.elapsed().as_secs_f32()
    }

    pub fn handle(&self, event: Event) {
        let state = &mut *locked(&self.state);
        if state.finished {
            return;
        }
        let now = self.start.elapsed();
        if let Some(status) = &mut state.status {
            status.observe(&event);
        }
        match event {
            Event::Warning(warning) => state.once(warning.render(true, console::colors_enabled_stderr())),
            Event::CompilerOutput(text) => state.compiler_output(&text),
            Event::Status(_) | Event::Note(_) if self.quiet => {}
            Event::Status(text) => state.once(text),
            Event::Note(text) => state.note(&text),
            Event::Work { group, seconds } => state.work(&group, seconds),
            Event::Download { name, bytes, total } => state.download_progressed(&name, bytes, total),
            Event::Downloaded { name } => state.download_ended(&name),
            Event::Started(label) => state.step_started(&label, now),
            Event::Failed(label) => {
                state.step_stopped(&label);
            }
            Event::Finished { label, took, peak_memory, why } => {
                state.step_finished(&label, Span { took, end: now }, peak_memory, &why)
            }
        }
    }

    /// How many steps have run to their end.
    pub fn finished_steps(&self) -> usize {
        locked(&self.state).trace.finished_steps()
    }

    /// The steps that ran, in Chrome's trace format.
    pub fn trace(&self) -> serde_json::Value {
        locked(&self.state).trace.to_json()
    }

    /// Clears the bars, sums up the notes that were held back, and ignores all later events.
    pub fn finish(&self) {
        let mut state = locked(&self.state);
        state.finished = true;
        if let Some(bars) = &state.bars {
            bars.clear();
        }
        for note in state.similar_notes.take().into_iter().flat_map(SimilarNotes::held_back) {
            say(&format!("note: {note}"));
        }
    }
}
