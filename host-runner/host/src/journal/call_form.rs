//! A call as a journal holds it, and how a replay tells that it differs.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::entry::unwritable;
use crate::capability::Capability;
use crate::text::cut;
use crate::world::Metadata;
use crate::{Failure, FailureKind, Outcome};

pub(crate) struct CallForm {
    pub(super) request: Box<RawValue>,
    pub(super) settings: Option<Box<RawValue>>,
}

impl CallForm {
    pub fn of<C: Capability>(request: &C::Request, metadata: Option<&Metadata>) -> Result<Self, Failure> {
        let settings = metadata.and_then(|metadata| C::settings(request, metadata));
        Ok(Self {
            request: to_raw_value(&BTreeMap::from([(C::KEY, C::journal_form(request))]))
                .map_err(unwritable)?,
            settings: settings.as_ref().map(to_raw_value).transpose().map_err(unwritable)?,
        })
    }

    /// Whether `asked` is this recorded call. Where the journal has no settings, any will do.
    pub(super) fn is_met_by(&self, asked: &Self) -> bool {
        let has_settings = |recorded| asked.settings.as_deref().is_some_and(|asked| is_same(recorded, asked));
        is_same(&self.request, &asked.request) && self.settings.as_deref().is_none_or(has_settings)
    }

    fn pretty(&self, with_settings: bool) -> String {
        let settings = self.settings.as_deref().filter(|_| with_settings);
        let settings = settings.map(|settings| format!("settings: {}\n", pretty(settings)));
        format!("{}\n{}", pretty(&self.request), settings.unwrap_or_default())
    }
}

/// The same text, unless an editor has laid the recording out anew.
fn is_same(recorded: &RawValue, asked: &RawValue) -> bool {
    recorded.get() == asked.get() || tree(recorded).is_some_and(|recorded| Some(recorded) == tree(asked))
}

fn pretty(json: &RawValue) -> String {
    tree(json).map_or_else(|| json.to_string(), |tree| format!("{tree:#}"))
}

fn tree(json: &RawValue) -> Option<Value> {
    serde_json::from_str(json.get()).ok()
}

pub(super) fn diverged(what: &str, recorded: Option<&CallForm>, asked: Option<&CallForm>) -> Failure {
    let with_settings = recorded.is_some_and(|recorded| recorded.settings.is_some());
    let [recorded, asked] =
        [recorded, asked].map(|call| call.map(|call| call.pretty(with_settings)).unwrap_or_default());
    let diff = diff(&recorded, &asked, "asked now");
    Failure::new(FailureKind::Diverged, format!("replay diverged: {what}\n{diff}"))
}

/// How a replay that ran to its end differs in its result, if it does. An edit may well mean it to.
pub(super) fn changed_result(recorded: &Outcome, replayed: &Outcome) -> Option<String> {
    if replayed.result.as_ref().is_err_and(|failure| failure.kind == FailureKind::Diverged) {
        return None;
    }
    let [recorded, replayed] = [to_raw_value(recorded).ok()?, to_raw_value(replayed).ok()?];
    if is_same(&recorded, &replayed) {
        return None;
    }
    let diff = diff(&format!("{}\n", pretty(&recorded)), &format!("{}\n", pretty(&replayed)), "now");
    Some(format!("the result differs from the recorded one\n{diff}"))
}

fn diff(recorded: &str, new: &str, heading: &str) -> String {
    let diff = similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(recorded, new);
    let diff = diff.unified_diff().header("recorded", heading).to_string();
    diff.lines().take(200).map(|line| cut(line, 2000)).collect::<Vec<_>>().join("\n")
}
