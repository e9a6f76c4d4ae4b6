//! The `calls` interface, and the functions that start and finish calls, each a thin step onto the seam.

use std::time::Duration;

use wasmtime::Result;
use wasmtime::component::{ComponentNamedList, Lift, Lower, Resource, ResourceType};

use super::{Instance, Store, paced};
use crate::capability::{Capability, Import};
use crate::seam::Waitable;

/// The `call` resource. Its representation is the call's id.
struct Call;

pub(super) fn define(instance: &mut Instance<'_>, name: &str) -> Option<Result<()>> {
    Some(match name {
        "call" => instance.resource(name, ResourceType::host::<Call>(), |mut store, id| {
            Ok(store.data_mut().seam.cancel(id)?)
        }),
        "[method]call.id" => {
            instance.func_wrap(name, |_: Store<'_>, (call,): (Resource<Call>,)| Ok((call.rep(),)))
        }
        "wait" => instance.func_wrap_async(
            name,
            |mut store, (calls, timeout_ms): (Vec<Resource<Call>>, Option<u32>)| {
                Box::new(async move {
                    store.data_mut().pace().await;
                    let calls: Vec<_> = calls.iter().map(|call| Waitable::Call(call.rep())).collect();
                    let timeout = timeout_ms.map(|millis| Duration::from_millis(millis.into()));
                    Ok((store.data_mut().seam.wait(&calls, timeout).await?,))
                })
            },
        ),
        _ => return None,
    })
}

/// One imported function, which a capability is about to define.
pub(super) struct Function<'a, 'i> {
    pub instance: &'a mut Instance<'i>,
    pub name: &'a str,
}

impl Import for Function<'_, '_> {
    fn start<C: Capability, P: ComponentNamedList + Lift + 'static>(
        &mut self,
        request: fn(P) -> C::Request,
    ) -> Result<()> {
        self.instance.func_wrap_async(self.name, move |mut store, parameters: P| {
            let started = store.data_mut().seam.start::<C>(request(parameters));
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

    fn finish<C: Capability, T: Lower + 'static>(&mut self, reply: fn(C::Reply) -> T) -> Result<()> {
        self.instance.func_wrap_async(self.name, move |mut store, (call,): (Resource<Call>,)| {
            Box::new(async move { Ok((store.data_mut().seam.finish::<C>(call.rep()).await?.map(reply),)) })
        })
    }

    fn next_piece<C: Capability, T: Lower + 'static>(&mut self, piece: fn(Vec<u8>) -> T) -> Result<()> {
        self.instance.func_wrap_async(self.name, move |mut store, (call,): (Resource<Call>,)| {
            Box::new(
                async move { Ok((store.data_mut().seam.next_piece::<C>(call.rep()).await?.map(piece),)) },
            )
        })
    }

    fn arrived_pieces<C: Capability, T: Lower + 'static>(&mut self, piece: fn(Vec<u8>) -> T) -> Result<()> {
        paced(self.instance, self.name, move |store, (call,): (Resource<Call>,)| {
            Ok((store.data_mut().seam.arrived_pieces::<C>(call.rep())?.map(piece).collect::<Vec<_>>(),))
        })
    }
}
