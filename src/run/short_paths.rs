//! Short names for toolchains' folders in a compiler's message, as in `<torch-2.12>/include/ATen/Tensor.h`.

use std::path::{Path, PathBuf};

/// What ends a path in a compiler's message. The files of a toolchain have none of these in their names.
const PATH_ENDS: [char; 9] = [' ', '\n', ':', '(', ')', ',', '"', '\'', '`'];
/// How each line of a legend begins.
const LEGEND: &str = "  = note: <";

/// Folders, each with its short name.
pub(crate) struct ShortPaths(Vec<(String, PathBuf)>);

/// A relative path in `folder` without detours such as `bin/..`. One through a link stays, since it leads elsewhere.
fn without_detours(folder: &Path, path: &str) -> String {
    let Some((detour, rest)) = path.rsplit_once("/../") else { return path.to_owned() };
    let mut parts = Vec::new();
    for part in detour.split('/').chain([".."]).filter(|part| !["", "."].contains(part)) {
        if part != ".." {
            parts.push(part);
        } else if parts.pop().is_none() {
            return path.to_owned();
        }
    }
    let real = |path: &str| folder.join(path).canonicalize().ok();
    if real(&parts.join("/")) != real(&format!("{detour}/..")) {
        return path.to_owned();
    }
    parts.push(rest);
    parts.join("/")
}

impl ShortPaths {
    pub fn new(folders: impl IntoIterator<Item = (String, PathBuf)>) -> Self {
        Self(folders.into_iter().collect())
    }

    /// Puts the short names in place of their folders.
    pub fn shorten(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (name, folder) in &self.0 {
            let prefix = format!("{}/", folder.display());
            let mut pieces = text.split(&prefix);
            let mut shortened = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                let (path, after) = piece.split_at(piece.find(PATH_ENDS).unwrap_or(piece.len()));
                shortened += &format!("<{name}>/{}{after}", without_detours(folder, path));
            }
            text = shortened;
        }
        text
    }

    /// A line for each short name in a shortened text, which gives its folder.
    pub fn legend(&self, shortened: &str) -> Vec<String> {
        let used = self.0.iter().filter(|(name, _)| shortened.contains(&format!("<{name}>/")));
        used.map(|(name, folder)| format!("{LEGEND}{name}> is {}", folder.display())).collect()
    }

    /// Whether a line is one of a legend, and not of the message above it.
    pub fn is_legend(line: &str) -> bool {
        line.starts_with(LEGEND)
    }

    /// A shortened text with its legend below it.
    pub fn with_legend(&self, shortened: &str) -> String {
        [vec![shortened.trim_end().to_owned()], self.legend(shortened)].concat().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_path_leads_to_the_same_file() {
        let store = tempfile::Builder::new().prefix("my (tools)").tempdir().unwrap();
        let gcc = store.path().join("gcc");
        for folder in ["bin", "lib/deep"] {
            fs_err::create_dir_all(gcc.join(folder)).unwrap();
        }
        std::os::unix::fs::symlink("lib/deep", gcc.join("link")).unwrap();
        let paths = ShortPaths::new([("gcc-13".to_owned(), gcc.clone()), ("torch".to_owned(), "/unused".into())]);
        let gcc = gcc.display();
        for (path, short) in [
            ("bin/../lib/deep/../a.h", "lib/a.h"),
            ("bin/../a.h", "a.h"),
            ("link/../a.h", "link/../a.h"),
            ("bin/../../a.h", "bin/../../a.h"),
        ] {
            let shortened = paths.shorten(&format!("{gcc}/{path}:3: from src/../k.cu, {gcc}-other/b.h\n"));
            let expected =
                format!("<gcc-13>/{short}:3: from src/../k.cu, {gcc}-other/b.h\n  = note: <gcc-13> is {gcc}");
            assert_eq!(paths.with_legend(&shortened), expected);
        }
    }
}
