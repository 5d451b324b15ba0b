//! Asks the compiler which names in the namespace `torch` are only those of `at`.
//!
//! `torch/types.h` has `using namespace at`, so `torch::Tensor` is `at::Tensor`. But where torch declares a name itself,
//! as it does for `torch::empty`, that hides the one in `at`. A class template can share its name with nothing else in a
//! namespace. So a probe declares one for each name, and the compiler refuses just those that torch has declared.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::headers::{Weight, weight_of};
use super::names::{OTHER_SPELLINGS, spelling_of};
use super::source::Source;
use super::trial::Before;
use crate::advise::workbench::{Compile, Edits, Workbench};
use crate::error::Result;
use crate::run::NodeContext;

/// The file name under which the compiler reports a name's line of the probe.
fn marker(name: &str) -> String {
    format!("cukiln-probe-{name}-line")
}

fn probe_text(headers: &BTreeSet<String>, names: &BTreeSet<String>) -> Vec<u8> {
    let mut text: String = headers.iter().map(|header| format!("#include <{header}>\n")).collect();
    text += "#include <type_traits>\n";
    for name in names {
        let (other, own) = (spelling_of(name), format!("torch::{name}"));
        let claim = match name.as_str() {
            "Dtype" => format!("static_assert(std::is_same_v<{own}, {other}>);"),
            "optional" => format!("static_assert(std::is_same_v<{own}<int>, {other}<int>>);"),
            "nullopt" => format!("static_assert(&{own} == &{other});"),
            _ if OTHER_SPELLINGS.iter().any(|(known, _)| known == name) => format!("static_assert({own} == {other});"),
            _ => format!("namespace torch {{ template <char, long> struct {name}; }}"),
        };
        text += &format!("#line 1 \"{}\"\n{claim}\n", marker(name));
    }
    text.into_bytes()
}

/// What the compiler says of a probe that it refuses.
async fn complaints(context: NodeContext, compile: Arc<Compile>, (): ()) -> Result<Option<String>> {
    let result = match compile.partial().filter(|partial| partial.is_cuda()) {
        Some(partial) => partial.run_front_end(&context).await,
        None => compile.run(&context).await.map(drop),
    };
    match result {
        Err(error) if error.is_refusal() => Ok(Some(error.compilers_output())),
        result => result.map(|()| None),
    }
}

/// Those of the `torch::` names in some sources that are aliases in the torch of every variant.
pub(super) async fn find(
    bench: &Workbench<'_>,
    before: &[Arc<Before>],
    sources: &BTreeMap<String, Source>,
) -> Result<BTreeSet<String>> {
    let with_umbrella = sources.values().filter(|source| source.has_umbrella());
    let mut names: BTreeSet<_> = with_umbrella.flat_map(|source| source.names.in_torch.iter().cloned()).collect();
    // The probe takes the place of the source that reads the most, once for each torch.
    let mut hosts = BTreeMap::new();
    let mut by_size: Vec<_> = before.iter().collect();
    by_size.sort_by_key(|before| before.reading.lines);
    for before in by_size {
        let compile = &before.built.compile;
        if sources[&compile.source].has_umbrella() && bench.files.texts.contains_key(&compile.source) {
            hosts.insert(compile.variant.torch, before);
        }
    }
    if hosts.is_empty() {
        names.clear();
    }
    for host in hosts.into_values() {
        let compile = &host.built.compile;
        let included = host.reading.includes.iter().map(|(_, header)| header);
        let mut headers: BTreeSet<_> =
            included.filter(|header| weight_of(header) > Some(Weight::Types)).cloned().collect();
        // Another source may have this one, and so see further names.
        headers.insert("torch/all.h".to_owned());
        // A compiler may stop at its first errors, so only a probe that it accepts is an answer.
        while !names.is_empty() {
            let edits = Edits::from([(compile.source.clone(), probe_text(&headers, &names))]);
            let answers = bench.run(&edits, &[(compile.clone(), ())], complaints).await?;
            let Some(printed) = &*answers[0] else { break };
            let asked = names.len();
            names.retain(|name| !printed.contains(&marker(name)));
            if names.len() == asked {
                names.clear();
            }
        }
    }
    Ok(names)
}
