//! Lets sources find the generated registration header by any path that leads to it under kernel-builder.
//!
//! There it is a file of the project, such as `torch-ext/registration.h`. cukiln never writes among the sources, so
//! it gives the compiler an include folder from which the same path leads to the generated header.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::project_path;
use crate::framework::Conventions;
use crate::nvcc::GENERATED;

/// The generated headers and their include folders.
#[derive(Default)]
pub(super) struct Registration {
    /// The texts, by their paths in [`GENERATED`].
    pub headers: Vec<(String, String)>,
    pub include_folders: Vec<String>,
}

/// A folder that lies `depth` levels down, with `/` at its end.
fn nested(depth: usize) -> String {
    "nested/".repeat(depth)
}

impl Registration {
    /// `spellings` are the paths by which sources include the header, such as `../torch-ext/registration.h`.
    pub fn new(conventions: &Conventions, spellings: &BTreeSet<String>) -> Self {
        let Some(header) = &conventions.registration else { return Self::default() };
        let mut headers = BTreeMap::from([(header.name.to_owned(), header.text.to_owned())]);
        let mut include_folders = BTreeSet::from([GENERATED.to_owned()]);
        let mut add_forwarder = |path: String| {
            let up = "../".repeat(path.matches('/').count());
            headers.entry(path).or_insert(format!("#include \"{up}{}\"\n", header.name));
        };
        for spelling in spellings {
            let depth = spelling.split('/').filter(|part| *part == "..").count();
            let folder = nested(depth);
            let Ok(found_at) = project_path(&format!("{folder}{spelling}")) else { continue };
            add_forwarder(found_at);
            // A folder exists only if it has a file.
            add_forwarder(format!("{folder}{}", header.name));
            include_folders.insert(format!("{GENERATED}/{folder}").trim_end_matches('/').to_owned());
        }
        Self { headers: headers.into_iter().collect(), include_folders: include_folders.into_iter().collect() }
    }
}
