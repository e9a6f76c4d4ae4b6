//! Supplies a component's imports. Only what it imports is defined, which keeps start-up short.

mod agent;
mod calls;
mod wasi;

use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, ComponentNamedList, InstancePre, Lift, Linker, LinkerInstance, Lower};
use wasmtime::{Module, StoreContextMut};

use super::image;
use super::state::RunState;
use crate::text::brief;

type Instance<'a> = LinkerInstance<'a, RunState>;
type Store<'a> = StoreContextMut<'a, RunState>;

/// The series of the WIT package that this host implements.
pub(crate) const WORLD_SERIES: &str = "0.1";

/// An interface's name in two parts: `wasi:io/poll` and `0.2.6`.
pub(crate) fn split_version(name: &str) -> (&str, &str) {
    name.split_once('@').unwrap_or((name, ""))
}

pub(crate) fn is_in_series(version: &str, series: &str) -> bool {
    version.strip_prefix(series).is_some_and(|patch| patch.starts_with('.'))
}

/// The error says why the component cannot run here, and what to do.
pub(crate) fn link(component: &Component, memory: Option<&Module>) -> Result<InstancePre<RunState>, String> {
    let engine = component.engine();
    let mismatch = |error: wasmtime::Error| {
        format!(
            "its imports do not match this host's: {}; rebuild it with this release's SDK",
            crate::text::cut(&format!("{error:#}"), 600)
        )
    };
    let mut linker = Linker::new(engine);
    for (import, item) in component.component_type().imports(engine) {
        if let Some(memory) = memory.filter(|_| import == image::IMPORT) {
            linker.root().module(import, memory).map_err(mismatch)?;
            continue;
        }
        let unknown = |name: &str| {
            let instead = if name.starts_with("wasi:http") {
                "use the SDK's http capability"
            } else {
                "remove what needs it, or upgrade Islet"
            };
            format!("it imports {}, which this host does not supply; {instead}", brief(name))
        };
        let ComponentItem::ComponentInstance(members) = item.ty else { return Err(unknown(import)) };
        let (interface, version) = split_version(import);
        let mut instance = linker.instance(import).map_err(mismatch)?;
        for (member, item) in members.exports(engine) {
            let is_resource = match item.ty {
                ComponentItem::Resource(_) => true,
                ComponentItem::Type(_) => continue,
                _ => false,
            };
            let defined = match (interface.strip_prefix("islet:agent/"), interface.strip_prefix("wasi:")) {
                (Some(name), _) if is_in_series(version, WORLD_SERIES) => {
                    agent::define(&mut instance, name, member)
                }
                (_, Some(name)) if is_in_series(version, "0.2") => {
                    wasi::define(&mut instance, name, member, is_resource)
                }
                _ => None,
            };
            defined.ok_or_else(|| unknown(&format!("{import} ({member})")))?.map_err(mismatch)?;
        }
    }
    linker.instantiate_pre(component).map_err(mismatch)
}

/// An import that gives other runs, and this one's limits, their turn. What it was passed is dropped first.
fn paced<P, R>(
    instance: &mut Instance<'_>,
    name: &str,
    import: impl Fn(&mut Store<'_>, P) -> wasmtime::Result<R> + Send + Sync + 'static,
) -> wasmtime::Result<()>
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
