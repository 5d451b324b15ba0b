//! Progress without a terminal: a status line now and then, however many steps there are.
//!
//! The lines come by the clock alone, so they go on during one long step, where a CI service would end a silent job.
//! All times are counted from the command's start and are given by the caller.

use std::collections::BTreeMap;
use std::time::Duration;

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

/// What a status line tells of.
#[derive(Default)]
pub(super) struct Status {
    finished_steps: usize,
    /// Each running step with its start, the oldest first.
    running: Vec<(Label, Duration)>,
    /// The bytes of the downloads that have ended.
    downloaded: u64,
    /// The bytes so far of each running download, by its name.
    downloading: BTreeMap<String, u64>,
    /// Whether a download has ended since the last line.
    has_new_download: bool,
}

impl Status {
    pub fn observe(&mut self, event: &Event, now: Duration) {
        match event {
            Event::Started(label) => self.running.push((label.clone(), now)),
            Event::Failed(label) => self.stop(label),
            Event::Finished { label, .. } => {
                self.stop(label);
                self.finished_steps += 1;
            }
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

    fn stop(&mut self, label: &Label) {
        if let Some(place) = self.running.iter().position(|(running, _)| running == label) {
            self.running.remove(place);
        }
    }

    pub fn running_steps(&self) -> usize {
        self.running.len()
    }

    fn downloads(&mut self) -> Option<String> {
        let total = self.downloaded + self.downloading.values().sum::<u64>();
        let has_news = std::mem::take(&mut self.has_new_download);
        match self.downloading.iter().max_by_key(|(_, arrived)| **arrived) {
            Some((name, _)) => Some(format!("{} downloaded, now {name}", bytes(total))),
            None => (has_news && total > 0).then(|| format!("{} downloaded", bytes(total))),
        }
    }

    fn steps(&self, now: Duration, seconds_left: Option<f32>) -> Option<String> {
        let mut text = format!("{} run", count(self.finished_steps, "step"));
        if let Some(seconds) = seconds_left {
            text += &format!(", about {} left", roughly(seconds));
        }
        let Some((label, start)) = self.running.first() else { return (self.finished_steps > 0).then_some(text) };
        let so_far = duration(now.saturating_sub(*start).as_secs_f32());
        let others =
            if self.running.len() > 1 { format!(", and {} more", self.running.len() - 1) } else { String::new() };
        Some(format!("{text}; running {} for {so_far}{others}", step_name(label)))
    }

    /// The line that is due. Within the first minute there is none for a command without steps or downloads.
    pub fn line(&mut self, now: Duration, seconds_left: Option<f32>) -> Option<String> {
        let parts: Vec<_> = self.downloads().into_iter().chain(self.steps(now, seconds_left)).collect();
        if parts.is_empty() {
            return (now.as_secs() >= MINUTE).then(|| format!("[{}] still working", clock(now)));
        }
        Some(format!("[{}] {}", clock(now), parts.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(number: u64) -> Label {
        let group = "torch212-cxx11-cu130-x86_64-linux-cp312".to_owned();
        Label { kind: "cicc", group, subject: format!("k{number}.cu 9.0") }
    }

    /// The lines, with their seconds, of a build whose steps follow each other and take equally long.
    fn log_of(steps: u64, each: Duration) -> Vec<(u64, String)> {
        let (mut status, mut lines) = (Status::default(), Vec::new());
        let (mut now, mut due) = (Duration::ZERO, next_line(Duration::ZERO));
        for label in (0..steps).map(label) {
            status.observe(&Event::Started(label.clone()), now);
            now += each;
            while due < now {
                lines.extend(status.line(due, None).map(|line| (due.as_secs(), line)));
                due = next_line(due);
            }
            status.observe(&Event::Finished { label, took: each, peak_memory: 0, why: String::new() }, now);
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
        let (mut status, at) = (Status::default(), Duration::from_secs);
        for number in 0..4 {
            status.observe(&Event::Started(label(number)), at(3600 + number));
        }
        status.observe(&Event::Failed(label(0)), at(3610));
        status.observe(&Event::Finished { label: label(2), took: at(9), peak_memory: 0, why: String::new() }, at(3611));
        assert_eq!(
            status.line(at(3660), Some(250.0)).unwrap(),
            "[1:01:00] 1 step run, about 4 min left; running cicc k1.cu 9.0 (torch212-cxx11-cu130-cp312) for 59 s, and 1 more"
        );
    }

    #[test]
    fn downloads_share_a_line_and_a_wait_is_not_silent() {
        let (mut status, at) = (Status::default(), Duration::from_secs);
        assert_eq!(status.line(at(10), None), None);
        for (name, bytes) in [("gcc", 1 << 20), ("nvcc", 1 << 20), ("nvcc", 2 << 20)] {
            status.observe(&Event::Download { name: name.to_owned(), bytes, total: None }, at(20));
        }
        status.observe(&Event::Downloaded { name: "gcc".to_owned() }, at(25));
        assert_eq!(status.line(at(30), None).unwrap(), "[0:30] 3.00 MiB downloaded, now nvcc");
        status.observe(&Event::Downloaded { name: "nvcc".to_owned() }, at(35));
        assert_eq!(status.line(at(60), None).unwrap(), "[1:00] 3.00 MiB downloaded");
        assert_eq!(status.line(at(120), None).unwrap(), "[2:00] still working");
    }
}
