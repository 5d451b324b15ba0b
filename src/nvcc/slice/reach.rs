//! Decides which items are kept, by following names from the roots.

use rustc_hash::{FxHashMap, FxHashSet};

use super::items::{Item, Unit, What};
use super::lex::{Name, Token, implicit, word};

/// Host code makes a kernel template exist by launching or naming it, however indirectly, and even if it never runs.
/// So each function that leads to one is a root, with its body.
fn keep_launchers(unit: &mut Unit) {
    // By name, the outermost namespaces in which something of that name leads to a kernel.
    let mut leads = FxHashMap::<Name, FxHashSet<Option<Name>>>::default();
    let mut found = vec![false; unit.items.len()];
    loop {
        let mut grew = false;
        for (index, item) in unit
            .items
            .iter()
            .enumerate()
            .filter(|(_, item)| !item.own && matches!(item.what, What::Function | What::Kernel))
        {
            let (tokens, home) = (&unit.tokens[item.tokens.clone()], item.scopes.first().copied());
            let visible = |there: &Option<Name>| {
                there.is_none_or(|there| Some(there) == home || tokens.iter().any(|token| token.name == there))
            };
            let reaches = |token: &Token| {
                token.name == word::LAUNCH
                    || !leads.is_empty() && leads.get(&token.name).is_some_and(|homes| homes.iter().any(visible))
            };
            if found[index] || !(item.what == What::Kernel || tokens.iter().any(reaches)) {
                continue;
            }
            found[index] = true;
            // A constructor or an operator is reached through its class. A function that is no template is a root itself.
            let names = if item.names.is_empty() {
                item.class.map_or(&item.names, |class| &unit.items[class].names)
            } else {
                &item.names
            };
            for name in names.iter().filter(|_| item.is_template) {
                grew |= leads.entry(*name).or_default().insert(home);
            }
        }
        if !grew {
            break;
        }
    }
    for index in (0..found.len()).filter(|index| found[*index]) {
        let item = &mut unit.items[index];
        if !item.is_template {
            (item.root, item.body) = (true, None);
            if let Some(class) = item.class {
                unit.items[class].root = true;
            }
        }
    }
}

/// Marks the names in an item's own text: not those of its removed body, nor those of its member functions.
fn mention(unit: &Unit, index: usize, live: &mut [bool]) {
    let item = &unit.items[index];
    let members = unit.items[index + 1..]
        .iter()
        .take_while(|member| member.class == Some(index))
        .map(|member| member.tokens.clone());
    let mut at = item.tokens.start;
    for gap in members
        .chain(item.body.iter().map(|(body, _)| body.clone()))
        .chain(std::iter::once(item.tokens.end..item.tokens.end))
    {
        unit.tokens[at..gap.start].iter().for_each(|token| live[token.name as usize] = true);
        at = gap.end;
    }
    item.scopes.iter().for_each(|name| live[*name as usize] = true);
    live[super::items::NEVER as usize] = false;
}

/// Sets `kept` on the items of all passes, with one set of live names.
pub(super) fn mark(units: &mut [Unit], names: usize) {
    let (mut live, mut is_class) = (vec![false; names], vec![false; names]);
    implicit().for_each(|name| live[name as usize] = true);
    units.iter_mut().for_each(keep_launchers);
    // A class is in use only if something names it. That does not hold for an alias, whose type has other names too.
    for (what, value) in [(What::Class, true), (What::Alias, false)] {
        let items = units.iter().flat_map(|unit| &unit.items).filter(|item| item.what == what);
        items.flat_map(|item| &item.names).for_each(|name| is_class[*name as usize] = value);
    }
    let matters = |item: &Item, live: &[bool]| {
        let is_live = |name: &Name| live[*name as usize];
        let types_in_use = || item.types.iter().all(|name| is_live(name) || !is_class[*name as usize]);
        item.root
            || (item.names.is_empty() || item.names.iter().any(is_live))
                && item.scopes.iter().all(is_live)
                && types_in_use()
    };
    let mut grew = true;
    while std::mem::take(&mut grew) {
        for unit in units.iter_mut() {
            // Code refers to what stands before it, so going backwards settles most in one round.
            for index in (0..unit.items.len()).rev() {
                let item = &unit.items[index];
                if !item.kept && item.class.is_none_or(|class| unit.items[class].kept) && matters(item, &live) {
                    mention(unit, index, &mut live);
                    (unit.items[index].kept, grew) = (true, true);
                }
            }
        }
    }
}
