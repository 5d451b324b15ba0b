//! The `authors` and `maintainers` of `[project]`, as lists in the manner of RFC 5322.

use email_address::EmailAddress;
use pyproject_toml::Contact;

use super::warnings::Warnings;

/// What RFC 5322 allows in a name before an address only between quotes.
const SPECIALS: &str = "()<>[]:;@\\,.\"";
/// What would divide a name that stands alone in a list.
const DIVIDERS: &str = ",\"";

/// The two fields of one role.
pub(super) struct People {
    /// Those who have no address.
    pub names: String,
    /// The others.
    pub addresses: String,
}

fn quoted_if_it_has(name: &str, characters: &str) -> String {
    if !name.contains(|c| characters.contains(c)) {
        return name.to_owned();
    }
    format!("\"{}\"", name.replace('\\', "\\\\").replace('"', "\\\""))
}

impl People {
    /// `role` is the key that lists them.
    pub fn of(role: &str, contacts: Option<&[Contact]>, warnings: &mut Warnings) -> Self {
        let mut names = Vec::new();
        let mut addresses = Vec::new();
        for contact in contacts.unwrap_or_default() {
            let mut email = contact.email();
            // The crate also accepts a name before the address.
            if let Some(wrong) = email.take_if(|email| !EmailAddress::is_valid(email) || email.ends_with('>')) {
                let message = format!("`{wrong}` in `{role}` is not an email address, so it is left out");
                warnings.add(role, message, "write one like `jane@example.org`");
            }
            match (contact.name(), email) {
                (Some(name), Some(email)) => addresses.push(format!("{} <{email}>", quoted_if_it_has(name, SPECIALS))),
                (None, Some(email)) => addresses.push(email.to_owned()),
                (Some(name), None) => names.push(quoted_if_it_has(name, DIVIDERS)),
                (None, None) => {}
            }
        }
        Self { names: names.join(", "), addresses: addresses.join(", ") }
    }
}
