//! Reads product names as nvidia-smi prints them: a product of `facts.toml`, and then words for its edition.
//!
//! Every word must be known, since one more can make another GPU: `RTX 3050` is 8.6, and `RTX 3050 A` is 8.9.

use std::sync::LazyLock;

use super::Device;
use super::facts::FACTS;

/// Words that tell no two products apart. `Quadro` is not one: `Quadro RTX 6000` is not `RTX 6000 Ada`.
const BRANDS: [&str; 6] = ["nvidia", "geforce", "tesla", "grid", "jetson", "agx"];
/// No real name is longer, and the search takes quadratic time.
const MOST_WORDS: usize = 32;

/// A product of the table, ready to be compared.
struct Product {
    device: Device,
    name: &'static str,
    words: Vec<String>,
    /// Its words without spaces, so that `RTX2080Ti` fits too.
    joined: String,
}

static PRODUCTS: LazyLock<Vec<Product>> = LazyLock::new(|| {
    let mut products = Vec::new();
    for row in &FACTS.gpus {
        for name in &row.products {
            let words = words(name);
            products.push(Product { device: row.device, name, joined: words.concat(), words });
        }
    }
    products
});

/// The name of each product of the table.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    PRODUCTS.iter().map(|product| product.name)
}

/// The words of a name in lower case, without brands.
fn words(name: &str) -> Vec<String> {
    let lower = name.to_ascii_lowercase();
    let parts = lower.split(|c: char| c.is_whitespace() || "-_()".contains(c));
    parts.filter(|word| !word.is_empty() && !BRANDS.contains(word)).map(String::from).collect()
}

/// Whether a word is a number with one of some units.
fn has_unit(word: &str, units: &[&str]) -> bool {
    let unit = word.trim_start_matches(|c: char| c.is_ascii_digit());
    unit.len() < word.len() && units.contains(&unit)
}

/// How many of the first words make up one thing that can be said of a product without changing its capability.
fn edition_length(rest: &[String], device: Device) -> Option<usize> {
    let is_memory = |word: &str| has_unit(word, &["gb", "g"]);
    let is_vgpu_profile = |word: &str| has_unit(word, &["a", "b", "c", "q"]);
    let is_its_architecture =
        |word: &str| FACTS.names.iter().any(|row| row.name.eq_ignore_ascii_case(word) && row.members.contains(&device));
    match rest {
        // As in `MIG 1g.5gb`.
        [mig, _profile] if mig == "mig" => Some(2),
        // As in `80 GB` and `1-10C`.
        [number, next, ..] if has_unit(number, &[""]) && (next == "gb" || is_vgpu_profile(next)) => Some(2),
        [word, ..] if is_memory(word) || is_vgpu_profile(word) || is_its_architecture(word) => Some(1),
        _ => {
            let mut editions = FACTS.editions.iter().map(|edition| words(edition));
            editions.find(|edition| rest.starts_with(edition)).map(|edition| edition.len())
        }
    }
}

fn is_edition(mut rest: &[String], device: Device) -> bool {
    while let Some(length) = edition_length(rest, device) {
        rest = &rest[length..];
    }
    rest.is_empty()
}

/// The device that a name stands for, and the name to show: as in the table, or as given if it also names an edition.
pub(super) fn named(text: &str) -> Option<(Device, &str)> {
    let given = words(text);
    if given.len() > MOST_WORDS {
        return None;
    }
    for length in (1..=given.len()).rev() {
        let (first, rest) = given.split_at(length);
        let joined = first.concat();
        let Some(product) = PRODUCTS.iter().find(|product| product.joined == joined) else { continue };
        let name = if rest.is_empty() { product.name } else { text.trim() };
        return is_edition(rest, product.device).then_some((product.device, name));
    }
    None
}

/// The products whose names have every word of a text, such as the three with `RTX 6000`.
pub(super) fn containing(text: &str) -> Vec<(Device, &'static str)> {
    let given = words(text);
    let has_model_number = given.iter().any(|word| word.contains(|c: char| c.is_ascii_digit()));
    if !has_model_number && given.len() < 2 {
        return Vec::new();
    }
    let has_all = |product: &&Product| given.iter().all(|word| product.words.contains(word));
    let products = PRODUCTS.iter().filter(has_all);
    products.map(|product| (product.device, product.name)).collect()
}
