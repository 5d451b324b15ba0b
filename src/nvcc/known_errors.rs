//! Recognises the compiler errors that come from the choice of gcc, and not from a mistake in the code.

use std::sync::LazyLock;

use regex::Regex;

const ADD_CSTDINT: &str =
    "add `#include <cstdint>` to the file with the error, since from gcc 13 other headers leave it out";

/// A type of `<cstdint>` that is not declared, in the words of nvcc's front end or of gcc. gcc's quotes follow the locale.
static UNDECLARED_INTEGER_TYPE: LazyLock<Regex> = LazyLock::new(|| {
    let name = "(std::)?u?int(8|16|32|64|ptr|max)_t";
    let of_nvcc = format!(r#"identifier "{name}" is undefined|namespace "std" has no member "{name}""#);
    let complaints = "does not name a type|was not declared|has not been declared|is not a member of|in namespace";
    Regex::new(&format!("error: ({of_nvcc}|['‘]{name}['’] ({complaints}))")).expect("the pattern is valid")
});

/// A failure whose way out is known. Each kind of project words that way out in its own settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KnownError {
    /// The toolkit's headers refuse the host compiler. `newest` is the last major version that they accept.
    GccTooNew { newest: u32 },
    /// A source uses `uint32_t` or the like without `<cstdint>`, which other headers included until gcc 12.
    MissingCstdint,
}

impl KnownError {
    /// The first that a compiler's or a build's output shows.
    pub fn read(printed: &str) -> Option<Self> {
        let newest_gcc = || printed.split_once("gcc versions later than ")?.1.split(' ').next()?.parse().ok();
        let lacks_cstdint = || UNDECLARED_INTEGER_TYPE.is_match(printed).then_some(Self::MissingCstdint);
        newest_gcc().map(|newest| Self::GccTooNew { newest }).or_else(lacks_cstdint)
    }

    /// The way out for a project whose variants cukiln's settings describe.
    pub fn help_for_project(self) -> String {
        match self {
            Self::GccTooNew { newest } => format!("set the variant's `gcc` to {newest} or older, or leave it out"),
            Self::MissingCstdint => format!(
                "{ADD_CSTDINT}. If you cannot, and it built with an older gcc, write `gcc = 12` for the variant"
            ),
        }
    }

    /// The way out for a command under `cukiln exec`.
    pub fn help_for_command(self) -> String {
        match self {
            Self::GccTooNew { newest } => format!(
                "this toolkit takes gcc {newest} at most. Unset CC and CXX and add `--cuda VERSION`, which fetches a \
                 gcc that fits, or name an older gcc in CC, CXX, CUDAHOSTCXX and NVCC_CCBIN"
            ),
            Self::MissingCstdint => {
                format!(
                    "{ADD_CSTDINT}. If you cannot edit it, set NVCC_APPEND_FLAGS, and for pip also CPPFLAGS, to \"-include cstdint\""
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compilers_words_are_recognised_and_other_errors_are_not() {
        for printed in [
            "d.cu(2): error: identifier \"uint64_t\" is undefined",
            "d.cu(2): error: namespace \"std\" has no member \"uintptr_t\"",
            "b.cpp:2:1: error: 'uint64_t' does not name a type",
            "b.cpp:3:6: error: ‘uintptr_t’ in namespace ‘std’ does not name a type",
            "b.cpp:4:11: error: 'uint8_t' was not declared in this scope",
            "b.cpp:4:27: error: 'uint32_t' is not a member of 'std'; did you mean 'wint_t'?",
        ] {
            assert_eq!(KnownError::read(printed), Some(KnownError::MissingCstdint), "{printed}");
        }
        let too_new = "error: #error -- unsupported GNU version! gcc versions later than 13 are not supported!";
        assert_eq!(KnownError::read(too_new), Some(KnownError::GccTooNew { newest: 13 }));
        for printed in
            ["a.cu(1): error: identifier \"my_uint8_t\" is undefined", "error: 'x' was not declared\n uint8_t y"]
        {
            assert_eq!(KnownError::read(printed), None, "{printed}");
        }
    }
}
