//! Finds items of `cuda-flags` and `cxx-flags` that hold several flags, such as `"-O3 --use_fast_math"`.

use super::{Flag, Language, Section};
use crate::error::Diagnostic;
use crate::nvcc::{Fate, NvccFlag, fate_in_gcc, fate_in_nvcc};
use crate::util::join;

/// What is wrong with a section's flags.
#[derive(Default)]
pub(crate) struct JoinedFlags {
    /// The items that a compiler would refuse.
    pub mistakes: Vec<Diagnostic>,
    /// The items that compile, and lose a flag.
    pub warnings: Vec<Diagnostic>,
}

impl JoinedFlags {
    /// Looks at the flags that a section's sources are compiled with.
    pub fn of(section: &Section) -> Self {
        let has = |language: Language| section.src.iter().any(|path| Language::of(path) == Some(language));
        let mut found = Self::default();
        if has(Language::Cxx) {
            for item in &section.cxx_flags {
                found.check(item, &item.text, fate_in_gcc);
            }
        }
        if has(Language::Cuda) {
            // An option and its value are two items here, and are judged together.
            let mut index = 0;
            for flag in NvccFlag::parse(section.cuda_flags.iter().map(|item| &item.text)) {
                index += flag.words().count();
                found.check(&section.cuda_flags[index - 1], &join(flag.words(), " "), fate_in_nvcc);
            }
        }
        found
    }

    fn check(&mut self, item: &Flag, text: &str, fate_of: fn(&[String]) -> Option<Fate>) {
        if !item.text.trim().contains(char::is_whitespace) {
            return;
        }
        let Some(words) = shlex::split(text).filter(|words| words.len() > 1) else { return };
        let Some(fate) = fate_of(&words) else { return };
        let split = join(words.iter().map(|word| format!("{word:?}")), ", ");
        let consequence = match fate {
            Fate::Refused => "the compiler would refuse it",
            Fate::Swallowed => "only the first flag in it counts",
        };
        let diagnostic = Diagnostic::new(format!("`{text}` is passed as one argument, so {consequence}"))
            .at(&item.span, "")
            .help(format!("split it: {split}"));
        match fate {
            Fate::Refused => self.mistakes.push(diagnostic),
            Fate::Swallowed => self.warnings.push(diagnostic),
        }
    }
}
