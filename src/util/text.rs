//! Making and reading small pieces of text.

use std::fmt::Display;

/// The items as text, with a separator between them.
pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Each item as a `String`.
pub fn strings<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// How many names a message lists.
pub const MOST_LISTED: usize = 20;

/// The first [`MOST_LISTED`] of some names, each on an indented line.
pub fn listed(names: impl IntoIterator<Item = String>) -> String {
    let mut lines: Vec<_> = names.into_iter().collect();
    if lines.len() > MOST_LISTED {
        let more = lines.len() - MOST_LISTED;
        lines.truncate(MOST_LISTED);
        lines.push(format!("and {more} more"));
    }
    join(lines.iter().map(|line| format!("  {line}")), "\n")
}

/// A size for people, such as "1.50 MiB".
pub fn bytes(number: u64) -> String {
    indicatif::HumanBytes(number).to_string()
}

/// Reads `512M`, `4 GiB`, `100MB` or a number of bytes. `MB` is decimal; `M` and `MiB` are binary.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &lower[number.len()..];
    let scale = match unit {
        "" | "b" => Some(1.0),
        _ => "kmgt".find(&unit[..1]).and_then(|power| match &unit[1..] {
            "" | "i" | "ib" => Some(1024f64.powi(power as i32 + 1)),
            "b" => Some(1000f64.powi(power as i32 + 1)),
            _ => None,
        }),
    };
    match (number.trim().parse::<f64>(), scale) {
        (Ok(number), Some(scale)) if number * scale >= 1.0 => Ok((number * scale) as u64),
        _ => Err(format!("`{text}` is not a size; write one like `512MiB` or `4GB`")),
    }
}

/// Takes the user, password, conda token and query out of every URL in a text.
pub fn redact(text: &str) -> String {
    let word = |word: &str| {
        let Some((before, rest)) = word.split_once("://") else { return word.to_owned() };
        let url = rest.trim_end_matches(|c: char| c.is_whitespace() || ")'\"`,:".contains(c));
        let after = &rest[url.len()..];
        let (user, place) = url.rsplit_once('@').unwrap_or(("", url));
        // Either a password has a `?` or a query has an `@`, so either side may be secret.
        if user.contains('?') {
            return format!("{before}://***{after}");
        }
        let mut parts: Vec<_> = place.split('?').next().unwrap_or_default().split('/').collect();
        if parts.len() > 2 && parts[1] == "t" {
            parts.drain(1..3);
        }
        format!("{before}://{}{after}", parts.join("/"))
    };
    text.split_inclusive(char::is_whitespace).map(word).collect()
}

/// An error with its causes, and without credentials.
pub fn causes(error: &dyn std::error::Error) -> String {
    redact(&join(std::iter::successors(Some(error), |error| error.source()), ": "))
}

/// Makes text safe between tags and in an attribute with double quotes.
pub fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Pretty JSON with a final newline.
pub fn json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn urls_lose_their_credentials() {
        let text = "no (https://me:p@ss@mirror.example/t/SECRET/conda/a.conda?key=SECRET): b@c\n";
        assert_eq!(super::redact(text), "no (https://mirror.example/conda/a.conda): b@c\n");
        for url in ["https://host/a?user=me@example.org&token=SECRET", "https://me:SECRET?SECRET@host/a"] {
            assert_eq!(super::redact(&format!("no ({url}) ")), "no (https://***) ");
        }
    }

    #[test]
    fn sizes() {
        let parsed = ["512", "1.5G", "100 MB", "2kib"].map(super::parse_size);
        assert_eq!(parsed, [Ok(512), Ok(3 << 29), Ok(100_000_000), Ok(2048)]);
        for bad in ["", "G", "-1G", "0", "4 gigs", "é"] {
            assert!(super::parse_size(bad).is_err(), "{bad}");
        }
    }
}
