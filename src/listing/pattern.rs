//! A glob over a project's paths, which also knows the folders that cannot hold a match.

use globset::{GlobBuilder, GlobMatcher};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// In a pattern, `*` stays in one folder and `**` goes into all.
pub(crate) struct Pattern {
    text: String,
    whole: GlobMatcher,
    /// A glob for each leading part of the pattern, as far as each stands for exactly one part of a path.
    parts: Vec<GlobMatcher>,
    /// The most parts that a match can have, unless `**` allows any number.
    depth: Option<usize>,
}

fn matcher(text: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(GlobBuilder::new(text).literal_separator(true).build()?.compile_matcher())
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, globset::Error> {
        // A part that is no glob by itself is the start of an alternative such as `{a/b,c}`.
        let parts = text.split('/').map_while(|part| matcher(part).ok().filter(|_| !part.contains("**"))).collect();
        let depth = (!text.contains("**")).then(|| text.split('/').count());
        Ok(Self { text: text.to_owned(), whole: matcher(text)?, parts, depth })
    }

    pub fn has_wildcard(text: &str) -> bool {
        text.contains(WILDCARDS)
    }

    /// The folder that it names before its first wildcard.
    pub fn folder(&self) -> &str {
        let literal = self.text.split(WILDCARDS).next().unwrap_or_default();
        literal.rsplit_once('/').map_or(".", |(folder, _)| folder)
    }

    /// The most parts that a match can have, if there is a bound.
    pub fn depth(&self) -> Option<usize> {
        self.depth
    }

    /// It as a regular expression over a path's bytes.
    pub fn regex(&self) -> &str {
        self.whole.glob().regex().trim_start_matches("(?-u)")
    }

    pub fn matches(&self, path: &str) -> bool {
        self.whole.is_match(path)
    }

    /// Whether it matches a path or a folder that holds it.
    pub fn covers(&self, path: &str) -> bool {
        std::path::Path::new(path).ancestors().any(|path| self.whole.is_match(path))
    }

    /// Whether something in or below a folder can match.
    pub fn enters(&self, folder: &str) -> bool {
        self.depth.is_none_or(|depth| folder.split('/').count() < depth)
            && self.parts.iter().zip(folder.split('/')).all(|(glob, part)| glob.is_match(part))
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn only_the_folders_that_can_hold_a_match_are_entered() {
        for (text, entered) in [
            ("*.cu", ""),
            ("a*/*.cu", "a"),
            ("{a,b}/*/x.cu", "a a/c b"),
            ("a/**/*.cu", "a a/c a/c/d"),
            ("{a/c,b}/*.cu", "a a/c b z"),
        ] {
            let pattern = Pattern::new(text).unwrap();
            let folders = ["a", "a/c", "a/c/d", "b", "z"].into_iter().filter(|folder| pattern.enters(folder));
            assert_eq!(Vec::from_iter(folders).join(" "), entered, "{text}");
        }
    }
}
