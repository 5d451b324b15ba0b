//! Progress without a terminal: a status line now and then, however many steps there are.
//!
//! The lines come by the clock alone, so they go on during one long step, where a CI service would end a silent job.
//! All times are counted from the command's start and are given by the caller.

use std::collections::BTreeMap;
use std::time::Duration;

use super::trace::Trace;
use super::workload::is_variant;
use crate::cli::terminal::duration;
use crate::event::{Event, Label};
use crate::util::{bytes, count};

const MINUTE: u64 = 60;
/// The seconds at which the first lines are due. After them, one is due at each full minute.
const EARLY_LINES: [u64; 2] = [10, 30];

/// A step's kind and subject, with its variant in short.
pub(super) fn step_name(label: &Label) -> String {
    let name = format!("{} {}", label.kind, label.subject);
    let short = label.group.trim_start_matches("torch-").replace("-x86_64", "");
    if is_variant(&label.group) { format!("{name} ({})", short.replace("-linux", "")) } else { name }
}

/// When the first line after `now` is due.
pub(super) fn next_line(now: Duration) -> Duration {
    let now = now.as_secs();
    Duration::from_secs(EARLY_LINES.into_iter().find(|due| *due > now).unwrap_or((now / MINUTE + 1) * MINUTE))
}

/// "0:10", "12:00", "1:05:00".
fn clock(time: Duration) -> String {
    let (minutes, seconds) = (time.as_secs() / MINUTE, time.as_secs() % MINUTE);
    match minutes / 60 {
        0 => format!("{minutes}:{seconds:02}"),
        hours => format!("{hours}:{:02}:{seconds:02}", minutes % 60),
    }
}

/// An estimate is not worth more digits than this.
fn roughly(seconds: f32) -> String {
    match seconds {
        ..90.0 => format!("{:.0} s", (seconds / 10.0).ceil() * 10.0),
        _ => format!("{:.0} min", seconds / MINUTE as f32),
    }
}

/// How far the steps are, if any has started.
fn steps(trace: &Trace, now: Duration, seconds_left: Option<f32>) -> Option<String> {
    let mut text = format!("{} run", count(trace.finished_steps(), "step"));
    if let Some(seconds) = seconds_left {
        text += &format!(", about {} left", roughly(seconds));
    }
    let Some(oldest) = trace.running_steps().min_by_key(|step| step.start) else {
        return (trace.finished_steps() > 0).then_some(text);
    };
    let so_far = duration(now.saturating_sub(oldest.start).as_secs_f32());
    let others = match trace.running_steps().count() - 1 {
        0 => String::new(),
        more => format!(", and {more} more"),
    };
    Some(format!("{text}; running {} for {so_far}{others}", step_name(&oldest.label)))
}

/// What a status line tells of, beside the steps.
#[derive(Default)]
pub(super) struct Status {
    /// The bytes of the downloads that have ended.
    downloaded: u64,
    /// The bytes so far of each running download, by its name.
    downloading: BTreeMap<String, u64>,
    /// Whether a download has ended since the last line.
    has_new_download: bool,
}

impl Status {
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Download { name, bytes, .. } => {
                self.downloading.insert(name.clone(), *bytes);
            }
            Event::Downloaded { name } => {
                self.downloaded += self.downloading.remove(name).unwrap_or(0);
                self.has_new_download = true;
            }
            _ => {}
        }
    }

    fn downloads(&mut self) -> Option<String> {
        let total = self.downloaded + self.downloading.values().sum::<u64>();
        let has_news = std::mem::take(&mut self.has_new_download);
        match self.downloading.iter().max_by_key(|(_, arrived)| **arrived) {
            Some((name, _)) => Some(format!("{} downloaded, now {name}", bytes(total))),
            None => (has_news && total > 0).then(|| format!("{} downloaded", bytes(total))),
        }
    }

    /// The line that is due. Within the first minute there is none for a command without steps or downloads.
    pub fn line(&mut self, trace: &Trace, now: Duration, seconds_left: Option<f32>) -> Option<String> {
        let parts: Vec<_> = self.downloads().into_iter().chain(steps(trace, now, seconds_left)).collect();
        if parts.is_empty() {
            return (now.as_secs() >= MINUTE).then(|| format!("[{}] still working", clock(now)));
        }
        Some(format!("[{}] {}", clock(now), parts.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::progress::trace::Span;

    fn label(number: u64) -> Label {
        let group = "torch212-cxx11-cu130-x86_64-linux-cp312".to_owned();
        Label { kind: "cicc", group, subject: format!("k{number}.cu 9.0") }
    }

    fn finish(trace: &mut Trace, label: &Label, span: Span) {
        let lane = trace.stop(label).unwrap();
        trace.record(label, lane, span, 0, "");
    }

    /// The lines, with their seconds, of a build whose steps follow each other and take equally long.
    fn log_of(steps: u64, each: Duration) -> Vec<(u64, String)> {
        let (mut status, mut trace, mut lines) = (Status::default(), Trace::default(), Vec::new());
        let (mut now, mut due) = (Duration::ZERO, next_line(Duration::ZERO));
        for label in (0..steps).map(label) {
            trace.start(label.clone(), now);
            now += each;
            while due < now {
                lines.extend(status.line(&trace, due, None).map(|line| (due.as_secs(), line)));
                due = next_line(due);
            }
            finish(&mut trace, &label, Span { took: each, end: now });
        }
        lines
    }

    #[test]
    fn an_hour_gives_as_many_lines_for_thousands_of_steps_as_for_one() {
        let expected: Vec<_> = [10, 30].into_iter().chain((60..3600).step_by(60)).collect();
        for steps in [1, 5000] {
            let lines = log_of(steps, Duration::from_secs(3600) / steps as u32);
            assert_eq!(Vec::from_iter(lines.iter().map(|(second, _)| *second)), expected);
        }
        assert_eq!(log_of(5000, Duration::from_millis(1)), []);
    }

    #[test]
    fn a_line_names_the_step_that_has_run_longest() {
        let (mut trace, at) = (Trace::default(), Duration::from_secs);
        for number in 0..4 {
            trace.start(label(number), at(3600 + number));
        }
        trace.stop(&label(0));
        finish(&mut trace, &label(2), Span { took: at(9), end: at(3611) });
        // A later step takes the first lane.
        trace.start(label(4), at(3612));
        assert_eq!(
            Status::default().line(&trace, at(3660), Some(250.0)).unwrap(),
            "[1:01:00] 1 step run, about 4 min left; running cicc k1.cu 9.0 (torch212-cxx11-cu130-cp312) for 59 s, and 2 more"
        );
    }

    #[test]
    fn downloads_share_a_line_and_a_wait_is_not_silent() {
        let (mut status, trace, at) = (Status::default(), Trace::default(), Duration::from_secs);
        assert_eq!(status.line(&trace, at(10), None), None);
        for (name, bytes) in [("gcc", 1 << 20), ("nvcc", 1 << 20), ("nvcc", 2 << 20)] {
            status.observe(&Event::Download { name: name.to_owned(), bytes, total: None });
        }
        status.observe(&Event::Downloaded { name: "gcc".to_owned() });
        assert_eq!(status.line(&trace, at(30), None).unwrap(), "[0:30] 3.00 MiB downloaded, now nvcc");
        status.observe(&Event::Downloaded { name: "nvcc".to_owned() });
        assert_eq!(status.line(&trace, at(60), None).unwrap(), "[1:00] 3.00 MiB downloaded");
        assert_eq!(status.line(&trace, at(120), None).unwrap(), "[2:00] still working");
    }
}
