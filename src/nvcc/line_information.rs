//! Gives a caller's line information its real folder, so that a profiler finds a source with a relative path.

use std::collections::BTreeMap;
use std::path::Path;

use super::line_marker::needs_no_escape;
use super::pipeline::PTX;
use crate::digest::Digest;
use crate::error::Result;
use crate::event::Label;
use crate::run::{Blob, Cache, Computation, Key, NodeContext, OWN_FOLDER};

fn in_folder(ptx: &str, folder: &str) -> String {
    let (seen, real) = (format!("\"{OWN_FOLDER}/"), format!("\"{}/", folder.trim_end_matches('/')));
    let mend =
        |line: &str| if line.starts_with("\t.file\t") { line.replacen(&seen, &real, 1) } else { line.to_owned() };
    ptx.split_inclusive('\n').map(mend).collect()
}

/// The PTX as `cicc` would have written it in `folder`. `label` is that of the step which wrote it.
pub(super) async fn ptx_in_folder(context: &NodeContext, label: Label, ptx: Blob, folder: &Path) -> Result<Blob> {
    let Some(folder) = folder.to_str().filter(|folder| needs_no_escape(folder)).map(String::from) else {
        return Ok(ptx);
    };
    let key = Key::of_own_work("lines").with("the PTX", ptx.digest).with("the folder", Digest::of(&folder));
    let work = move |cache: &Cache| {
        Ok(BTreeMap::from([(PTX.to_owned(), cache.put(in_folder(&cache.text(ptx)?, &folder).as_bytes())?)]))
    };
    let label = Label { kind: "lines", ..label };
    context.compute(Computation { label, key, inputs: vec![ptx], memory: 3 * ptx.size, work }).await?.file(PTX)
}
