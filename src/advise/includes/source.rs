//! One source over all of its variants, with the weight that it is being tried at.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::headers::{self, Weight, is_umbrella, weight_of};
use super::names::Names;
use super::trial::{Before, NO_GAIN};
use crate::advise::project_files::ProjectFiles;

pub(super) struct Source {
    pub path: String,
    /// The files that it reads in any variant, and that a patch may change.
    pub files: BTreeSet<String>,
    /// Each `#include` in those that some variant obeys, as the file and the header.
    pub includes: BTreeSet<(String, String)>,
    /// The header whose `#include` in the source leads to the first heavy one.
    pub way_to_heavy: Option<String>,
    /// The names in those files. They are read only if there is a heavy header.
    pub names: Names,
    /// The C headers whose overloads it uses, and gets only through a heavy header.
    overloading: BTreeSet<&'static str>,
    torch_headers: PathBuf,
    pub weight: Weight,
    /// Why it cannot have a lighter one.
    pub obstacle: Option<String>,
}

impl Source {
    /// The sources of some compiles, by their paths.
    pub fn gather(compiles: &[Arc<Before>], files: &ProjectFiles) -> BTreeMap<String, Self> {
        let mut sources = BTreeMap::new();
        for Before { built, reading } in compiles.iter().map(|before| &**before) {
            let path = &built.compile.source;
            let source = sources.entry(path.clone()).or_insert_with(|| Self {
                path: path.clone(),
                files: BTreeSet::new(),
                includes: BTreeSet::new(),
                way_to_heavy: reading.way_to_heavy.clone(),
                names: Names::default(),
                overloading: BTreeSet::new(),
                torch_headers: reading.torch_headers.clone().unwrap_or_default(),
                weight: Weight::Unchanged,
                obstacle: None,
            });
            source.overloading.extend(&reading.needed_overloading);
            source.files.extend(reading.files.iter().cloned());
            source.includes.extend(reading.includes.iter().cloned());
        }
        let mut names = BTreeMap::new();
        for source in sources.values_mut().filter(|source| !source.heavy_headers().is_empty()) {
            for file in &source.files {
                source.names.add(names.entry(file.clone()).or_insert_with(|| Names::of(&files.texts[file])));
            }
        }
        sources
    }

    /// The heavy headers that its files include.
    pub fn heavy_headers(&self) -> Vec<String> {
        let heavy = self.includes.iter().map(|(_, header)| header).filter(|header| weight_of(header).is_some());
        BTreeSet::from_iter(heavy).into_iter().cloned().collect()
    }

    /// The files that include those.
    pub fn heavy_files(&self) -> impl Iterator<Item = &String> {
        self.includes.iter().filter(|(_, header)| weight_of(header).is_some()).map(|(file, _)| file)
    }

    pub fn has_umbrella(&self) -> bool {
        self.includes.iter().any(|(_, header)| is_umbrella(header))
    }

    /// The headers that it has at its weight, in place of all heavy ones. Those that it keeps are among them.
    pub fn needed_headers(&self) -> Vec<String> {
        let heavy = self.heavy_headers();
        let (kept, dropped): (Vec<_>, Vec<_>) = heavy.iter().partition(|header| weight_of(header) <= Some(self.weight));
        let replacements = headers::replacements(self.weight, &dropped, &self.names, &self.torch_headers);
        let overloading = self.overloading.iter().filter(|_| !dropped.is_empty()).map(|header| (*header).to_owned());
        let needed: BTreeSet<_> = kept.into_iter().cloned().chain(replacements).chain(overloading).collect();
        needed.into_iter().collect()
    }

    /// Takes the first weight from `least` on at which it would include something else than at all others so far.
    fn settle_at(&mut self, least: Weight) {
        let weights: BTreeSet<_> = self.heavy_headers().iter().filter_map(|header| weight_of(header)).collect();
        let is_worth_trying = |weight: &Weight| {
            let drops_some = weights.last().is_some_and(|heaviest| heaviest > weight);
            let is_new = *weight != Weight::TensorAndContext || weights.contains(weight);
            *weight >= least && drops_some && is_new
        };
        let lighter = [Weight::Tensor, Weight::TensorAndContext, Weight::Types, Weight::Frontend];
        self.weight = lighter.into_iter().find(is_worth_trying).unwrap_or(Weight::Unchanged);
    }

    /// Takes the lightest weight, at which the `aliases` among its names are spelt without `torch::`.
    pub fn start(&mut self, aliases: &BTreeSet<String>) {
        self.names.in_at.extend(self.names.in_torch.extract_if(.., |name| aliases.contains(name)));
        self.settle_at(Weight::Tensor);
    }

    /// Gives up its weight, for this reason.
    pub fn take_next_weight(&mut self, why: String) {
        tracing::debug!(source = self.path, weight = ?self.weight, why, "refused");
        // That heavier headers gain nothing says less than what was wrong with the lighter ones.
        if self.obstacle.is_none() || why != NO_GAIN {
            self.obstacle = Some(why);
        }
        self.settle_at(match self.weight {
            Weight::Tensor => Weight::TensorAndContext,
            Weight::TensorAndContext => Weight::Types,
            Weight::Types => Weight::Frontend,
            Weight::Frontend | Weight::Unchanged => Weight::Unchanged,
        });
    }
}
