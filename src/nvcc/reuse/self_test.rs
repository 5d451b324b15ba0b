//! Has a `cicc` prove, with a file's own flags and architecture, that its IR can stand for its PTX.
//!
//! NVIDIA documents neither the options that write the IR nor its format. So no toolkit is trusted by its version.
//! The test compiles a tiny text without headers, and takes a third of a second.

use super::padding::padded;
use crate::capability::Capability;
use crate::error::Result;
use crate::nvcc::pipeline::{PREPROCESSED, PTX, STUB};
use crate::nvcc::steps::{IR, SELF_TEST, Steps};
use crate::run::{Blob, Key, NodeContext, Output};

const TEXT: &str = include_str!("self_test.ii");
/// The folder of the header in [`TEXT`].
const FRAMEWORK: &str = "torch/";

/// Edits to [`TEXT`], each as the old and the new, of kinds that change the PTX and that are easily left out of an IR.
const EDITS: [(&str, &str); 7] = [
    ("'a', 'd', 'd'", "'m', 'u', 'l'"),
    ("+__builtin_nanf", "-__builtin_nanf"),
    ("long long one", "__int128 one"),
    ("aligned(4)", "aligned(8)"),
    ("maxnreg(40)", "maxnreg(48)"),
    ("unroll 2", "unroll 4"),
    ("const int* in, int* out", "const int* __restrict__ in, int* __restrict__ out"),
];

/// Runs one `cicc` command on the test's texts.
struct Trial<'a> {
    context: &'a NodeContext,
    steps: Steps<'a>,
    capability: Capability,
    /// Whether the texts that are compared lose the names of their folders.
    is_relocated: bool,
}

impl Trial<'_> {
    async fn full(&self, text: &str) -> Result<Output> {
        self.context.run(self.steps.self_test(self.capability, PTX, SELF_TEST).with_input(PREPROCESSED, text)).await
    }

    async fn ir(&self, text: &str) -> Result<Output> {
        self.context.run(self.steps.self_test(self.capability, IR, SELF_TEST).with_input(PREPROCESSED, text)).await
    }

    /// The PTX of [`TEXT`] with its files in other folders.
    async fn ptx_when_moved(&self) -> Result<Blob> {
        let step = self.steps.self_test(self.capability, PTX, &format!("/moved/{SELF_TEST}"));
        let text = TEXT.replace("# 1 \"", "# 1 \"/moved/").replace("# 2 \"", "# 2 \"/moved/");
        self.context.run(step.with_input(PREPROCESSED, &*text)).await?.file(PTX)
    }

    async fn passes(&self) -> Result<bool> {
        let full = self.full(TEXT).await?;
        if self.is_relocated && self.ptx_when_moved().await? != full.file(PTX)? {
            return Ok(false);
        }
        let padded = String::from_utf8_lossy(&padded(TEXT.as_bytes(), &[FRAMEWORK.to_owned()])).into_owned();
        // With `-G`, the physical lines reach the PTX, so texts that are equal once padded may still differ in it.
        if self.full(&padded).await?.files != full.files || self.ir(&padded).await?.file(STUB)? != full.file(STUB)? {
            return Ok(false);
        }
        let ir = self.ir(TEXT).await?.file(IR)?;
        for (old, new) in EDITS {
            let edited = TEXT.replace(old, new);
            if self.ir(&edited).await?.file(IR)? == ir && self.full(&edited).await?.file(PTX)? != full.file(PTX)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Whether equal IR may be taken for equal PTX. The answer is cached, and serves all files with the same flags.
pub(super) async fn passes(
    context: &NodeContext,
    steps: Steps<'_>,
    capability: Capability,
    is_relocated: bool,
) -> Result<bool> {
    let results = &context.runner.results;
    let command = results.key(&steps.self_test(capability, PTX, SELF_TEST).action)?;
    let key = Key::of_own_work(if is_relocated { "self-test with other folders" } else { "self-test" })
        .with("cicc", command.digest());
    let _alone = context.runner.exclusive(&key).await;
    if let Some(has_passed) = results.list(&key)?.pop() {
        return Ok(has_passed);
    }
    let trial = Trial { context, steps, capability, is_relocated };
    match trial.passes().await {
        Ok(has_passed) => results.add_to_list(&key, has_passed, 1, |_, _| true),
        // A `cicc` that lacks an option and one that was killed may look alike, so this answer is not kept.
        Err(_) => Ok(false),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_edit_changes_the_text() {
        for (old, _) in super::EDITS {
            assert_eq!(super::TEXT.matches(old).count(), 1, "{old}");
        }
    }
}
