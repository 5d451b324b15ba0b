//! Errors and warnings: what happened, where, and what to do about it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A config file, kept so that a message can quote it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct SourceFile {
    pub name: String,
    pub text: String,
}

/// Its name is enough to tell most files apart, and is far shorter than its text.
impl std::hash::Hash for SourceFile {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// A place in a config file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub file: Arc<SourceFile>,
    pub range: Range<usize>,
}

/// A place that a message points at, and the words beside it, which may be none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct SpanLabel {
    span: Span,
    text: String,
}

/// A compiler that ended by itself with an error about its input. No other failure says anything about the code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Refusal {
    pub exit_status: i32,
    pub stdout: String,
    pub stderr: String,
    /// The GPU architecture that it compiled for, where that is known.
    pub architecture: Option<String>,
}

/// One message for the user.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    /// What happened, without the place or the help.
    pub message: String,
    labels: Vec<SpanLabel>,
    /// Another program's output.
    detail: String,
    help: Option<String>,
    pub(crate) refusal: Option<Box<Refusal>>,
}

impl Diagnostic {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), labels: Vec::new(), detail: String::new(), help: None, refusal: None }
    }

    /// Points at a place in a file, if there is one. All labels share one file.
    pub(crate) fn at<'a>(mut self, span: impl Into<Option<&'a Span>>, label: impl Into<String>) -> Self {
        if let Some(span) = span.into() {
            self.labels.push(SpanLabel { span: span.clone(), text: label.into() });
        }
        self
    }

    /// Adds another program's output, which is shown as it is.
    pub(crate) fn detail(mut self, text: impl Into<String>) -> Self {
        self.detail = text.into().trim_end().to_owned();
        self
    }

    /// Says what happened in other words, and keeps the rest.
    pub(crate) fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// Says what to do.
    pub(crate) fn help(mut self, text: impl Into<String>) -> Self {
        self.help = Some(text.into());
        self
    }

    /// The other program's output, or an empty string.
    pub fn detail_text(&self) -> &str {
        &self.detail
    }

    /// An error in what the user wrote or asked for.
    pub(crate) fn input(self) -> Error {
        Error::new(ErrorKind::Input, vec![self])
    }

    /// A build or a check that failed.
    pub(crate) fn failed(self) -> Error {
        Error::new(ErrorKind::Failed, vec![self])
    }

    /// The text for a terminal or a log, without the credentials that a quoted line may hold.
    pub fn render(&self, warning: bool, colour: bool) -> String {
        let level = if warning { Level::WARNING } else { Level::ERROR };
        let mut group = Group::with_title(level.primary_title(&self.message));
        if let Some(first) = self.labels.first() {
            let file = &first.span.file;
            let marks = self.labels.iter().map(|SpanLabel { span, text }| {
                let text = if text.is_empty() { None } else { Some(text) };
                AnnotationKind::Primary.span(span.range.clone()).label(text)
            });
            group = group.element(Snippet::source(&file.text).path(&file.name).annotations(marks));
        }
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let mut text = renderer.render(&[group]);
        if !self.detail.is_empty() {
            text = format!("{text}\n{}", self.detail);
        }
        if let Some(help) = &self.help {
            text = format!("{text}\n  = help: {help}");
        }
        crate::util::redact(&text)
    }
}

/// Whose fault an error is, which decides the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A build or a check failed.
    Failed,
    /// Bad input or usage.
    Input,
    /// Ctrl-C or SIGTERM.
    Interrupted,
    /// The time that `--deadline` gave has run out.
    Deadline,
}

/// One or more messages that end a command.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Error {
    /// Whose fault it is.
    pub kind: ErrorKind,
    /// What to show. Empty where a check has already said why it failed.
    pub diagnostics: Vec<Diagnostic>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, diagnostics: Vec<Diagnostic>) -> Self {
        Self { kind, diagnostics }
    }

    /// The end of a command by Ctrl-C or SIGTERM.
    pub(crate) fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, vec![Diagnostic::new("interrupted; finished steps are kept")])
    }

    /// The end of a command by `--deadline`.
    pub(crate) fn deadline() -> Self {
        let diagnostic = Diagnostic::new("stopped at the deadline; finished steps are kept");
        Self::new(ErrorKind::Deadline, vec![diagnostic.help("run the command again with the same cache to go on")])
    }

    /// Whether it only reports that compilers refused their input.
    pub(crate) fn is_refusal(&self) -> bool {
        !self.diagnostics.is_empty() && self.diagnostics.iter().all(|found| found.refusal.is_some())
    }

    /// What the compilers that refused their input have printed on stderr.
    pub(crate) fn compilers_output(&self) -> String {
        self.diagnostics.iter().filter_map(|found| found.refusal.as_ref()).map(|refusal| &*refusal.stderr).collect()
    }

    /// Changes each of its messages, as to add help.
    pub(crate) fn map(self, change: impl FnMut(Diagnostic) -> Diagnostic) -> Self {
        Self::new(self.kind, self.diagnostics.into_iter().map(change).collect())
    }

    /// `Ok` if nothing was found, else one error that reports all of it.
    pub(crate) fn unless_empty(kind: ErrorKind, found: Vec<Diagnostic>) -> Result<()> {
        if found.is_empty() { Ok(()) } else { Err(Self::new(kind, found)) }
    }

    /// One error from many. A compiler's text is shown once, however many architectures and variants gave it.
    pub(crate) fn combined(errors: Vec<Self>) -> Self {
        let all_input = errors.iter().all(|error| error.kind == ErrorKind::Input);
        let mut distinct = Vec::<Diagnostic>::new();
        for found in errors.into_iter().flat_map(|error| error.diagnostics) {
            let has_detail = !found.detail.is_empty();
            let is_repeat = distinct.iter().any(|seen| *seen == found || (has_detail && seen.detail == found.detail));
            if !is_repeat {
                distinct.push(found);
            }
        }
        let kind = if all_input { ErrorKind::Input } else { ErrorKind::Failed };
        Self::new(kind, distinct)
    }

    /// What happened, without places or help, for use inside another message.
    pub(crate) fn summary(&self) -> String {
        crate::util::join(self.diagnostics.iter().map(|found| &found.message), "; ")
    }

    /// 1 for a failed build or check, 2 for bad input, 3 for a deadline, and 130 for an interruption.
    pub fn exit_status(&self) -> u8 {
        match self.kind {
            ErrorKind::Failed => 1,
            ErrorKind::Input => 2,
            ErrorKind::Deadline => 3,
            ErrorKind::Interrupted => 130,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<_> = self.diagnostics.iter().map(|diagnostic| diagnostic.render(false, false)).collect();
        f.write_str(&texts.join("\n\n"))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        let diagnostic = Diagnostic::new(error.to_string());
        let elsewhere = "`--out`, CUKILN_CACHE_DIR and CUKILN_TOOLCHAIN_DIR choose other folders";
        let diagnostic = match error.kind() {
            StorageFull | QuotaExceeded => diagnostic.help(format!("free some space; {elsewhere}")),
            ReadOnlyFilesystem | PermissionDenied => diagnostic.help(format!("check its permissions; {elsewhere}")),
            _ if error.to_string().contains("Too many open files") => {
                diagnostic.help("raise the limit with `ulimit -n`, or lower `--jobs`")
            }
            _ => diagnostic,
        };
        diagnostic.failed()
    }
}

impl From<walkdir::Error> for Error {
    fn from(error: walkdir::Error) -> Self {
        std::io::Error::other(crate::util::causes(&error)).into()
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Diagnostic::new(format!("cannot convert JSON: {error}")).failed()
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Diagnostic::new(format!("internal error: {error}")).help("this is a bug in cukiln; please report it").failed()
    }
}

/// The candidate that `word` is most likely a mistyping of.
pub(crate) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let distance_to = |candidate: &str| strsim::damerau_levenshtein(&word, &candidate.to_lowercase());
    let scored = candidates.into_iter().map(|candidate| (distance_to(candidate), candidate));
    // A third of its letters may be wrong.
    let close = scored.filter(|(distance, candidate)| *distance <= candidate.len().div_ceil(3));
    close.min().map(|(_, candidate)| candidate)
}

/// "did you mean", or else the whole choice.
pub(crate) fn suggest(word: &str, candidates: &[&str]) -> String {
    match nearest(word, candidates.iter().copied()) {
        Some(found) => format!("did you mean `{found}`?"),
        None if candidates.is_empty() => "there is none to choose from".to_owned(),
        None => format!("choose from {}", candidates.join(", ")),
    }
}
