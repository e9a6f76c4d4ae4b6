//! Checks on a component before it is compiled.
//!
//! Wasmtime inlines nested components and gives each instance its own globals and elements, outside any memory
//! limit. A few hundred bytes can ask for a billion instances, and so hang the compiler.

use wasmparser::{
    ComponentAlias, ComponentExternalKind, ComponentInstance, ComponentOuterAliasKind, ComponentTypeRef,
    Instance, Parser, Payload,
};

use super::engine::{MAX_INSTANCES, MAX_MEMORIES, MAX_TABLES};

/// Everything but code, data and custom sections, counted once for each instance. CPython has a tenth of this.
const MAX_DECLARED_BYTES: u64 = 4 << 20;

/// What one instance of a module or component comes to.
#[derive(Default, Clone, Copy)]
struct Cost {
    instances: u64,
    declared_bytes: u64,
    memories: u64,
    tables: u64,
}

/// A module or component that is being read. A definition that it only refers to has no known cost.
#[derive(Default)]
struct Scope {
    is_module: bool,
    cost: Cost,
    modules: Vec<Option<Cost>>,
    components: Vec<Option<Cost>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Damaged(#[from] wasmparser::BinaryReaderError),
    #[error("{0}")]
    Excessive(String),
}

/// Refuses a component that expands into too many instances, memories, tables or declarations.
pub(crate) fn expansion(wasm: &[u8]) -> Result<(), Fault> {
    let (mut scope, mut outer) = (Scope::default(), Vec::new());
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            nested @ (Payload::ModuleSection { .. } | Payload::ComponentSection { .. }) => {
                let is_module = matches!(nested, Payload::ModuleSection { .. });
                outer.push(std::mem::replace(&mut scope, Scope { is_module, ..Scope::default() }));
            }
            Payload::End(_) => {
                let ended = std::mem::replace(&mut scope, outer.pop().unwrap_or_default());
                let defined = if ended.is_module { &mut scope.modules } else { &mut scope.components };
                defined.push(Some(ended.cost));
            }
            Payload::CodeSectionStart { .. } | Payload::DataSection(_) | Payload::CustomSection(_) => {}
            section => scope.read(section)?,
        }
    }
    Ok(())
}

impl Scope {
    fn read(&mut self, section: Payload<'_>) -> Result<(), Fault> {
        let declared_bytes = section.as_section().map_or(0, |(_, range)| range.len() as u64);
        self.add(Cost { declared_bytes, ..Cost::default() })?;
        match section {
            Payload::MemorySection(memories) => {
                self.add(Cost { memories: memories.count().into(), ..Cost::default() })?;
            }
            Payload::TableSection(tables) => {
                self.add(Cost { tables: tables.count().into(), ..Cost::default() })?
            }
            Payload::InstanceSection(instances) => {
                for instance in instances {
                    if let Instance::Instantiate { module_index, .. } = instance? {
                        self.instantiate(self.modules.get(module_index as usize).copied())?;
                    }
                }
            }
            Payload::ComponentInstanceSection(instances) => {
                for instance in instances {
                    if let ComponentInstance::Instantiate { component_index, .. } = instance? {
                        self.instantiate(self.components.get(component_index as usize).copied())?;
                    }
                }
            }
            Payload::ComponentImportSection(imports) => {
                for import in imports {
                    match import?.ty {
                        ComponentTypeRef::Module(_) => self.modules.push(None),
                        ComponentTypeRef::Component(_) => self.components.push(None),
                        _ => {}
                    }
                }
            }
            Payload::ComponentExportSection(exports) => {
                for export in exports {
                    self.refer_to(export?.kind);
                }
            }
            Payload::ComponentAliasSection(aliases) => {
                for alias in aliases {
                    match alias? {
                        ComponentAlias::InstanceExport { kind, .. } => self.refer_to(kind),
                        ComponentAlias::Outer { kind: ComponentOuterAliasKind::CoreModule, .. } => {
                            self.modules.push(None)
                        }
                        ComponentAlias::Outer { kind: ComponentOuterAliasKind::Component, .. } => {
                            self.components.push(None)
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn refer_to(&mut self, kind: ComponentExternalKind) {
        match kind {
            ComponentExternalKind::Module => self.modules.push(None),
            ComponentExternalKind::Component => self.components.push(None),
            _ => {}
        }
    }

    fn instantiate(&mut self, definition: Option<Option<Cost>>) -> Result<(), Fault> {
        let unknown = "each module or component in it must be instantiated where it is defined";
        let cost = definition.flatten().ok_or_else(|| Fault::Excessive(unknown.to_owned()))?;
        self.add(Cost { instances: cost.instances + 1, ..cost })
    }

    fn add(&mut self, more: Cost) -> Result<(), Fault> {
        self.cost.instances += more.instances;
        self.cost.declared_bytes += more.declared_bytes;
        self.cost.memories += more.memories;
        self.cost.tables += more.tables;
        if self.cost.memories > MAX_MEMORIES.into() || self.cost.tables > MAX_TABLES.into() {
            let limit =
                format!("a component may have at most {MAX_MEMORIES} memories and {MAX_TABLES} tables");
            Err(Fault::Excessive(limit))
        } else if self.cost.instances > MAX_INSTANCES.into() {
            Err(Fault::Excessive(format!("a component may have at most {MAX_INSTANCES} instances")))
        } else if self.cost.declared_bytes > MAX_DECLARED_BYTES {
            let limit =
                "its instances may have at most 4 MiB of types, functions, globals and elements in all";
            Err(Fault::Excessive(limit.to_owned()))
        } else {
            Ok(())
        }
    }
}
