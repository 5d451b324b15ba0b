//! Makes a translation unit of another build system's call of gcc, so that its compile can be repeated.

use std::sync::Arc;

use crate::config::Language;
use crate::nvcc::{Compilers, Gcc, Invocation, Naming, Programs, TranslationUnit, UnitMaker, module_id};
use crate::run::{Mounts, Runner};

/// What a C++ source is expected to take until it has been measured.
const EXPECTED_SECONDS: f32 = 10.0;
/// The options that only say what to write, and those among them that take the next word.
const OUTPUT_OPTIONS: [&str; 4] = ["-c", "-MD", "-MMD", "-MP"];
const OUTPUT_OPTIONS_WITH_VALUE: [&str; 4] = ["-o", "-MF", "-MT", "-MQ"];

/// The source and the other flags of a call that compiles one source to an object.
fn source_and_flags(arguments: &[String]) -> Option<(String, Vec<String>)> {
    let (mut sources, mut flags, mut words) = (Vec::new(), Vec::new(), arguments.iter());
    while let Some(word) = words.next() {
        if OUTPUT_OPTIONS_WITH_VALUE.contains(&word.as_str()) {
            words.next();
        } else if !word.starts_with('-') && Language::of(word).is_some() {
            sources.push(word.clone());
        } else if !OUTPUT_OPTIONS.contains(&word.as_str()) {
            flags.push(word.clone());
        }
    }
    let [source] = sources.try_into().ok()?;
    arguments.iter().any(|word| word == "-c").then_some((source, flags))
}

/// It is `None` for a call that is no such compile, as a link is not.
pub(crate) async fn unit_of_gcc(runner: &Arc<Runner>, invocation: &Invocation) -> Option<TranslationUnit> {
    let (source, flags) = source_and_flags(&invocation.arguments)?;
    let programs = Programs {
        name: invocation.program.clone(),
        mounts: Mounts { folder: invocation.folder.clone(), is_callers: true, ..Mounts::default() },
        gcc: Gcc::Installed(invocation.program.clone()),
        nvcc_home: None,
        other_ptxas: None,
        environment: invocation.environment.clone().into_iter().collect(),
    };
    let compilers = Compilers::discover(runner, programs).await.ok()?;
    let naming = Naming { label: source.clone(), owner: "its own build".to_owned(), module_id: module_id("", &source) };
    UnitMaker::new(&compilers).for_gcc(source, flags, EXPECTED_SECONDS, &Arc::default(), naming).ok()
}
