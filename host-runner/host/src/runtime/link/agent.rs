//! The imports of `islet:agent`: those of the capabilities, and those that report to the outside.

use serde::Serialize;
use serde_json::value::to_raw_value;
use wasmtime::Result;

use super::calls::{self, Function};
use super::{Instance, Store, paced};
use crate::capability::Capabilities;
use crate::reporter::check_event_size;
use crate::world::Extras;
use crate::{Event, Failure, FailureKind, json};

/// Gives `None` for a member that the world does not have.
pub(super) fn define(instance: &mut Instance<'_>, interface: &str, name: &str) -> Option<Result<()>> {
    Some(match (interface, name) {
        ("calls", _) | (_, "call") => return calls::define(instance, name),

        ("stream", "progress") => {
            instance.func_wrap(name, |store, (content, tool_name): (String, Option<String>)| {
                check_event_size(content.len() + tool_name.as_ref().map_or(0, String::len))?;
                emit(
                    store,
                    "data-tool-progress",
                    &Progress { tool_name: Some(tool_name.as_deref().unwrap_or("agent")), content },
                )
            })
        }
        ("stream", "intent") => instance.func_wrap(name, |store, (content,): (String,)| {
            check_event_size(content.len())?;
            emit(store, "data-intent", &Progress { tool_name: None, content })
        }),
        ("stream", "emit") => instance.func_wrap(name, |store, (kind, data): (String, String)| {
            check_event_size(kind.len() + data.len())?;
            match json::parse(data.clone()) {
                Ok(value) => emit(store, &kind, &value),
                Err(_) => emit(store, &kind, &data),
            }
        }),

        ("report", "set-extras") => {
            paced(instance, name, |store, (extras,): (Extras,)| Ok(store.data_mut().set_extras(extras)?))
        }
        ("report", "panic") => {
            instance.func_wrap(name, |_: Store<'_>, (message,): (String,)| -> Result<()> {
                Err(Failure::new(FailureKind::Panic, crate::text::cut(&message, 16 << 10)).into())
            })
        }
        ("report", "missing-env") => paced(instance, name, |store, (variable,): (String,)| {
            store.data_mut().note_missing_variable(&variable);
            Ok(())
        }),
        _ => return Capabilities::link(&mut Function { instance, name }, interface, name),
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Progress<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_name: Option<&'a str>,
    content: String,
}

fn emit(mut store: Store<'_>, kind: &str, data: &impl Serialize) -> Result<()> {
    Ok(store.data_mut().seam.emit(Event { kind: kind.to_owned(), data: to_raw_value(data)? })?)
}
