//! Asks the compiler which names in the namespace `torch` are only those of `at`.
//!
//! `torch/types.h` has `using namespace at`, so `torch::kCUDA` is `at::kCUDA`. But where torch declares a name itself,
//! as it does for `torch::empty`, that hides the one in `at`. A probe makes a claim about each name, and the compiler
//! refuses the false ones.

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

/// Declarations, any of which compiles only if a name is an alias. The likeliest comes last.
fn claims(name: &str) -> Vec<String> {
    let (own, other) = (format!("torch::{name}"), spelling_of(name));
    let is_same_type = |arguments| format!("static_assert(std::is_same_v<{own}{arguments}, {other}{arguments}>);");
    // A class template can share its name with nothing else that its namespace declares.
    let is_undeclared = format!("namespace torch {{ template <char, long> struct {name}; }}");
    let is_only_in_at = format!("{is_undeclared} namespace cukiln_probe {{ using at::{name}; }}");
    match name {
        "Dtype" => vec![is_same_type("")],
        "optional" => vec![is_same_type("<int>")],
        "nullopt" => vec![format!("static_assert(&{own} == &{other});")],
        _ if OTHER_SPELLINGS.iter().any(|(known, _)| *known == name) => {
            vec![format!("static_assert({own} == {other});")]
        }
        // torch declares some types again, as with `using at::Tensor`.
        _ if name.starts_with(char::is_uppercase) => vec![is_only_in_at, is_same_type("")],
        _ => vec![is_only_in_at],
    }
}

/// The claims that the compiler has not refused, by the name that they are about.
type Claims = BTreeMap<String, Vec<String>>;

fn probe_text(headers: &BTreeSet<String>, claims: &Claims) -> Vec<u8> {
    let includes =
        headers.iter().map(String::as_str).chain(["type_traits"]).map(|header| format!("#include <{header}>\n"));
    let line =
        |(name, left): (&String, &Vec<String>)| Some(format!("#line 1 \"{}\"\n{}\n", marker(name), left.last()?));
    includes.chain(claims.iter().filter_map(line)).collect::<String>().into_bytes()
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
        let mut open: Claims = names.iter().map(|name| (name.clone(), claims(name))).collect();
        // A compiler may stop at its first errors, so only a probe that it accepts is an answer.
        while !open.is_empty() {
            let edits = Edits::from([(compile.source.clone(), probe_text(&headers, &open))]);
            let answers = bench.run(&edits, &[(compile.clone(), ())], complaints).await?;
            let Some(printed) = &*answers[0] else { break };
            let refused = open.iter_mut().filter(|(name, _)| printed.contains(&marker(name)));
            let is_explained = refused.filter_map(|(_, left)| left.pop()).count() > 0;
            open.retain(|_, left| is_explained && !left.is_empty());
        }
        names = open.into_keys().collect();
    }
    Ok(names)
}
