//! What the grants of all capabilities share: patterns of names, and the flags that Islet suggests.

use wildmatch::WildMatch;

/// One piece of access that an agent's metadata asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ask {
    /// What it is, for people. It holds the component's text.
    pub what: String,
    /// The flag that would grant it, safe to paste into a shell.
    pub flag: String,
    /// Whether the agent's config grants it.
    pub granted: bool,
}

/// Names with `*` and `?`.
#[derive(Default)]
pub(crate) struct Globs(Vec<WildMatch>);

impl Globs {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        Self(patterns.into_iter().map(WildMatch::new).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn patterns(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(WildMatch::pattern)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }
}

/// The patterns that match none of `names`, which are likely mistakes.
pub(crate) fn unmatched<'a, 'n>(
    patterns: &'a [String],
    names: impl Iterator<Item = &'n str> + Clone,
) -> impl Iterator<Item = &'a String> {
    patterns.iter().filter(move |pattern| {
        let pattern = WildMatch::new(pattern);
        !names.clone().any(|name| pattern.matches(name))
    })
}

/// A guest's word as it may stand in a flag that we suggest: whoever pastes it runs nothing else and grants no more.
pub(crate) fn flag_value(word: &str) -> &str {
    let plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/[]".contains(&byte));
    if plain && (1..=260).contains(&word.len()) { word } else { "NAME" }
}

/// As [`flag_value`], for a pattern that an agent declares, which may have wildcards.
pub(crate) fn shell_word(pattern: &str) -> String {
    match flag_value(&pattern.replace(['*', '?'], "x")) {
        "NAME" => "NAME".to_owned(),
        _ if pattern.contains(['*', '?', '[']) => format!("'{pattern}'"),
        _ => pattern.to_owned(),
    }
}
