//! Holds back the notes that only repeat an earlier one for a further variant or CUDA source.

use std::collections::BTreeMap;

use crate::plan::VariantName;
use crate::util::join;

/// How many notes of one wording are shown.
const MOST_SHOWN: usize = 3;

/// The notes so far that have one wording.
#[derive(Default)]
struct Similar {
    number: usize,
    last: String,
}

/// The notes so far, by their wording.
#[derive(Default)]
pub(super) struct SimilarNotes(BTreeMap<String, Similar>);

/// A note without the names of variants and CUDA sources.
fn wording(note: &str) -> String {
    let is_name = |word: &str| word.ends_with(".cu") || word.contains("-linux") && word.parse::<VariantName>().is_ok();
    join(note.split(' ').filter(|word| !is_name(word.trim_matches([',', ':', '`']))), " ")
}

impl SimilarNotes {
    /// Counts a note that has not been given before, and says whether to show it.
    pub fn admit(&mut self, note: &str) -> bool {
        let similar = self.0.entry(wording(note)).or_default();
        similar.number += 1;
        note.clone_into(&mut similar.last);
        similar.number <= MOST_SHOWN
    }

    /// One note for each wording of which some were held back.
    pub fn held_back(self) -> impl Iterator<Item = String> {
        self.0.into_values().filter_map(|Similar { number, last }| match number.checked_sub(MOST_SHOWN + 1)? {
            0 => Some(last),
            more => Some(format!("{last} (and {more} more like it, which `--verbose` shows)")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_for_each_of_many_variants_or_sources_is_counted() {
        let of_variants = (0..50).map(|n| format!("`z` is not linked into torch2{n}-cxx11-cpu-x86_64-linux, so"));
        let of_sources = (0..4).map(|n| format!("src/k{n}.cu is one call"));
        let others = (0..5).map(|n| format!("torch 2.{n} is new"));
        let mut notes = SimilarNotes::default();
        assert_eq!(of_variants.chain(of_sources).chain(others).filter(|note| notes.admit(note)).count(), 3 + 3 + 5);
        assert_eq!(
            Vec::from_iter(notes.held_back()),
            [
                "`z` is not linked into torch249-cxx11-cpu-x86_64-linux, so (and 46 more like it, which `--verbose` shows)",
                "src/k3.cu is one call"
            ]
        );
    }
}
