//! An action: one command with its environment, inputs and outputs, as plain data.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::shipping::Shipping;
use super::{Blob, Mounts};
use crate::digest::Digest;
use crate::util::strings;

/// Where a command keeps its temporary files.
pub const TEMPORARY: &str = ".cukiln/tmp";
/// The name of the output that holds what the command printed on stdout and then stderr.
pub const STDOUT: &str = "-";

/// The name under which compilers record their working folder in debug information.
pub const OWN_FOLDER: &str = "/proc/self/cwd";

/// Where a command finds the programs that it starts by name.
pub const PROGRAM_PATH: &str = "/usr/bin:/bin:/usr/local/bin";

/// What every command finds in its environment. Nothing of the caller's gets in.
const ENVIRONMENT: [(&str, &str); 5] = [
    ("PATH", PROGRAM_PATH),
    ("LC_ALL", "C"),
    ("PWD", OWN_FOLDER),
    ("TMPDIR", TEMPORARY),
    ("SOURCE_DATE_EPOCH", "315532800"),
];

fn usual_environment() -> Vec<(String, String)> {
    ENVIRONMENT.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

/// All that an executor needs to run one command, and all that its key is made from.
#[derive(Clone, Debug)]
pub struct Action {
    /// The program and its arguments.
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    pub mounts: Arc<Mounts>,
    /// The programs and libraries whose contents belong in the key.
    pub tools: Vec<String>,
    /// The files that are put into its folder, by name.
    pub inputs: Vec<(String, Input)>,
    /// The names of the files that it must leave.
    pub outputs: Vec<String>,
    /// `None` for a command that reads its inputs alone, and does not see the project.
    pub reads: Option<Arc<Reads>>,
    /// The lines of its stderr that hold this are dropped.
    pub noise: Option<&'static str>,
    /// What lets it run on a remote worker, although it sees the project.
    pub shipping: Option<Shipping>,
}

impl Action {
    /// A command that depends on nothing but its program so far.
    pub fn new(mounts: &Arc<Mounts>, command: Vec<String>, outputs: &[&str]) -> Self {
        Self {
            tools: strings(command.first()),
            command,
            env: usual_environment(),
            mounts: mounts.clone(),
            inputs: Vec::new(),
            outputs: strings(outputs),
            reads: None,
            noise: None,
            shipping: None,
        }
    }

    /// Takes back all variables that have been set.
    pub fn reset_environment(&mut self) {
        self.env = usual_environment();
    }

    /// Sets a variable of its environment.
    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.env.retain(|(other, _)| other != name);
        self.env.push((name.to_owned(), value.to_owned()));
    }

    /// The lazy define, which its command lacks.
    pub(super) fn lazy_define(&self) -> Option<&LazyDefine> {
        self.reads.as_ref()?.lazy_define.as_ref()
    }

    /// The arguments that its program is given.
    pub(super) fn arguments(&self) -> impl Iterator<Item = String> {
        let define = self.lazy_define().map(|define| format!("-D{}={}", define.name, define.value));
        self.command[1..].iter().cloned().chain(define)
    }

    /// What its command printed on stderr, less its [`Self::noise`].
    pub(super) fn without_noise(&self, stderr: String) -> String {
        let Some(noise) = self.noise else { return stderr };
        stderr.split_inclusive('\n').filter(|line| !line.contains(noise)).collect()
    }
}

/// A file that is put into an action's folder.
#[derive(Clone, Debug)]
pub enum Input {
    /// A short text that cukiln supplies.
    Text(Arc<str>),
    /// An output of an earlier step.
    Blob(Blob),
}

impl From<Blob> for Input {
    fn from(blob: Blob) -> Self {
        Self::Blob(blob)
    }
}

impl From<&str> for Input {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl Input {
    pub(super) fn digest(&self) -> Digest {
        match self {
            Self::Text(text) => Digest::of(text.as_bytes()),
            Self::Blob(blob) => blob.digest,
        }
    }
}

/// How to learn which other files a command read.
#[derive(Clone, Debug, Default)]
pub struct Reads {
    /// The Makefile rules in which the command lists them.
    pub depfile: Option<&'static str>,
    /// Those of the assembler, which also lists its temporary input and names that it never opened.
    pub assembler_depfile: Option<&'static str>,
    /// The include path, where a new file could shadow one of them. The folders that gcc prints are added to it.
    pub search: Vec<String>,
    /// Files that the command reads without listing them, such as options files.
    pub named_files: Vec<String>,
    pub lazy_define: Option<LazyDefine>,
    /// The macros of the command line, as `#define` lines.
    pub definitions: String,
    /// Whether the key holds what the preprocessor has just made of the source, which shows every file that it found.
    pub is_keyed_by_text: bool,
}

/// A macro that is defined on the command line, and that only the results of the steps which use it depend on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LazyDefine {
    pub name: String,
    pub value: String,
}
