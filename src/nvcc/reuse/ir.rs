//! Asks `cicc` for the IR of a preprocessed text.

use std::collections::BTreeMap;

use super::padding::padded;
use crate::capability::Capability;
use crate::digest::Digest;
use crate::error::Result;
use crate::event::Label;
use crate::nvcc::pipeline::PREPROCESSED;
use crate::nvcc::steps::Steps;
use crate::run::{Blob, Cache, Computation, Key, NodeContext, Output};
use crate::util::strings;

/// The IR and the launch stubs of a text, once it is padded.
///
/// It is `None` if `cicc` fails, for whatever reason. The full compile then succeeds, or reports the error as nvcc does.
pub(super) async fn of_text(
    context: &NodeContext,
    steps: Steps<'_>,
    capability: Capability,
    text: Blob,
) -> Result<Option<Output>> {
    let step = steps.ir(capability);
    let folders = strings(steps.unit.system_folders());
    let key = Key::of_own_work("pad").with("the folders", Digest::of_parts(&folders)).with("the text", text.digest);
    let work = move |cache: &Cache| {
        Ok(BTreeMap::from([(PREPROCESSED.to_owned(), cache.put(&padded(&cache.bytes(text)?, &folders))?)]))
    };
    let label = Label { kind: "pad", ..step.label.clone() };
    let padding = context.compute(Computation { label, key, inputs: vec![text], memory: 4 * text.size, work }).await?;
    Ok(context.run(step.with_input(PREPROCESSED, padding.file(PREPROCESSED)?)).await.ok())
}
