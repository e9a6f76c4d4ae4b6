//! What of a request may be stored for a job, and whether two requests are the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::{RunRequest, bad_input};
use crate::grants::{Globs, flag_value};
use crate::secrets::{Scrubber, looks_like_credential};
use crate::text::brief;
use crate::{Failure, json};

/// Which of a request's variables an agent takes, from [`Agent::storage_rules`](crate::Agent::storage_rules).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StorageRules {
    /// Names and patterns.
    pub(crate) admitted: Vec<String>,
    pub(crate) secrets: Vec<String>,
    /// Those that only look like credentials.
    pub(crate) plain: Vec<String>,
}

impl RunRequest {
    /// Whether [`fit_to_store`](Self::fit_to_store) would use its rules.
    pub fn has_variables(&self) -> bool {
        self.context.as_ref().is_some_and(|context| context.env_names().next().is_some())
    }

    /// Takes out what a job must not store: secrets, variables that the agent would not get, and credential headers.
    /// It gives the place of each. A credential that the agent would get, or might where there are no `rules`, is refused.
    pub fn fit_to_store(&mut self, rules: Option<&StorageRules>) -> Result<Vec<String>, Failure> {
        let Some(context) = &mut self.context else { return Ok(Vec::new()) };
        let admitted = Globs::new(rules.iter().flat_map(|rules| &rules.admitted).map(String::as_str));
        let (mut kept, mut left_out, mut hidden) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (name, value) in context.take_env()? {
            let is_secret = rules.is_some_and(|rules| rules.secrets.contains(&name));
            let is_credential = looks_like_credential(&name, &value)
                && !rules.is_some_and(|rules| rules.plain.contains(&name));
            if is_secret || (rules.is_some() && !admitted.matches(&name)) {
                left_out.push(format!("context.env.{}", brief(&name)));
                hidden.extend((is_secret || is_credential).then_some((name, value)));
            } else if is_credential {
                let flag = flag_value(&name);
                return Err(bad_input(format!(
                    "context.env.{} looks like a credential, and the broker would store it; start the worker with --secret {flag}=HOST or, if it is none, with --plain-env {flag}",
                    brief(&name)
                )));
            } else {
                kept.insert(name, Value::from(value));
            }
        }
        context.env = (!kept.is_empty()).then_some(kept);
        for (key, part) in [("config", &mut context.config), ("input", &mut context.input)] {
            if let Some(raw) = part {
                let checked = json::parse(raw.get().to_owned());
                let checked = checked.map_err(|fault| bad_input(format!("context.{key} {fault}")))?;
                *raw = without_credential_headers(&checked, &format!("context.{key}"), &mut left_out)
                    .unwrap_or(checked);
            }
        }
        // The names are the caller's, and a replacement must not break the JSON around it.
        let hidden =
            hidden.into_iter().take(MAX_HIDDEN).map(|(name, value)| (flag_value(&name).to_owned(), value));
        self.scrub(&Scrubber::of_secrets(hidden))?;
        Ok(left_out)
    }

    /// Says whether it changed anything.
    pub(crate) fn scrub(&mut self, scrubber: &Scrubber) -> Result<bool, Failure> {
        if scrubber.is_empty() {
            return Ok(false);
        }
        let mut has_changed = false;
        let mut clean = |text: &mut String| {
            if scrubber.finds_in(text) {
                scrubber.clean(text);
                has_changed = true;
            }
        };
        clean(&mut self.prompt);
        if let Some(context) = &mut self.context {
            let variables = context.env.iter_mut().flatten().filter_map(|(_, value)| match value {
                Value::String(text) => Some(text),
                _ => None,
            });
            let skills = context.skills.iter_mut().flatten();
            variables
                .chain(skills.flat_map(|it| [&mut it.description, &mut it.instructions]))
                .for_each(&mut clean);
            for raw in
                [&mut context.config, &mut context.input, &mut context.output_schema].into_iter().flatten()
            {
                let mut text = raw.get().to_owned();
                clean(&mut text);
                *raw = RawValue::from_string(text)
                    .map_err(|_| bad_input("a number in the context is a secret"))?;
            }
        }
        Ok(has_changed)
    }

    /// Whether an agent would be asked the same, whatever the order of keys and the layout.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let context = |request: &Self| to_raw_value(&request.context.clone().unwrap_or_default());
        self.prompt == other.prompt
            && matches!((context(self), context(other)), (Ok(ours), Ok(theirs)) if is_same_json(&ours, &theirs, 0))
    }
}

/// Each takes a pattern to find, and a caller chooses how many there are.
const MAX_HIDDEN: usize = 16;

/// Numbers are compared as they are spelled, since no type holds them all.
fn is_same_json(ours: &RawValue, theirs: &RawValue, depth: usize) -> bool {
    fn both<'a, T: Deserialize<'a>>(ours: &'a RawValue, theirs: &'a RawValue) -> Option<(T, T)> {
        serde_json::from_str(ours.get()).ok().zip(serde_json::from_str(theirs.get()).ok())
    }
    let is_same = |ours: &RawValue, theirs: &RawValue| is_same_json(ours, theirs, depth + 1);
    if ours.get() == theirs.get() {
        true
    } else if depth > json::MAX_DEPTH {
        false
    } else if let Some((ours, theirs)) = both::<BTreeMap<String, &RawValue>>(ours, theirs) {
        ours.keys().eq(theirs.keys()) && ours.values().zip(theirs.values()).all(|(a, b)| is_same(a, b))
    } else if let Some((ours, theirs)) = both::<Vec<&RawValue>>(ours, theirs) {
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| is_same(a, b))
    } else {
        both::<String>(ours, theirs).is_some_and(|(ours, theirs)| ours == theirs)
    }
}

/// `raw` with the credentials in every `headers` object replaced, if it has any, as a forwarded webhook does.
fn without_credential_headers(raw: &RawValue, path: &str, found: &mut Vec<String>) -> Option<Box<RawValue>> {
    let text = raw.get();
    let is_headers =
        |path: &str| path.rsplit('.').next().is_some_and(|key| key.to_lowercase().ends_with("headers"));
    if !is_headers(path) && !text.contains("eaders\"") {
        return None;
    }
    let members: Vec<(String, &RawValue)> = match text.as_bytes().first()? {
        b'{' => serde_json::from_str::<BTreeMap<_, _>>(text).ok()?.into_iter().collect(),
        b'[' => {
            (0..).map(|at: usize| at.to_string()).zip(serde_json::from_str::<Vec<_>>(text).ok()?).collect()
        }
        _ => return None,
    };
    let mut replacements = Vec::new();
    for (key, value) in members {
        let place = format!("{path}.{}", brief(&key));
        let replacement = if is_headers(path) && is_credential_header(&key, value) {
            found.push(place);
            to_raw_value(&format!("[redacted:{key}]")).ok()
        } else {
            without_credential_headers(value, &place, found)
        };
        // Each value is a slice of `text`, so the rest can stay byte for byte.
        let start = value.get().as_ptr().addr() - text.as_ptr().addr();
        replacements.extend(replacement.map(|replacement| (start, start + value.get().len(), replacement)));
    }
    replacements.sort_by_key(|(start, ..)| *start);
    let (mut changed, mut copied) = (String::new(), 0);
    for (start, end, replacement) in replacements {
        changed.extend([text.get(copied..start)?, replacement.get()]);
        copied = end;
    }
    (copied > 0).then(|| RawValue::from_string(changed + text.get(copied..)?).ok()).flatten()
}

fn is_credential_header(name: &str, value: &RawValue) -> bool {
    // Some servers give each header a list of values.
    let single = serde_json::from_str::<String>(value.get()).map(|text| vec![text]);
    let texts = single.or_else(|_| serde_json::from_str::<Vec<String>>(value.get())).unwrap_or_default();
    // These name a request, and grant nothing.
    !name.to_lowercase().ends_with("idempotency-key")
        && texts.iter().any(|text| !text.starts_with("[redacted:") && looks_like_credential(name, text))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn request(context: &str) -> RunRequest {
        RunRequest::from_json(format!(r#"{{"prompt":"use crm-value","context":{context}}}"#).as_bytes())
            .unwrap()
    }

    fn rules() -> StorageRules {
        let names = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        StorageRules {
            admitted: names(&["CRM", "P*"]),
            secrets: names(&["CRM"]),
            plain: names(&["PROJECT_KEY"]),
        }
    }

    #[test]
    fn only_plain_variables_that_the_agent_takes_are_kept() {
        let mut asked =
            request(r#"{"env":{"CRM":"crm-value","OTHER":"x","PLACE":"eu","PROJECT_KEY":"ABC"}}"#);
        assert!(asked.clone().fit_to_store(None).unwrap_err().message.contains("--plain-env PROJECT_KEY"));
        assert_eq!(asked.fit_to_store(Some(&rules())).unwrap(), ["context.env.CRM", "context.env.OTHER"]);
        let kept = json!({"prompt": "use [redacted:CRM]", "context": {"env": {"PLACE": "eu", "PROJECT_KEY": "ABC"}}});
        assert_eq!(json!(asked), kept);
        assert!(request(r#"{"env":{"PAY_TOKEN":"x"}}"#).fit_to_store(Some(&rules())).is_err());
    }

    #[test]
    fn credential_headers_go_and_all_else_stays_as_it_was() {
        let input = |secret: &str, cookie: &str| {
            format!(
                r#"{{"z":123456789012345678901234,"key":"ABC-1","hooks":[{{"multiValueHeaders":{{"Cookie":{cookie}}}}}],"headers":{{"Idempotency-Key":"1","Authorization":"{secret}"}}}}"#
            )
        };
        let mut asked = request(&format!(r#"{{"input":{}}}"#, input("Bearer x", r#"["a=b"]"#)));
        assert_eq!(asked.fit_to_store(None).unwrap().len(), 2);
        assert_eq!(asked.fit_to_store(None).unwrap().len(), 0);
        let kept = asked.context.unwrap().input.unwrap();
        assert_eq!(kept.get(), input("[redacted:Authorization]", r#""[redacted:Cookie]""#));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_order_of_keys_makes_no_other_request_and_a_digit_does(
            members in prop::collection::btree_map("[a-z]{1,3}", "[1-9][0-9]{0,30}", 1..6),
        ) {
            let written = |members: Vec<(&String, &String)>, digit| {
                let members: Vec<_> = members.iter().map(|(key, n)| format!(r#""{key}": [{n}{digit}]"#)).collect();
                request(&format!(r#"{{"config":{{"inner":{{{}}}}}}}"#, members.join(",")))
            };
            let first = written(members.iter().collect(), 0);
            prop_assert!(first.is_same_as(&written(members.iter().rev().collect(), 0)));
            prop_assert!(!first.is_same_as(&written(members.iter().collect(), 1)));
        }
    }
}
