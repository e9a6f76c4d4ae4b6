//! Telling credentials from settings.

use super::is_placeholder_in;

/// Whether a variable, header or parameter seems to hold a credential, by its name or the shape of its value.
pub fn looks_like_credential(name: &str, value: &str) -> bool {
    const ENDINGS: [&str; 8] =
        ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "APIKEY", "CREDENTIAL", "CREDENTIALS", "COOKIE"];
    const LAST_WORDS: [&str; 6] = ["KEY", "PASS", "PWD", "PAT", "AUTH", "AUTHORIZATION"];
    const PREFIXES: [&str; 10] =
        ["sk-", "sk_", "ghp_", "gho_", "github_pat_", "glpat-", "xox", "AKIA", "AIza", "eyJ"];
    const STAGES: [&str; 9] =
        ["LIVE", "TEST", "PROD", "PRODUCTION", "STAGING", "DEV", "SANDBOX", "OLD", "NEW"];
    let is_suffix = |word: &&str| {
        STAGES.contains(word) || word.trim_start_matches('V').bytes().all(|byte| byte.is_ascii_digit())
    };
    let name = name.to_ascii_uppercase();
    let mut words = name.split(['_', '-']);
    let by_name = words.clone().rfind(|word| !is_suffix(word)).is_some_and(|word| LAST_WORDS.contains(&word))
        || words.any(|word| ENDINGS.iter().any(|ending| word.ends_with(ending)));
    let by_value = (value.len() >= 20 && PREFIXES.iter().any(|prefix| value.starts_with(prefix)))
        || value.contains("PRIVATE KEY-----")
        || url::Url::parse(value).is_ok_and(|url| url.password().is_some());
    !value.is_empty() && !is_placeholder_in(value) && (by_name || by_value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_settings() {
        for (name, value) in [
            ("GH_TOKEN", "x"),
            ("x-api-key", "x"),
            ("STRIPE_KEY_LIVE", "x"),
            ("API_KEY_V2", "x"),
            ("DB", "postgres://a:b@c/d"),
            ("A", "sk-01234567890123456789"),
        ] {
            assert!(looks_like_credential(name, value), "{name}");
        }
        for (name, value) in [("MAX_TOKENS", "9"), ("AUTHOR", "x"), ("KEY_COLUMN", "id"), ("TOKEN", "")] {
            assert!(!looks_like_credential(name, value), "{name}");
        }
    }
}
