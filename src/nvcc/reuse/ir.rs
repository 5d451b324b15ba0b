//! Asks `cicc` for the IR of a preprocessed text.

use std::collections::BTreeMap;

use super::padding::padded;
use super::setting::Setting;
use crate::capability::Capability;
use crate::digest::Digest;
use crate::error::Result;
use crate::event::Label;
use crate::nvcc::pipeline::{PREPROCESSED, STUB};
use crate::nvcc::steps::Steps;
use crate::run::{Blob, Cache, Computation, Key, NodeContext, Output};

/// The IR and the launch stubs of a text, once it is padded and relocated.
///
/// It is `None` if `cicc` fails, for whatever reason. The full compile then succeeds, or reports the error as nvcc does.
pub(super) async fn of_text(
    context: &NodeContext,
    steps: Steps<'_>,
    capability: Capability,
    text: Blob,
    setting: &Setting,
) -> Result<Option<Output>> {
    let step = steps.ir(capability, &setting.source, &setting.module_id);
    let (folders, relocation) = (setting.framework_folders.clone(), setting.relocation.clone());
    let all_folders = Digest::of(format!("{folders:?}{relocation:?}"));
    let key = Key::of_own_work("pad").with("the folders", all_folders).with("the text", text.digest);
    let work = move |cache: &Cache| {
        let compared = relocation.text(padded(&cache.bytes(text)?, &folders));
        Ok(BTreeMap::from([(PREPROCESSED.to_owned(), cache.put(&compared)?)]))
    };
    let label = Label { kind: "pad", ..step.label.clone() };
    let padding = context.compute(Computation { label, key, inputs: vec![text], memory: 4 * text.size, work }).await?;
    Ok(context.run(step.with_input(PREPROCESSED, padding.file(PREPROCESSED)?)).await.ok())
}

/// What [`of_text`] gave, with the real folders in its launch stubs and its messages.
pub(super) fn with_real_folders(cache: &Cache, mut output: Output, setting: &Setting) -> Result<Output> {
    let relocation = &setting.relocation;
    if !relocation.is_empty() {
        let stubs = relocation.undo(&cache.text(output.file(STUB)?)?);
        output.files.insert(STUB.to_owned(), cache.put(stubs.as_bytes())?);
        output.provenance.messages = output.provenance.messages.iter().map(|text| relocation.undo(text)).collect();
    }
    Ok(output)
}
