//! The `scripts`, `gui-scripts` and `entry-points` of `[project]`, as a wheel's `entry_points.txt`.

use pyproject_toml::Project as Table;

use super::warnings::Warnings;

/// The groups from which an installer makes commands, each after the key that fills it.
const SCRIPT_GROUPS: [(&str, &str); 2] = [("scripts", "console_scripts"), ("gui-scripts", "gui_scripts")];

fn is_word(text: &str, also: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_' || also.contains(c))
}

/// Such as `package.module`.
fn is_dotted_name(text: &str) -> bool {
    text.split('.').all(|part| is_word(part, "") && !part.starts_with(char::is_numeric))
}

/// Whether it has the form `module:object [extras]`. Only a script needs the object, and none the extras.
fn is_reference(text: &str, is_script: bool) -> bool {
    let (target, extras) = text.split_once('[').unwrap_or((text, "none]"));
    let extras_are_words = extras.strip_suffix(']').is_some_and(|list| is_word(list, "-., "));
    let names_object = match target.split_once(':') {
        Some((module, object)) => [module, object].iter().all(|name| is_dotted_name(name.trim_matches(' '))),
        None => !is_script && is_dotted_name(target.trim_matches(' ')),
    };
    extras_are_words && names_object
}

/// Whether the file's readers take it back as it is. A script's name is also that of a file.
fn is_name(text: &str, is_script: bool) -> bool {
    if is_script {
        return is_word(text, "-.+") && !text.starts_with('.');
    }
    let breaks_line = |c: char| c == '=' || c.is_control() || c.is_whitespace() && c != ' ';
    !text.is_empty() && text.trim() == text && !text.starts_with(['[', '#', ';']) && !text.contains(breaks_line)
}

/// One group of the file, without the entries that are wrong. `key` is where they were written.
fn group<'a>(
    key: &str,
    group: &str,
    entries: impl IntoIterator<Item = (&'a String, &'a String)>,
    warnings: &mut Warnings,
) -> String {
    let is_script = key != "entry-points";
    let mut lines = String::new();
    for (name, reference) in entries {
        if !is_name(name, is_script) {
            let message = format!("{name:?} in `{key}` cannot be an entry point's name, so it is left out");
            warnings.add(key, message, "use letters, digits, dots, dashes and underscores");
        } else if !is_reference(reference, is_script) {
            let message = format!("{reference:?} in `{key}` names no Python object, so `{name}` is left out");
            warnings.add(key, message, "write it like `package.module:function`");
        } else {
            lines += &format!("{name} = {reference}\n");
        }
    }
    if lines.is_empty() { lines } else { format!("[{group}]\n{lines}\n") }
}

/// The file's text, which is empty if the project has no entry point.
pub(super) fn text(table: &Table, warnings: &mut Warnings) -> String {
    let mut text = String::new();
    for ((key, name), entries) in SCRIPT_GROUPS.into_iter().zip([&table.scripts, &table.gui_scripts]) {
        text += &group(key, name, entries.iter().flatten(), warnings);
    }
    let key = "entry-points";
    for (name, entries) in table.entry_points.iter().flatten() {
        if let Some((own_key, _)) = SCRIPT_GROUPS.iter().find(|(_, reserved)| reserved == name) {
            let message = format!("`{key}` may not have a group `{name}`, so it is left out");
            warnings.add(key, message, format!("move its entries to `[project.{own_key}]`"));
        } else if !is_word(name, "-.") {
            let message = format!("{name:?} in `{key}` cannot be a group's name, so it is left out");
            warnings.add(key, message, "use letters, digits, dots and underscores");
        } else {
            text += &group(key, name, entries, warnings);
        }
    }
    text
}
