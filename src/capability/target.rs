//! Target lists, from `--arch` or a variant's `capabilities`: numbers, and names such as `Blackwell`.

use std::str::FromStr;

use super::facts::FACTS;
use super::{Capability, Device, Entry, Images, Toolkit, split_list};
use crate::error::nearest;
use crate::util::{env, string_form};

/// The list in `TORCH_CUDA_ARCH_LIST`. To torch, `native` means the same as no list: the visible GPUs.
pub(crate) fn torch_arch_list() -> Option<String> {
    env("TORCH_CUDA_ARCH_LIST").filter(|list| !list.trim().eq_ignore_ascii_case("native"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    Number(Entry),
    /// A row of the table of names.
    Name(usize),
    All,
}

/// A target list. What it stands for depends on the toolkit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Targets(Vec<Target>);

/// What one target stands for, before the floor and the toolkit take any of it away.
struct Expansion {
    name: String,
    members: Vec<Entry>,
    /// Whether the highest member that is left also gets PTX.
    ptx_on_highest: bool,
}

impl Target {
    fn expand(self, toolkit: &Toolkit) -> Expansion {
        match self {
            Self::Number(entry) => {
                Expansion { name: entry.capability.to_string(), members: vec![entry], ptx_on_highest: false }
            }
            Self::All => {
                let members = toolkit.default_list().entries().collect();
                Expansion { name: "All".to_owned(), members, ptx_on_highest: false }
            }
            Self::Name(row) => {
                let row = &FACTS.names[row];
                let entry = |device: &Device| Entry { capability: Capability::plain(*device), sass: true, ptx: false };
                let members = row.members.iter().map(entry).collect();
                Expansion { name: row.name.clone(), members, ptx_on_highest: row.ptx }
            }
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(token: &str) -> Result<Self, String> {
        if token.eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        if let Some(row) = FACTS.names.iter().position(|row| row.name.eq_ignore_ascii_case(token)) {
            return Ok(Self::Name(row));
        }
        token.parse().map(Self::Number).map_err(|error| {
            match nearest(token, FACTS.names.iter().map(|row| &*row.name)) {
                Some(name) => format!("`{token}` is not a capability or a family; did you mean `{name}`?"),
                None if token.parse::<super::Gpu>().is_ok() && !token.contains('.') => {
                    format!("{error}; `--gpu` takes product names")
                }
                None => error,
            }
        })
    }
}

impl FromStr for Targets {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let targets = split_list(list).map(Target::from_str).collect::<Result<Vec<_>, _>>()?;
        if targets.is_empty() {
            return Err("the target list is empty; write one like `8.0 9.0+PTX`, or leave it out".to_owned());
        }
        Ok(Self(targets))
    }
}

impl std::fmt::Display for Targets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = |target: &Target| match target {
            Target::Number(entry) => entry.to_string(),
            Target::Name(row) => FACTS.names[*row].name.clone(),
            Target::All => "All".to_owned(),
        };
        f.write_str(&crate::util::join(self.0.iter().map(text), " "))
    }
}

string_form!(Targets);

impl Targets {
    /// Splits the list into lists of one target each. A name gives one for each member that the toolkit has.
    pub(crate) fn split(&self, toolkit: &Toolkit) -> Vec<Self> {
        let members = |target: &Target| match Self(vec![*target]).expand(toolkit, None) {
            Ok(images) => images.entries().map(Target::Number).collect(),
            Err(_) => vec![*target],
        };
        self.0.iter().flat_map(members).map(|target| Self(vec![target])).collect()
    }

    /// One list with the targets of several, if there are any.
    pub(crate) fn joined(lists: Vec<Self>) -> Option<Self> {
        (!lists.is_empty()).then(|| Self(lists.into_iter().flat_map(|list| list.0).collect()))
    }

    /// The images that the list asks of a toolkit. Targets are demands, so one that can't be met is an error.
    pub fn expand(&self, toolkit: &Toolkit, floor: Option<Device>) -> Result<Images, String> {
        let refusal = |capability: Capability| match floor {
            Some(floor) if capability.device.canonical() < floor.canonical() => {
                Some(format!("lies below min-capability {floor}"))
            }
            _ if toolkit.compiles(capability) => None,
            _ => Some(toolkit.why_not(capability).unwrap_or_else(|| {
                format!("is known to no CUDA toolkit (the nearest is {})", Toolkit::nearest_known(capability.device))
            })),
        };
        let mut images = Images::default();
        for target in &self.0 {
            let Expansion { name, members, ptx_on_highest } = target.expand(toolkit);
            let mut left: Vec<Entry> =
                members.iter().copied().filter(|entry| refusal(entry.capability).is_none()).collect();
            let Some(highest) = left.last_mut() else {
                let reason = members.first().and_then(|entry| refusal(entry.capability)).unwrap_or_default();
                return Err(format!("target `{name}` {reason}"));
            };
            highest.ptx |= ptx_on_highest;
            let respell = |entry: Entry| Entry { capability: entry.capability.spelled_for(toolkit.version), ..entry };
            images.extend(left.into_iter().map(respell));
        }
        Ok(images)
    }
}
