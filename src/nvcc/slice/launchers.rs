//! Finds the headers' host functions that bring kernels into being, whose bodies must therefore stay.
//!
//! Host code makes a kernel template exist by launching or naming it, however indirectly, and even if it never runs.

use rustc_hash::{FxHashMap, FxHashSet};

use super::items::{Item, Unit, What};
use super::lex::{Name, Token, word};

/// Follows names back from kernels and launches.
#[derive(Default)]
struct Search {
    /// By name, the outermost namespaces in which a template of that name leads to a kernel.
    leads: FxHashMap<Name, FxHashSet<Option<Name>>>,
    found: FxHashSet<usize>,
}

impl Search {
    fn reaches(&self, unit: &Unit, item: &Item) -> bool {
        let (tokens, home) = (&unit.tokens[item.tokens.clone()], item.namespaces.first().copied());
        let visible = |there: &Option<Name>| {
            item.own || there.is_none_or(|there| Some(there) == home || tokens.iter().any(|token| token.name == there))
        };
        tokens.iter().any(|token| self.leads.get(&token.name).is_some_and(|homes| homes.iter().any(visible)))
    }

    fn run(&mut self, unit: &Unit, considered: impl Fn(&Item) -> bool) {
        let mut grew = true;
        while std::mem::take(&mut grew) {
            for (index, item) in unit.items.iter().enumerate().filter(|(_, item)| considered(item)) {
                let launches = || {
                    item.what == What::Kernel
                        || unit.tokens[item.tokens.clone()].iter().any(|token| token.name == word::LAUNCH)
                };
                if self.found.contains(&index) || !(launches() || !self.leads.is_empty() && self.reaches(unit, item)) {
                    continue;
                }
                self.found.insert(index);
                // A constructor or an operator is reached through its class. Calling what is no template makes nothing new.
                let names = if item.names.is_empty() {
                    item.class.map_or(&item.names, |class| &unit.items[class].names)
                } else {
                    &item.names
                };
                for name in names.iter().filter(|_| item.is_template || item.what == What::Class) {
                    grew |= self
                        .leads
                        .entry(*name)
                        .or_default()
                        .insert(item.namespaces.first().copied().filter(|_| !item.own));
                }
            }
        }
    }
}

/// Whether a library's template could instantiate some of this code without naming it.
fn can_be_called_back(item: &Item, tokens: &[Token]) -> bool {
    let generic_lambda = |(at, pair): (usize, &[Token])| {
        let parameters = || tokens[at + 1..].iter().take_while(|token| token.name != word::OPEN_BRACE);
        // `a[i] < b` has the shape of `[&]<class T>`, but an index follows a name.
        let captures = || {
            tokens[..at]
                .iter()
                .rposition(|token| token.name == word::OPEN_BRACKET)
                .is_some_and(|open| open == 0 || !tokens[open - 1].is_word || tokens[open - 1].name == word::RETURN)
        };
        pair[0].name == word::CLOSE_BRACKET
            && (pair[1].name == word::LESS
                || pair[1].name == word::OPEN_PAREN && parameters().any(|token| token.name == word::AUTO))
            && captures()
    };
    let plain_function =
        matches!(item.what, What::Function | What::Kernel) && !item.names.is_empty() && item.owners.is_empty();
    !plain_function && tokens.iter().any(|token| matches!(token.name, word::TEMPLATE | word::AUTO))
        || tokens.windows(2).enumerate().any(generic_lambda)
}

pub(super) fn keep(unit: &mut Unit) {
    let is_library_function = |item: &Item| !item.own && matches!(item.what, What::Function | What::Kernel);
    let mut search = Search::default();
    search.run(unit, is_library_function);
    // These make their kernels whether or not the project uses them.
    let roots: Vec<_> = search.found.iter().copied().filter(|index| !unit.items[*index].is_template).collect();
    let mut templates_matter =
        !roots.is_empty() || unit.items.iter().any(|item| item.own && search.reaches(unit, item));
    search.run(unit, |item| item.own || item.is_template && is_library_function(item));
    let own_launchers =
        search.found.iter().map(|index| &unit.items[*index]).filter(|item| item.own && item.what != What::Kernel);
    templates_matter |=
        own_launchers.into_iter().any(|item| can_be_called_back(item, &unit.tokens[item.tokens.clone()]));
    // Where a launch may lie behind a callback, no name shows the way to it, and every template keeps its body.
    for (index, item) in unit.items.iter_mut().enumerate() {
        if search.found.contains(&index) || templates_matter && item.is_template {
            item.body = None;
        }
    }
    for index in roots {
        for index in [index].into_iter().chain(unit.items[index].class) {
            unit.items[index].root = true;
        }
    }
}
