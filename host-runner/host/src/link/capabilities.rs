//! The imports of `islet:agent`, each a thin step onto the seam.

use std::time::Duration;

use serde::Serialize;
use serde_json::value::to_raw_value;
use wasmtime::Result;
use wasmtime::component::{ComponentNamedList, Lift, Lower, Resource, ResourceType};

use super::{Instance, Store};
use crate::protocol::{CallError, CallKind, Extras, Reply, Request, tools};
use crate::reporter::check_event_size;
use crate::{Event, Failure, FailureKind, json};

/// The `call` resource. Its representation is the call's id.
struct Call;

/// Gives `None` for a member that the world does not have.
pub(super) fn define(instance: &mut Instance<'_>, interface: &str, name: &str) -> Option<Result<()>> {
    Some(match (interface, name) {
        (_, "call") => instance.resource(name, ResourceType::host::<Call>(), |mut store, id| {
            Ok(store.data_mut().seam.cancel(id)?)
        }),
        ("calls", "[method]call.id") => {
            instance.func_wrap(name, |_: Store<'_>, (call,): (Resource<Call>,)| Ok((call.rep(),)))
        }
        ("calls", "wait") => instance.func_wrap_async(
            name,
            |mut store, (calls, timeout_ms): (Vec<Resource<Call>>, Option<u32>)| {
                Box::new(async move {
                    store.data_mut().pace().await;
                    let ids: Vec<u32> = calls.iter().map(Resource::rep).collect();
                    let timeout = timeout_ms.map(|millis| Duration::from_millis(millis.into()));
                    Ok((store.data_mut().seam.wait(&ids, timeout).await?,))
                })
            },
        ),

        ("llm", "start") => start(instance, name, Request::Llm),
        ("llm", "next") => instance.func_wrap_async(name, |mut store, (call,): (Resource<Call>,)| {
            Box::new(async move { Ok((store.data_mut().seam.next_piece(call.rep()).await?,)) })
        }),
        ("llm", "arrived") => paced(instance, name, |store, (call,): (Resource<Call>,)| {
            Ok((store.data_mut().seam.arrived_pieces(call.rep())?,))
        }),
        ("llm", "finish") => {
            finish(
                instance,
                name,
                CallKind::Llm,
                |reply| if let Reply::Llm(it) = reply { Some(it) } else { None },
            )
        }

        ("http", "start") => start(instance, name, Request::Http),
        ("http", "finish") => {
            finish(
                instance,
                name,
                CallKind::Http,
                |reply| if let Reply::Http(it) = reply { Some(it) } else { None },
            )
        }

        ("tools", "start") => start(instance, name, Request::Tool),
        ("tools", "finish") => finish(instance, name, CallKind::Tool, |reply| {
            if let Reply::Tool(raw) = reply { Some(tools::Reply::unwrap(raw)) } else { None }
        }),
        ("tools", "start-list") => paced(instance, name, |store, (): ()| {
            Ok((Resource::<Call>::new_own(store.data_mut().seam.start(Request::ToolList {})?),))
        }),
        ("tools", "finish-list") => finish(instance, name, CallKind::ToolList, |reply| {
            if let Reply::ToolList(it) = reply { Some(it) } else { None }
        }),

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
        _ => return None,
    })
}

/// An import that gives other runs, and this one's limits, their turn. What it was passed is dropped first.
fn paced<P, R>(
    instance: &mut Instance<'_>,
    name: &str,
    import: impl Fn(&mut Store<'_>, P) -> Result<R> + Send + Sync + 'static,
) -> Result<()>
where
    P: ComponentNamedList + Lift + 'static,
    R: ComponentNamedList + Lower + 'static,
{
    instance.func_wrap_async(name, move |mut store, parameters: P| {
        let returned = import(&mut store, parameters);
        Box::new(async move {
            store.data_mut().pace().await;
            returned
        })
    })
}

fn start<T: Lift + 'static>(instance: &mut Instance<'_>, name: &str, wrap: fn(T) -> Request) -> Result<()> {
    instance.func_wrap_async(name, move |mut store, (request,): (T,)| {
        let started = store.data_mut().seam.start(wrap(request));
        Box::new(async move {
            let (id, state) = (started?, store.data_mut());
            // The request leaves now, so the guest's way to its `wait` overlaps with the server's work.
            // A fan-out does not pay a turn for each of its calls.
            if state.seam.is_making_only(id) {
                state.pause().await
            } else {
                state.pace().await
            }
            Ok((Resource::<Call>::new_own(id),))
        })
    })
}

fn finish<T: Lower + 'static>(
    instance: &mut Instance<'_>,
    name: &str,
    kind: CallKind,
    unwrap: fn(Reply) -> Option<T>,
) -> Result<()> {
    instance.func_wrap_async(name, move |mut store, (call,): (Resource<Call>,)| {
        Box::new(async move {
            let mismatched = || {
                Failure::new(FailureKind::Diverged, "the journal holds a reply of another kind than its call")
            };
            let outcome: Result<T, CallError> = match store.data_mut().seam.finish(call.rep(), kind).await? {
                Ok(reply) => Ok(unwrap(reply).ok_or_else(mismatched)?),
                Err(error) => Err(error),
            };
            Ok((outcome,))
        })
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
