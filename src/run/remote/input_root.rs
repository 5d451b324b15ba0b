//! The tree of files that a worker is given, in the API's canonical form.

use std::collections::BTreeMap;

use bazel_remote_apis::build::bazel::remote::execution::v2::{Directory, DirectoryNode, FileNode};

use super::content::{CasDigest, Content};
use super::fault::{Answer, FaultKind};
use crate::util::{plain_parts, strings};

struct File {
    content: Content,
    is_executable: bool,
}

/// Folders by the parts of their paths. Each has its files by name.
pub(super) struct InputRoot(BTreeMap<Vec<String>, BTreeMap<String, File>>);

impl InputRoot {
    pub fn new() -> Self {
        Self(BTreeMap::from([(Vec::new(), BTreeMap::new())]))
    }

    /// Makes every folder on a path, so that `bin/../lib` leads somewhere. Gives the parts of the last.
    pub fn add_folder(&mut self, path: &str) -> Answer<Vec<String>> {
        let outside = || FaultKind::Rejected.because(format!("`{path}` is outside what a worker can be given"));
        if path.starts_with('/') {
            return Err(outside());
        }
        let written: Vec<_> = path.split('/').collect();
        let mut parts = Vec::new();
        for end in 1..=written.len() {
            parts = strings(plain_parts(written[..end].iter().copied()).ok_or_else(outside)?);
            self.0.entry(parts.clone()).or_default();
        }
        Ok(parts)
    }

    pub fn add_input(&mut self, path: &str, content: Content) -> Answer<()> {
        self.add(path, File { content, is_executable: false })
    }

    pub fn add_tool(&mut self, path: &str, content: Content) -> Answer<()> {
        self.add(path, File { content, is_executable: true })
    }

    fn add(&mut self, path: &str, file: File) -> Answer<()> {
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        let folder = self.add_folder(folder)?;
        self.0.entry(folder).or_default().insert(name.to_owned(), file);
        Ok(())
    }

    /// Gives the digest of the root, and adds every file and folder to `contents`.
    pub fn finish(self, contents: &mut Vec<Content>) -> CasDigest {
        let mut children = BTreeMap::<Vec<String>, Vec<DirectoryNode>>::new();
        let mut last = Content::of_message(&Directory::default()).digest;
        // Backwards, each folder comes before its parent, and the root comes last.
        for (mut path, files) in self.0.into_iter().rev() {
            let mut directory =
                Directory { directories: children.remove(&path).unwrap_or_default(), ..Default::default() };
            directory.directories.reverse();
            for (name, File { content, is_executable }) in files {
                let digest = Some(content.digest.into());
                directory.files.push(FileNode { name, digest, is_executable, ..Default::default() });
                contents.push(content);
            }
            let content = Content::of_message(&directory);
            last = content.digest;
            contents.push(content);
            if let Some(name) = path.pop() {
                children.entry(path).or_default().push(DirectoryNode { name, digest: Some(last.into()) });
            }
        }
        last
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn listing(digest: CasDigest, contents: &[Content]) -> String {
        let content = contents.iter().find(|content| content.digest == digest).unwrap();
        let directory = Directory::decode(content.bytes.clone()).unwrap();
        let files =
            directory.files.iter().map(|file| format!("{}{}", file.name, if file.is_executable { "*" } else { "" }));
        let folder = |folder: &DirectoryNode| {
            format!("{}({})", folder.name, listing(CasDigest::parse(folder.digest.as_ref()).unwrap(), contents))
        };
        crate::util::join(files.chain(directory.directories.iter().map(folder)), " ")
    }

    #[test]
    fn entries_are_sorted_and_every_folder_on_the_way_exists() {
        let mut root = InputRoot::new();
        root.add_tool("t/bin/../nvvm/cicc", Content::new("program")).unwrap();
        for path in ["b", "./a", "Z/c"] {
            root.add_input(path, Content::new(path)).unwrap();
        }
        for outside in ["/a", "/usr/a", "t/../../a"] {
            assert!(root.add_input(outside, Content::new("")).is_err(), "{outside}");
        }
        let mut contents = Vec::new();
        let digest = root.finish(&mut contents);
        assert_eq!(listing(digest, &contents), "a b Z(c) t(bin() nvvm(cicc*))");
    }
}
