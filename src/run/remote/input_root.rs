//! The tree of files that a worker is given, in the API's canonical form.

use std::collections::{BTreeMap, HashMap};

use bazel_remote_apis::build::bazel::remote::execution::v2::{Directory, DirectoryNode, FileNode};

use super::content::{CasDigest, Content};
use super::fault::{Answer, FaultKind};
use crate::util::{plain_parts, strings};

struct File {
    digest: CasDigest,
    /// It is `None` for a file that the server is known to have.
    content: Option<Content>,
    is_executable: bool,
}

pub(super) struct InputRoot {
    /// By the parts of their paths. Each has its files by name.
    folders: BTreeMap<Vec<String>, BTreeMap<String, File>>,
    /// The parts of each path that has been added, since thousands of headers lie in a few folders.
    known_paths: HashMap<String, Vec<String>>,
}

impl InputRoot {
    pub fn new() -> Self {
        Self { folders: BTreeMap::from([(Vec::new(), BTreeMap::new())]), known_paths: HashMap::new() }
    }

    /// Makes every folder on a path, so that `bin/../lib` leads somewhere. Gives the parts of the last.
    pub fn add_folder(&mut self, path: &str) -> Answer<Vec<String>> {
        if let Some(parts) = self.known_paths.get(path) {
            return Ok(parts.clone());
        }
        let outside = || FaultKind::Rejected.because(format!("`{path}` is outside what a worker can be given"));
        if path.starts_with('/') {
            return Err(outside());
        }
        let written: Vec<_> = path.split('/').collect();
        let mut parts = Vec::new();
        for end in 1..=written.len() {
            parts = strings(plain_parts(written[..end].iter().copied()).ok_or_else(outside)?);
            self.folders.entry(parts.clone()).or_default();
        }
        self.known_paths.insert(path.to_owned(), parts.clone());
        Ok(parts)
    }

    pub fn add_input(&mut self, path: &str, content: Content) -> Answer<()> {
        self.add(path, File { digest: content.digest, content: Some(content), is_executable: false })
    }

    /// Adds an input that the server has, and that therefore need not be read or asked after.
    pub fn add_known_input(&mut self, path: &str, digest: CasDigest) -> Answer<()> {
        self.add(path, File { digest, content: None, is_executable: false })
    }

    pub fn add_tool(&mut self, path: &str, content: Content) -> Answer<()> {
        self.add(path, File { digest: content.digest, content: Some(content), is_executable: true })
    }

    fn add(&mut self, path: &str, file: File) -> Answer<()> {
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        let folder = self.add_folder(folder)?;
        let digest = file.digest;
        match self.folders.entry(folder).or_default().insert(name.to_owned(), file) {
            Some(other) if other.digest != digest => {
                Err(FaultKind::Rejected.because(format!("a step needs two different files at `{path}`")))
            }
            _ => Ok(()),
        }
    }

    /// Gives the digest of the root, and adds every folder, and every file that the server may lack, to `contents`.
    pub fn finish(self, contents: &mut Vec<Content>) -> CasDigest {
        let mut children = BTreeMap::<Vec<String>, Vec<DirectoryNode>>::new();
        let mut last = Content::of_message(&Directory::default()).digest;
        // Backwards, each folder comes before its parent, and the root comes last.
        for (mut path, files) in self.folders.into_iter().rev() {
            let mut directory =
                Directory { directories: children.remove(&path).unwrap_or_default(), ..Default::default() };
            directory.directories.reverse();
            for (name, File { digest, content, is_executable }) in files {
                let digest = Some(digest.into());
                directory.files.push(FileNode { name, digest, is_executable, ..Default::default() });
                contents.extend(content);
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
        assert!(root.add_input("Z/../b", Content::new("another")).is_err());
        let mut contents = Vec::new();
        let digest = root.finish(&mut contents);
        assert_eq!(listing(digest, &contents), "a b Z(c) t(bin() nvvm(cicc*))");
    }
}
