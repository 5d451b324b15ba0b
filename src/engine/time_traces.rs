//! Keeps the traces of the sources whose flags have `--fdevice-time-trace`.
//!
//! Each comes from a compile of its own, so that the object is that of a build without the flag.

use std::path::Path;
use std::sync::Arc;

use crate::error::{Diagnostic, ErrorKind, Result};
use crate::event::Event;
use crate::frontend::ProjectSource;
use crate::nvcc::{Compiled, record_time_traces};
use crate::run::{Graph, Node, NodeContext};
use crate::util::write_atomic_with;
use crate::written::TraceFolder;

async fn keep(context: &NodeContext, source: &ProjectSource, folder: &TraceFolder) -> Result<()> {
    let traces = match record_time_traces(context, &source.unit).await {
        Err(error) if error.is_refusal() || error.kind == ErrorKind::Input => {
            let message = format!("nvcc gives no time trace of {} for {}", source.spec.path, source.variant());
            context.tell(Event::Warning(Diagnostic::new(message).detail(error.to_string())));
            return Ok(());
        }
        traces => traces?,
    };
    for (ending, blob) in traces {
        let mut trace = context.cache().open(blob)?;
        write_atomic_with(&folder.place(&source.spec.path, &ending)?, |file| std::io::copy(&mut trace, file))?;
    }
    context.tell(Event::Note(folder.note()));
    Ok(())
}

/// Adds a node for each source that asks for a trace. It waits for the source's compile, which reports any error in it.
pub(super) fn add(graph: &mut Graph, root: &Path, sources: &[Arc<ProjectSource>], compiles: &[Node<Compiled>]) {
    for (source, compile) in sources.iter().zip(compiles).filter(|(source, _)| source.wants_time_trace) {
        let (owned, folder) = (source.clone(), TraceFolder::new(root, source.variant()));
        let work = move |context, _: Arc<Compiled>| async move { keep(&context, &owned, &folder).await };
        graph.add(source.variant(), 0.0, *compile, work);
    }
}
