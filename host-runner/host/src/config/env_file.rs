//! `.env` files. Unlike dotenv libraries this expands nothing: `$` is common in passwords, and
//! expansion would let the runner's own environment reach a guest.

use std::collections::BTreeMap;
use std::path::Path;

use super::{in_file, read_small_file};
use crate::Failure;
use crate::world::is_variable_name;

/// Reads `NAME=VALUE` lines, with optional `export`, quotes and `#` comments. The last of a name wins.
pub(crate) fn read_env_file(path: &Path) -> Result<BTreeMap<String, String>, Failure> {
    parse(&read_small_file(path)?).map_err(|fault| in_file(path, fault))
}

/// Faults give the line's number and never its text, which may be a secret.
fn parse(text: &str) -> Result<BTreeMap<String, String>, String> {
    let text = crate::text::with_plain_newlines(text);
    let mut variables = BTreeMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let after = if rest.starts_with('#') {
            split_line(rest).1
        } else {
            let line = || text[..text.len() - rest.len()].matches('\n').count() + 1;
            let (name, value, after) =
                assignment(rest).map_err(|fault| format!("line {}: {fault}", line()))?;
            variables.insert(name.to_owned(), value);
            after
        };
        rest = after.trim_start();
    }
    Ok(variables)
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

fn assignment(text: &str) -> Result<(&str, String, &str), &'static str> {
    let (name, _) = split_line(text).0.split_once('=').ok_or("expected NAME=VALUE")?;
    let written = &text[name.len() + 1..];
    let name = name.strip_prefix("export ").unwrap_or(name).trim();
    if !is_variable_name(name) {
        return Err("a name is letters, digits and _, and does not start with a digit");
    }
    let mut chars = written.trim_start_matches([' ', '\t']).chars();
    match chars.next() {
        Some(quote @ ('"' | '\'')) => {
            let value = quoted(&mut chars, quote).ok_or("the quote is never closed")?;
            let (trailer, after) = split_line(chars.as_str());
            let clean = trailer.trim().is_empty() || trailer.trim().starts_with('#');
            if clean { Ok((name, value, after)) } else { Err("text follows the closing quote") }
        }
        Some('“' | '‘') => Err("the value starts with a curly quote; use straight quotes"),
        _ => {
            let (line, after) = split_line(written);
            let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
            Ok((name, line[..comment.unwrap_or(line.len())].trim().to_owned(), after))
        }
    }
}

fn quoted(chars: &mut std::str::Chars<'_>, quote: char) -> Option<String> {
    let mut value = String::new();
    loop {
        match chars.next()? {
            next if next == quote => return Some(value),
            '\\' if quote == '"' => match chars.next()? {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            next => value.push(next),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn layout_does_not_change_the_values(
            variables in prop::collection::btree_map("[A-Z_]{1,5}", "[^\r]{0,12}", 0..4),
            newline in "\n|\r\n",
            prefix in "( |export |# note\n|\n)?",
            suffix in "( | # note)?",
        ) {
            let quote = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"");
            let text: String = variables.iter().map(|(name, value)| format!("{prefix}{name} = \"{}\"{suffix}\n", quote(value))).collect();
            prop_assert_eq!(parse(&text.replace('\n', &newline)).unwrap(), variables);
        }
    }

    #[test]
    fn plain_values_are_literal() {
        let variables = parse("A=pa$word#1 # why\nB='$HOME\\n'\nC=\nD= # none").unwrap();
        assert_eq!(variables.into_values().collect::<Vec<_>>(), ["pa$word#1", "$HOME\\n", "", ""]);
    }

    #[test]
    fn a_fault_names_the_line_but_not_its_text() {
        assert_eq!(parse("A=1\n\nhunter2").unwrap_err(), "line 3: expected NAME=VALUE");
        assert_eq!(parse("A=\"open\nB=1").unwrap_err(), "line 1: the quote is never closed");
    }
}
